//! Shows progress on standard error: one live line on a terminal, and otherwise a line for each stage and quarter.

use std::{
    io::{self, IsTerminal, Write},
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use coracle_runtime::image::{ImageStore, Stage};

use crate::logging::printable;

const FRAME: Duration = Duration::from_millis(100);
/// The most of a name that a live line shows, since one that wraps cannot be overwritten.
const LIVE_NAME: usize = 28;

/// It shows the store's progress until it is dropped.
pub struct Meter {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Meter {
    pub fn start(subject: &str, store: &Arc<ImageStore>) -> Self {
        let ((stop, stopped), store, is_live) = (mpsc::channel(), store.clone(), io::stderr().is_terminal());
        let mut subject = printable(subject);
        if is_live {
            subject = subject.chars().skip(subject.chars().count().saturating_sub(LIVE_NAME)).collect();
        }
        store.progress().begin("starting", 0);
        let show = move || {
            let mut shown = None;
            loop {
                let is_last = stopped.recv_timeout(FRAME) != Err(mpsc::RecvTimeoutError::Timeout);
                let stage = store.progress().stage();
                let step = Some((stage.verb, percent(stage).map(|percent| percent / 25)));
                let _ = match (is_live, is_last) {
                    (true, true) => write!(io::stderr(), "\r\x1b[K"),
                    (true, false) => write!(io::stderr(), "\r{subject}: {}\x1b[K", words(stage)),
                    _ if std::mem::replace(&mut shown, step) == step || (is_last && stage.done == 0) => Ok(()),
                    _ => writeln!(io::stderr(), "{subject}: {}", words(stage)),
                };
                if is_last {
                    return;
                }
            }
        };
        Self { stop, thread: thread::Builder::new().spawn(show).ok() }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.thread.take().map(JoinHandle::join);
    }
}

fn percent(stage: Stage) -> Option<u64> {
    stage.done.min(stage.total).saturating_mul(100).checked_div(stage.total)
}

fn words(stage: Stage) -> String {
    match percent(stage) {
        Some(percent) => format!("{} {percent}% of {}", stage.verb, size(stage.total)),
        None if stage.done > 0 => format!("{} {}", stage.verb, size(stage.done)),
        None => stage.verb.into(),
    }
}

pub fn size(bytes: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|(_, bits)| bytes >> bits > 0) {
        Some((unit, bits)) => format!("{}.{} {unit}", bytes >> bits, ((bytes % (1 << bits)) * 10) >> bits),
        None => format!("{bytes} B"),
    }
}
