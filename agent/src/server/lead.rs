//! The scheduler and the controllers, which run on one server at a time.
//!
//! Each term begins from nothing, as after a restart, and writes only under its hold. A lone server has a single term.

use std::time::Duration;

use coracle_client::{Client, Recorder, cache::Cache};
use coracle_control::{Settings, driver::Context};
use coracle_server::{Api, User};
use coracle_vitals::Gauge;
use tokio::task::JoinSet;

use super::duties::Server;

const PAUSE: Duration = Duration::from_millis(250);

static LEADS: Gauge<0> =
    Gauge::new("coracle_leader", "1 while this server runs the scheduler and the controllers.", &[]);

/// Returns only if a task that must run for ever has ended.
pub async fn run(server: &Server) {
    loop {
        LEADS.set([], 0.0);
        let hold = match server.store.hold("leader").await {
            Ok(hold) => hold,
            Err(error) => {
                // The store itself tells the log when it is away.
                tracing::debug!("waiting for the lead: {error}");
                tokio::time::sleep(PAUSE).await;
                continue;
            }
        };
        LEADS.set([], 1.0);
        // A hold that needs no guard is one that no other server can want.
        if hold.guard().is_some() {
            tracing::info!("this server takes the lead, and runs the scheduler and the controllers");
        }
        let mut term = begin_term(server, &server.api.fenced(&*hold));
        tokio::select! {
            biased;
            () = hold.lost() => {}
            _ = term.join_next() => return,
        }
        tracing::warn!("this server has lost the lead, as it was out of touch with its datastore");
        term.shutdown().await;
    }
}

fn begin_term(server: &Server, api: &Api) -> JoinSet<()> {
    let client = |component| Client::new(api.transport(User::system(component)));
    let (recorder, delivery) = Recorder::new(server.clock.clone());
    let context = Context {
        client: client("control"),
        cache: Cache::new(coracle_control::sources()),
        clock: server.clock.clone(),
        random: server.random.clone(),
        recorder,
        pulses: server.pulses.clone(),
    };
    let settings = Settings {
        service_cidr: (server.service_cidr.address, server.service_cidr.prefix_length),
        api_port: server.address.port(),
        servers: server.store.members(),
        pod_cidr: (server.pod_cidr.address, server.pod_cidr.prefix_length),
        authority: server.authority.credential().certificate.clone(),
    };
    let mut tasks = JoinSet::new();
    tasks.spawn(delivery.run(client("events")));
    tasks.spawn(coracle_control::run(context.clone(), settings));
    tasks.spawn(async move { context.cache.run(&context.client, &context.random).await });
    tasks
}
