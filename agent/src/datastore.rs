//! The etcd cluster that several servers share: how it is named and reached, and what a server keeps about it.
//!
//! A build without the feature `etcd` has the flags, and refuses them.

#[cfg(feature = "etcd")]
mod charter;
#[cfg(feature = "etcd")]
mod connect;
#[cfg(feature = "etcd")]
mod mark;

use std::path::PathBuf;

#[cfg(feature = "etcd")]
pub use coracle_store::etcd::Datastore;
use serde::{Deserialize, Serialize};

#[cfg(feature = "etcd")]
pub use self::{
    charter::{ServerToken, seal, unseal},
    mark::Mark,
};
use crate::Fatal;

/// There is none in this build.
#[cfg(not(feature = "etcd"))]
pub enum Datastore {}

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatastoreOptions {
    /// The client URLs of an etcd cluster, which several servers can share [default: a database in the data folder]
    #[arg(id = "datastore", long = "datastore", value_name = "URL", value_delimiter = ',')]
    pub endpoints: Vec<String>,

    /// The CA that signed etcd's certificates
    #[arg(id = "datastore_ca", long = "datastore-ca", value_name = "FILE")]
    pub ca: Option<PathBuf>,

    /// The client certificate to show to etcd
    #[arg(id = "datastore_cert", long = "datastore-cert", value_name = "FILE")]
    pub cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(id = "datastore_key", long = "datastore-key", value_name = "FILE")]
    pub key: Option<PathBuf>,
}

impl DatastoreOptions {
    pub fn is_given(&self) -> bool {
        !self.endpoints.is_empty()
    }

    /// Checks the settings and reads their files, but sends nothing yet. None if no datastore is named.
    pub fn connect(&self) -> Result<Option<Datastore>, Fatal> {
        if *self == Self::default() {
            return Ok(None);
        }
        if !self.is_given() {
            return Err(Fatal(
                "certificates for etcd are given, but no URLs; add --datastore, or leave them out".into(),
            ));
        }
        #[cfg(feature = "etcd")]
        return connect::to(self).map(Some);
        #[cfg(not(feature = "etcd"))]
        Err(Fatal(
            "--datastore needs the cargo feature `etcd`, which this build lacks; install a package, or build with \
             `--features etcd`"
                .into(),
        ))
    }
}
