//! Durations in Go's notation.

use serde_json::Value;

/// Reads a duration such as `1h30m` or `-.5s`. The error is worded as the API reports it.
pub(crate) fn nanoseconds(text: &str) -> Result<i64, String> {
    let quoted = Value::from(text);
    let invalid = || format!("invalid duration {quoted}");
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    match rest {
        "" => return Err(invalid()),
        "0" => return Ok(0),
        _ => {}
    }
    let mut total = 0_i128;
    while !rest.is_empty() {
        let whole = take(&mut rest, |c| c.is_ascii_digit());
        let mut fraction = "";
        if let Some(after_point) = rest.strip_prefix('.') {
            rest = after_point;
            fraction = take(&mut rest, |c| c.is_ascii_digit());
        }
        if whole.is_empty() && fraction.is_empty() {
            return Err(invalid());
        }
        let unit: i128 = match take(&mut rest, |c| c != '.' && !c.is_ascii_digit()) {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            "" => return Err(format!("missing unit in duration {quoted}")),
            other => return Err(format!("unknown unit {} in duration {quoted}", Value::from(other))),
        };
        let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().map_err(|_| invalid())? };
        let part = fraction.bytes().rev().fold(0, |sum, digit| (sum + i128::from(digit - b'0') * unit) / 10);
        total = total.saturating_add(i128::from(whole) * unit + part);
    }
    i64::try_from(if text.starts_with('-') { -total } else { total }).map_err(|_| invalid())
}

fn take<'t>(text: &mut &'t str, wanted: fn(char) -> bool) -> &'t str {
    let (taken, rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}
