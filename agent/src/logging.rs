//! The log: one line for each message, on standard error, for a person or for the journal.

use std::{
    fmt::{self, Write as _},
    io::Write as _,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use nix::sys::socket::{MsgFlags, send};
use tracing::{Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter, span};

use crate::cli::LogLevel;

struct Log {
    level: Level,
    /// The journal adds the time itself, and reads the level from a prefix.
    journal: bool,
}

pub fn start(level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let _ = tracing::subscriber::set_global_default(Log { level, journal: stderr_is_the_journal() });
}

/// systemd names the journal's stream by device and inode, since children inherit the variable but may be redirected.
fn stderr_is_the_journal() -> bool {
    let stream = nix::sys::stat::fstat(std::io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|named| Ok(named) == stream)
}

/// Escapes control characters, so that users' text can neither forge a line nor steer a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { out.extend(character.escape_default()) } else { out.push(character) }
    }
    out
}

/// A closed or full standard error must not stop the cluster.
pub fn write_line(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A journal that is stalled, as on a slow disk, loses lines instead of holding up the cluster.
fn send_to_journal(line: &str) {
    static LOST: AtomicU64 = AtomicU64::new(0);
    let lost = LOST.swap(0, Relaxed);
    let text =
        if lost == 0 { line.into() } else { format!("\n<4>{lost} lines are lost, as the journal took none\n{line}") };
    if send(libc::STDERR_FILENO, text.as_bytes(), MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) != Ok(text.len()) {
        LOST.fetch_add(lost + 1, Relaxed);
    }
}

impl Subscriber for Log {
    /// Libraries stay silent: their messages may hold credentials, and their errors reach us as values.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= self.level && metadata.target().starts_with("coracle")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.into())
    }

    fn event(&self, event: &Event) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ =
                if field.name() == "message" { write!(text, "{value:?}") } else { write!(text, " {field}={value:?}") };
        });
        let (level, text) = (*event.metadata().level(), printable(&text));
        if self.journal {
            let priority = [(Level::ERROR, 3), (Level::WARN, 4), (Level::INFO, 6)]
                .iter()
                .find(|it| it.0 == level)
                .map_or(7, |it| it.1);
            send_to_journal(&format!("<{priority}>{text}\n"));
        } else {
            write_line(&format!("{:.3} {:<5} {text}", jiff::Timestamp::now(), level.as_str()));
        }
    }

    // No span is enabled, so none of these is called.
    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_forge_a_line_or_steer_a_terminal() {
        assert_eq!(super::printable("größe\nINFO \u{1b}[2J\u{9b}"), r"größe\nINFO \u{1b}[2J\u{9b}");
    }
}
