//! TEMPORARY

use std::sync::Arc;

use crate::{ClusterMap, Error};

/// On the bridge's address. The rules lead the map's `dns_address` here, as port 53 may be another program's.
pub const PORT: u16 = 10053;

#[derive(Default)]
pub struct Server;

impl Server {
    /// Listens, unless it does, and answers by this map from now on. The bridge has its address.
    pub async fn ensure(&self, _: Arc<ClusterMap>) -> Result<(), Error> {
        Ok(())
    }
}
