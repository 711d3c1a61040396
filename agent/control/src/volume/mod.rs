//! TEMPORARY

use std::sync::Arc;

use crate::driver::Controller;

pub(crate) fn controllers() -> Vec<Arc<dyn Controller>> {
    Vec::new()
}
