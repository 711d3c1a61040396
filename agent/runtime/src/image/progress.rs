//! How far an import or a pull has got, for a command to show.

use parking_lot::Mutex;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stage {
    /// Such as `unpacking`. Empty before the first stage.
    pub verb: &'static str,
    /// In bytes.
    pub done: u64,
    /// Zero if it is unknown.
    pub total: u64,
}

#[derive(Default)]
pub struct Progress(Mutex<Stage>);

impl Progress {
    pub fn stage(&self) -> Stage {
        *self.0.lock()
    }

    pub fn begin(&self, verb: &'static str, total: u64) {
        *self.0.lock() = Stage { verb, done: 0, total };
    }

    pub(super) fn advance(&self, bytes: u64) {
        let mut stage = self.0.lock();
        stage.done = stage.done.saturating_add(bytes);
    }
}
