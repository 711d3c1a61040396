//! `coracle server`: the store, the API, the controllers and a node, wired together in one process.

mod alt_names;
mod announce;
mod backend;
mod checks;
mod duties;
#[cfg(feature = "etcd")]
mod enrol;
mod lead;
mod name;
mod patience;

use std::sync::Arc;

use coracle_client::{Client, Recorder};
use coracle_clock::{Clock, Random};
use coracle_server::{
    Api, User,
    https::{self, Tls},
};
use coracle_vitals::Pulses;
use tokio::task::JoinSet;

use self::{backend::Backend, duties::Server, patience::Patience};
use crate::{
    Fatal,
    cli::ServerOptions,
    config,
    credentials::{self, Admin, LastDate},
    data_dir::{DataDir, Role},
    node,
    process::{self, Farewell},
    systemd,
};

/// Everything that can be wrong with the machine or the settings is found before anything is started.
pub async fn run(options: ServerOptions, pulses: Pulses, on_stop: &Farewell) -> Result<(), Fatal> {
    checks::networks(&options)?;
    node::check_machine()?;
    let registries = config::registries(options.node.registries.as_deref())?;
    let data = Arc::new(DataDir::open(options.node.data_dir.clone(), Role::Server)?);
    checks::backend(&options, &data)?;
    let listener = checks::listen(options.listen).await?;
    let is_first = !Role::Server.owns(data.path());
    let manifests = checks::manifests_folder(options.manifests.as_deref(), &data)?;
    let datastore = options.datastore.connect()?;
    let ((last_date, clock), random) = (LastDate::recall(&data, Clock::system()), Random::system());

    let Backend { store, authority, token_key, name, is_remote, closing: _closing, farewell } =
        backend::open(&options, datastore, &data, is_first).await?;
    on_stop.set(farewell);
    let ServerOptions { pod_cidr, service_cidr, .. } = options;
    let api_settings = coracle_server::Settings {
        service_cidr: (service_cidr.address, service_cidr.prefix_length),
        token_key: Some(token_key),
        pulses: pulses.clone(),
    };
    let api = Api::new(store.clone(), clock.clone(), random.clone(), api_settings);
    if !is_remote {
        api.ensure_built_ins().await?;
    }
    let name = match name {
        Some(name) => name,
        None => {
            let name = name::recover(&options.node, &Client::new(api.transport(User::system("node")))).await?;
            try_to(is_first, name::keep(&data, &name)).map(|_| name)?
        }
    };
    let (address, authority) = (listener.local_addr()?, Arc::new(authority));
    let server = Server { api, store, authority, data, name, address, pod_cidr, service_cidr, clock, random, pulses };
    let Server { api, authority, data, name, clock, .. } = &server;
    let names = alt_names::of(&options, name);
    let tls = Tls::new(process::crypto_provider(), authority.clone(), clock.clone(), names)?;

    let (recorder, delivery) = Recorder::new(clock.clone());
    let labels = [(name::OWN_NODE_LABEL.to_owned(), "true".to_owned())].into();
    let wires = node::Wires { client: server.client("node"), recorder, pulses: server.pulses.clone() };
    let local = node::Local::build(name.clone(), labels, data.clone(), registries, wires)?;
    api.connect_node(name, local.node.endpoint());
    // A server that has run before has pods, which must not wait for a store that may be away.
    let is_settled = is_first || !is_remote;
    if is_settled {
        server.take_place().await?;
        if is_remote {
            server.furnish(Patience::before_serving("cannot add the built-in objects and the join token yet")).await;
        } else {
            try_to(is_first, server.ensure_join_token().await)?;
        }
    }
    tokio::task::spawn_blocking(move || announce::addresses(address.ip()));
    let mut admin = Admin::new(data, authority.clone(), address);
    let has_kubeconfig = try_to(is_first, admin.ensure(clock.now()))?;
    tracing::info!("coracle {} serves https://{address} and is the node {name}", env!("CARGO_PKG_VERSION"));
    tracing::info!("to use kubectl: export KUBECONFIG={}", admin.kubeconfig.display());
    systemd::ready(&format!("Serving https://{address} as the node {name}"));

    let mut tasks = JoinSet::new();
    tasks.spawn(https::serve(api.clone(), listener, tls));
    tasks.spawn(credentials::keep(admin, last_date, clock.clone(), !has_kubeconfig));
    tasks.spawn(delivery.run(server.client("events")));
    tasks.spawn(coracle_server::offer_nodes(api.clone(), authority.clone(), name.clone()));
    let mut node = tokio::spawn(async move { local.run().await });
    tokio::select! {
        outcome = &mut node => outcome??,
        outcome = tasks.join_next() => outcome.transpose().map(drop)?,
        outcome = server.work(is_settled, manifests) => outcome?,
    }
    Err(Fatal("a task that must run for ever has ended; this is a bug in coracle, so please report it".into()))
}

/// Tells whether the write succeeded. A cluster that exists must come up even if its disk is full.
fn try_to(is_first: bool, written: Result<(), Fatal>) -> Result<bool, Fatal> {
    match written {
        Err(Fatal(why)) if !is_first => {
            tracing::warn!("{why}");
            Ok(false)
        }
        written => written.map(|()| true),
    }
}
