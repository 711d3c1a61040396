//! TEMPORARY

use std::sync::Arc;

use crate::driver::Controller;

pub(crate) fn controllers(_: &crate::Settings) -> Vec<Arc<dyn Controller>> {
    Vec::new()
}
