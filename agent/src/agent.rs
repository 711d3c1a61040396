//! `coracle agent`: a node whose server is on another machine. It only dials out.

use std::{sync::Arc, time::Duration};

use coracle_client::{Client, Recorder, Transport, remote::Remote, retry::Backoff};
use coracle_clock::{Clock, Instant, Random};
use coracle_vitals::Pulses;

use crate::{
    Fatal,
    cli::AgentOptions,
    config,
    data_dir::{DataDir, Role},
    identity::Enrolment,
    node, process, systemd,
};

/// A link that lasted this long was no failure, and is opened again at once.
const STEADY: Duration = Duration::from_secs(10);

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
    let remote = Arc::new(enrolment.remote(&server)?);
    let (client, (recorder, delivery)) = (Client::new(remote.clone()), Recorder::new(Clock::system()));
    let wires = node::Wires { client: client.clone(), recorder, pulses };
    let local = node::Local::build(enrolment.name.clone(), Default::default(), data.clone(), registries, wires)?;
    let node = &local.node;
    tracing::info!("coracle {} is the node {} of the cluster at {server}", env!("CARGO_PKG_VERSION"), enrolment.name);

    let connected = async {
        let refusal = tokio::select! {
            refusal = keep_link(&remote, node.endpoint()) => refusal,
            () = delivery.run(client) => return,
        };
        // Ending here would only have systemd start the agent again and again.
        let file = data.join(Role::Agent.mark());
        tracing::error!("{refusal}; its pods are being stopped. To join again, delete {} and restart", file.display());
        node.retire();
    };
    let mut running = std::pin::pin!(local.run());
    tokio::select! {
        outcome = &mut running => outcome,
        () = connected => running.await,
    }
}

/// Keeps the node reachable for the server. Returns the server's words once it has revoked the node.
async fn keep_link(remote: &Remote, endpoint: Arc<dyn Transport>) -> String {
    let mut failures = 0u32;
    loop {
        let began = Instant::now();
        match remote.open_link(endpoint.clone()).await {
            Ok(served) => {
                served.await;
                if began.elapsed() >= STEADY {
                    failures = 0;
                }
            }
            Err(error) if error.code() == Some(401) => return error.to_string(),
            Err(error) => tracing::debug!("cannot open the link: {error}"),
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(Random::system().stretch(Backoff::TO_SERVER.after(failures), 0.1)).await;
    }
}
