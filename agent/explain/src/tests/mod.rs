mod applications;
mod cluster;
mod tables;

use std::fmt::Display;

/// Checks for each phrase, wherever the lines break. One that starts with `!` must be absent.
#[track_caller]
fn assert_says(answer: &dyn Display, phrases: &[&str]) {
    let text = answer.to_string();
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        let holds = phrase.strip_prefix('!').map_or_else(|| flat.contains(phrase), |absent| !flat.contains(absent));
        assert!(holds, "expected {phrase:?} of:\n{text}");
    }
}
