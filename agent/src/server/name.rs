//! The name of the server's own node, which `DATA/node-name` keeps.

use coracle_client::{Client, Metadata, Object, Query};

use crate::{
    Fatal,
    cli::{self, NodeOptions},
    data_dir::{self, DataDir, NODE_NAME},
    node,
};

pub const OWN_NODE_LABEL: &str = "node-role.kubernetes.io/control-plane";

/// The node keeps the name of its first start, whatever becomes of the hostname: its pods are bound to that name.
pub fn stored(options: &NodeOptions, data: &DataDir) -> Result<Option<String>, Fatal> {
    let path = data.join(NODE_NAME);
    let stored = std::fs::read_to_string(&path).ok().and_then(|text| cli::node_name(text.trim()).ok());
    match (stored, &options.node_name) {
        (Some(stored), Some(asked)) if stored != *asked => Err(Fatal(format!(
            "this node is {stored:?}, not {asked:?}; leave out --node-name or, to rename it and lose its pods, \
             delete {} and then the old Node",
            path.display()
        ))),
        (stored, _) => Ok(stored),
    }
}

pub fn keep(data: &DataDir, name: &str) -> Result<(), Fatal> {
    data_dir::write(&data.join(NODE_NAME), &format!("{name}\n"))
}

/// The name of the Node that a lone server made for itself, which unlike an agent's has no key.
pub async fn recover(options: &NodeOptions, client: &Client) -> Result<String, Fatal> {
    let query = Query { labels: OWN_NODE_LABEL.into(), ..Query::default() };
    let mut nodes = client.list_as::<Metadata>(&coracle_model::kinds::NODE, &query).await?.items;
    nodes.retain(|node| node.annotation(coracle_server::pki::KEY_ANNOTATION).is_none());
    match &nodes[..] {
        [own] => Ok(own.name().to_owned()),
        _ => node::name(options),
    }
}
