//! Words for numbers and times, and text that is safe to print.

use std::fmt;

use coracle_clock::{Timestamp, elapsed};

/// The width of the screen that output is made for.
pub const COLUMNS: usize = 100;
const MAX_CHARS: usize = 1000;
/// A date older than this comes from a clock that was never set.
const MAX_AGE: u64 = 10 * 365 * 86_400;

/// One bounded line without colours, control characters or marks that reorder text.
pub fn clean(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text.chars().peekable());
    while let Some(next) = rest.next() {
        match next {
            '\x1b' if rest.next_if_eq(&'[').is_some() => {
                while rest.next_if(|part| (' '..='?').contains(part)).is_some() {}
                rest.next_if(|last| ('@'..='~').contains(last));
            }
            '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => plain.push(' '),
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => plain.push('?'),
            _ if next.is_control() => plain.push('?'),
            _ => plain.push(next),
        }
    }
    cut(plain.trim_end(), MAX_CHARS)
}

pub fn cut(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.to_owned();
    }
    text.chars().take(width.saturating_sub(3)).chain("...".chars()).collect()
}

/// Writes a paragraph. A `command` and the words "next try in 14s" stay on one line, for copying and searching.
pub fn wrap(f: &mut fmt::Formatter<'_>, first: &str, later: &str, text: &str) -> fmt::Result {
    let mut pieces: Vec<String> = Vec::new();
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        let is_open = |piece: &str| {
            piece.matches('`').count() % 2 == 1
                || ["next", "next try", "next try in", "exit", "exit code"].contains(&piece)
        };
        match pieces.last_mut() {
            Some(last) if is_open(last) => last.extend([" ", word]),
            _ => pieces.push(word.to_owned()),
        }
    }
    f.write_str(first)?;
    let mut used = first.len();
    for (index, piece) in pieces.iter().enumerate() {
        let width = piece.chars().count();
        if index > 0 && used + 1 + width > COLUMNS {
            write!(f, "\n{later}")?;
            used = later.len();
        } else if index > 0 {
            f.write_str(" ")?;
            used += 1;
        }
        f.write_str(piece)?;
        used += width;
    }
    writeln!(f)
}

/// Such as `14s`, `2m40s`, `3h5m` or `12d`.
pub fn span(seconds: u64) -> String {
    let (large, unit, small, part) = match seconds {
        ..120 => (seconds, 's', 0, ' '),
        120..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..172_800 => (seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
        _ => (seconds / 86_400, 'd', 0, ' '),
    };
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit}{small}{part}") }
}

/// The seconds since a date, unless it can only have come from a wrong clock.
pub fn age(date: Timestamp, now: Timestamp) -> Option<u64> {
    let seconds = elapsed(date, now).as_secs();
    (elapsed(now, date).as_secs() <= 5 && seconds <= MAX_AGE).then_some(seconds)
}

/// Such as ` 14s ago`, to follow a verb. Empty if the date is missing or not credible.
pub fn ago(date: Option<Timestamp>, now: Timestamp) -> String {
    date.and_then(|date| age(date, now)).map(|seconds| format!(" {} ago", span(seconds))).unwrap_or_default()
}

/// An Event's message, completed if it is that of a probe whose command gave no output.
pub fn warning_text(message: &str) -> String {
    let message = clean(message);
    let is_bare =
        message.split_once(':').is_some_and(|(head, rest)| head.ends_with(" probe failed") && rest.is_empty());
    if is_bare {
        format!("{message} its command exited with a code other than 0, and printed nothing.")
    } else {
        message
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: &[T]) -> String {
    let shown: Vec<_> = items.iter().take(5).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
