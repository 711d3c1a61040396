//! The ways to reach nodes, for what only they have, such as logs.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::Transport;
use http::StatusCode;
use parking_lot::Mutex;

use crate::Failure;

#[derive(Default)]
pub(crate) struct Nodes(Mutex<BTreeMap<String, Arc<dyn Transport>>>);

impl Nodes {
    pub(crate) fn connect(&self, name: &str, link: Arc<dyn Transport>) {
        self.0.lock().insert(name.to_owned(), link);
    }

    pub(crate) fn link(&self, name: &str) -> Result<Arc<dyn Transport>, Failure> {
        let absent = || {
            Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("node {name:?} is not connected; check that coracle runs there"),
            )
        };
        self.0.lock().get(name).cloned().ok_or_else(absent)
    }
}
