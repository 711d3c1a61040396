//! Takes the pod network off the machine.

use crate::{
    Error,
    attach::{BRIDGE, failed, ports},
    nat::is_unsupported,
    netlink::Socket,
    nftables::Batch,
    overlay::TUNNEL,
};

/// Deletes the bridge, the tunnel and the table, unless a pod is still attached, which may be another coracle's. It blocks.
pub fn remove_if_unused() -> Result<(), Error> {
    let host = Socket::open().map_err(failed("open a netlink socket"))?;
    let links = host.links().map_err(failed("list links"))?;
    let bridge = links.iter().find(|link| link.name == BRIDGE && link.kind == "bridge").map(|link| link.index);
    let tunnel = links.iter().find(|link| link.name == TUNNEL && link.tunnel.is_some()).map(|link| link.index);
    if !ports(links).is_empty() {
        return Ok(());
    }
    bridge.map_or(Ok(()), |index| host.ensure_deleted(index)).map_err(failed("delete the bridge"))?;
    tunnel.map_or(Ok(()), |index| host.ensure_deleted(index)).map_err(failed("delete the tunnel"))?;
    match Socket::open_netfilter().and_then(|socket| Batch::new().delete_table().commit(&socket)) {
        Err(cause) if !is_unsupported(cause) => Err(failed("delete the nftables table")(cause)),
        _ => Ok(()),
    }
}
