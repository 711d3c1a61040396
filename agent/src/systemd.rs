//! What coracle tells systemd: that it is ready, and that its loops still make progress. Without systemd, nothing.

use std::{convert::Infallible, time::Duration};

use coracle_vitals::Pulses;
use sd_notify::NotifyState;

/// `status` is the line that `systemctl status` shows.
pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(&crate::logging::printable(status))]);
}

/// Run it as a task, so that it also falls silent when the runtime's threads are stuck.
pub async fn feed_watchdog(pulses: Pulses) {
    if let Some(limit) = sd_notify::watchdog_enabled() {
        match feed(&pulses, limit, || notify(&[NotifyState::Watchdog])).await {}
    }
}

async fn feed(pulses: &Pulses, limit: Duration, mut signal: impl FnMut()) -> Infallible {
    let mut was_hung = false;
    loop {
        let hang = pulses.hang();
        match hang {
            None => signal(),
            Some(hang) if !was_hung => {
                tracing::error!("{hang}, so systemd will restart coracle; pods keep running. Check the disk");
            }
            Some(_) => {}
        }
        was_hung = hang.is_some();
        tokio::time::sleep(limit / 3).await;
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot reach systemd at NOTIFY_SOCKET, so it may restart coracle: {error}");
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_watchdog_is_fed_unless_a_loop_hangs() {
        let (pulses, signals) = (Pulses::default(), Cell::new(0));
        let mut feeding = std::pin::pin!(feed(&pulses, Duration::from_secs(60), || signals.set(signals.get() + 1)));
        let mut signals_in = async |seconds| {
            let _ = tokio::time::timeout(Duration::from_secs(seconds), &mut feeding).await;
            signals.take()
        };
        assert_eq!(signals_in(3590).await, 180);
        let step = pulses.begin("scheduler");
        assert_eq!(signals_in(3600).await, 9);
        drop(step);
        assert_eq!(signals_in(20).await, 1);
    }
}
