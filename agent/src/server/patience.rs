//! Trying again for ever, without filling the log.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::systemd;

const PAUSE: Duration = Duration::from_secs(1);
/// The log hears of a new cause no more often than this, and of the same one again after the longer time.
const NEWS: Duration = Duration::from_secs(10);
const REMINDER: Duration = Duration::from_secs(600);

pub struct Patience {
    what: &'static str,
    is_status: bool,
    told: Option<(String, Instant)>,
}

impl Patience {
    pub fn new(what: &'static str) -> Self {
        Self { what, is_status: false, told: None }
    }

    /// This one also tells systemd why, and that the start is over: it would otherwise time out.
    pub fn before_serving(what: &'static str) -> Self {
        Self { is_status: true, ..Self::new(what) }
    }

    pub async fn pause(&mut self, why: &str) {
        if self.is_due(why) {
            let line = format!("{}: {why}", self.what);
            tracing::warn!("{line}. coracle keeps trying");
            if self.is_status {
                systemd::ready(&line);
            }
        }
        sleep(PAUSE).await;
    }

    fn is_due(&mut self, why: &str) -> bool {
        let is_due =
            self.told.as_ref().is_none_or(|(old, at)| at.elapsed() >= if old == why { REMINDER } else { NEWS });
        if is_due {
            self.told = Some((why.to_owned(), Instant::now()));
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_cause_is_told_at_once_and_then_seldom() {
        let (mut patience, mut told) = (Patience::new(""), Vec::new());
        for second in 0..700 {
            told.extend(patience.is_due(if second < 3 { "a" } else { "b" }).then_some(second));
            sleep(PAUSE).await;
        }
        assert_eq!(told, [0, 10, 610]);
    }
}
