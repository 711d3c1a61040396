//! TEMPORARY

use crate::{ClusterMap, Error, Subnet};

/// Sets up the bridge, the link to the other nodes and the routes. It blocks.
pub fn ensure(_: &ClusterMap, _: Subnet) -> Result<(), Error> {
    Ok(())
}
