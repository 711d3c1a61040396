//! The API's two forms of time: RFC 3339 in UTC, to the second or to the microsecond.

use jiff::Timestamp;

/// Go's zero time, 0001-01-01, which means "not set".
pub(crate) const UNSET: Timestamp = Timestamp::constant(-62_135_596_800, 0);
const YEAR_ZERO: Timestamp = Timestamp::constant(-62_167_219_200, 0);

/// Accepts RFC 3339 only, where jiff alone would take much of ISO 8601.
pub(crate) fn parse(text: &str) -> Option<Timestamp> {
    let fits = |text: &str, pattern: &str| {
        text.len() == pattern.len()
            && text.bytes().zip(pattern.bytes()).all(|(c, p)| c == p || (p == b'0' && c.is_ascii_digit()))
    };
    let (clock, rest) = text.split_at_checked(19)?;
    let zone = rest.strip_prefix('.').map_or(rest, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    let valid = fits(clock, "0000-00-00T00:00:00")
        && !clock.ends_with("60")
        && (zone == "Z" || fits(zone, "+00:00") || fits(zone, "-00:00"));
    text.parse().ok().filter(|time| valid && *time >= YEAR_ZERO)
}

pub(crate) fn format(time: Timestamp, micro: bool) -> String {
    format!("{time:.digits$}", digits = if micro { 6 } else { 0 })
}
