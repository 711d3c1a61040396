//! How the rest of the node sees its pods. The supervisor adds and removes the entries, and each worker updates its own.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::pod::Report;

/// The latest report of every worker, by its pod's UID.
pub type Reports = Arc<Mutex<BTreeMap<String, watch::Receiver<Arc<Report>>>>>;

/// All of them as they are now, with no lock held.
pub fn snapshot(reports: &Reports) -> Vec<Arc<Report>> {
    reports.lock().values().map(|report| report.borrow().clone()).collect()
}
