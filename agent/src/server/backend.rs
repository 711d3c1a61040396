//! Opening the store, with the keys and the name that go with it.

use std::{any::Any, sync::Arc};

use coracle_server::pki::{Authority, Key};
use coracle_store::{Sqlite, Store};
use futures_util::future::BoxFuture;

use super::{name, try_to};
use crate::{
    Fatal,
    cli::ServerOptions,
    credentials,
    data_dir::{DATABASE, DataDir},
    datastore::Datastore,
    node,
};

pub struct Backend {
    pub store: Arc<dyn Store>,
    pub authority: Authority,
    pub token_key: Key,
    /// None if only the store can tell.
    pub name: Option<String>,
    /// Whether the store may be away for a while, so that its failures are waited out.
    pub is_remote: bool,
    /// Closes the store when dropped. The API and the local node refer to each other, so the store itself never is.
    pub closing: Option<Box<dyn Any>>,
    /// Tells the other servers of an orderly stop.
    pub farewell: Option<BoxFuture<'static, ()>>,
}

pub async fn open(
    options: &ServerOptions,
    datastore: Option<Datastore>,
    data: &DataDir,
    is_first: bool,
) -> Result<Backend, Fatal> {
    match datastore {
        None => sqlite(options, data, is_first),
        #[cfg(feature = "etcd")]
        Some(datastore) => super::enrol::open(options, datastore, data).await,
    }
}

fn sqlite(options: &ServerOptions, data: &DataDir, is_first: bool) -> Result<Backend, Fatal> {
    let name = match name::stored(&options.node, data)? {
        None if is_first || options.node.node_name.is_some() => Some(node::name(&options.node)?),
        stored => stored,
    };
    if let Some(name) = &name {
        try_to(is_first, name::keep(data, name))?;
    }
    let (authority, token_key) = (credentials::ensure_authority(data)?, credentials::ensure_token_key(data)?);
    let store = Arc::new(Sqlite::open(&data.join(DATABASE))?);
    let closing: Box<dyn Any> = Box::new(store.closing());
    Ok(Backend { store, authority, token_key, name, is_remote: false, closing: Some(closing), farewell: None })
}
