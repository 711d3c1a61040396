//! `coracle agent`: a node whose server is on another machine. It only dials out.

mod addresses;
mod link;
mod servers;

use std::sync::Arc;

use coracle_client::{Client, Recorder};
use coracle_clock::Clock;
use coracle_vitals::Pulses;

use self::servers::Servers;
use crate::{
    Fatal,
    cli::AgentOptions,
    config,
    data_dir::{DataDir, Role, SERVERS},
    identity::Enrolment,
    node, process, systemd,
};

pub async fn run(options: AgentOptions, pulses: Pulses) -> Result<(), Fatal> {
    let server = options
        .join
        .server
        .clone()
        .ok_or_else(|| Fatal("name the cluster's server with --server https://HOST:6443".into()))?;
    node::check_machine()?;
    let registries = config::registries(options.node.registries.as_deref())?;
    let data = Arc::new(DataDir::open(options.node.data_dir.clone(), Role::Agent)?);
    // The server may be out of reach for longer than systemd would wait.
    systemd::ready(&format!("A node of the cluster at {server}"));
    process::crypto_provider();
    let enrolment = Enrolment::ensure(&data, &options, &server).await?;
    let remote = Arc::new(enrolment.remote(&server)?.with_sockets(link::prepare_socket));
    let servers = Servers::load(&data.join(SERVERS));
    remote.set_servers(&servers.addresses);
    let (client, (recorder, delivery)) = (Client::new(remote.clone()), Recorder::new(Clock::system()));
    let wires = node::Wires { client: client.clone(), recorder, pulses };
    let local = node::Local::build(enrolment.name.clone(), Default::default(), data.clone(), registries, wires)?;
    tracing::info!("coracle {} is the node {} of the cluster at {server}", env!("CARGO_PKG_VERSION"), enrolment.name);

    let file = data.join(Role::Agent.mark());
    let connected = async { tokio::join!(link::keep(&remote, &local.node, enrolment, &file), delivery.run(client)).0 };
    tokio::select! {
        outcome = local.run() => outcome,
        never = connected => match never {},
        never = servers.keep(&local.node, &remote, data.join(SERVERS)) => match never {},
    }
}
