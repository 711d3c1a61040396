//! `coracle server`: the store, the API, the controllers and a node, wired together in one process.

mod announce;

use std::{
    io::ErrorKind,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use coracle_client::{Client, Metadata, Object, Query, Recorder, cache::Cache};
use coracle_clock::{Clock, Random};
use coracle_control::{Settings, driver::Context};
use coracle_server::{
    Api, User,
    https::{self, Tls},
};
use coracle_store::Sqlite;
use coracle_vitals::Pulses;
use tokio::{net::TcpListener, task::JoinSet};

use crate::{
    Fatal,
    cli::{self, NodeOptions, ServerOptions},
    config,
    credentials::{self, Admin, LastDate},
    data_dir::{DataDir, Role},
    node, process, systemd, tokens,
};

const OWN_NODE_LABEL: &str = "node-role.kubernetes.io/control-plane";

/// Everything that can be wrong with the machine or the settings is found before anything is logged or started.
pub async fn run(options: ServerOptions, pulses: Pulses) -> Result<(), Fatal> {
    check_networks(&options)?;
    node::check_machine()?;
    let registries = config::registries(options.node.registries.as_deref())?;
    let data = Arc::new(DataDir::open(options.node.data_dir.clone(), Role::Server)?);
    let listener = listen(options.listen).await?;
    let is_first = !data.join(Role::Server.mark()).exists();
    // A cluster that exists must come up even if its disk is full.
    let try_to = |written: Result<(), Fatal>| match written {
        Err(Fatal(why)) if !is_first => {
            tracing::warn!("{why}");
            Ok(false)
        }
        written => written.map(|()| true),
    };
    let keep_name =
        |name: String| try_to(credentials::write(&data.join("node-name"), &format!("{name}\n"))).map(|_| name);
    let name = known_name(&options.node, &data, is_first)?.map(keep_name).transpose()?;
    let manifests = manifests_folder(options.manifests.as_deref(), &data)?;
    let ((last_date, clock), random) = (LastDate::recall(&data, Clock::system()), Random::system());

    let authority = Arc::new(credentials::ensure_authority(&data)?);
    let token_key = Some(credentials::ensure_token_key(&data)?);
    let store = Arc::new(Sqlite::open(&data.join(Role::Server.mark()))?);
    // The API and the local node refer to each other, so the store is never dropped.
    let _closing = store.closing();
    let service_cidr = (options.service_cidr.address, options.service_cidr.prefix_length);
    let api_settings = coracle_server::Settings { service_cidr, token_key, pulses: pulses.clone() };
    let api = Api::start_with(store, clock.clone(), random.clone(), api_settings).await?;
    let client = |component| Client::new(api.transport(User::system(component)));
    let (recorder, delivery) = Recorder::new(clock.clone());

    let name = match name {
        Some(name) => name,
        None => keep_name(recover_name(&options.node, &client("node")).await?)?,
    };
    let names = credentials::server_names(&options, &name);
    let tls = Tls::new(process::crypto_provider(), authority.clone(), clock.clone(), names)?;

    let labels = [(OWN_NODE_LABEL.to_owned(), "true".to_owned())].into();
    let wires = node::Wires { client: client("node"), recorder: recorder.clone(), pulses: pulses.clone() };
    let local = node::Local::build(name.clone(), labels, data.clone(), registries, wires)?;
    api.connect_node(&name, local.node.endpoint());
    try_to(tokens::ensure_file(&client("tokens"), authority.fingerprint()?, &data.join("join-token")).await)?;
    let address = listener.local_addr()?;
    tokio::task::spawn_blocking(move || announce::addresses(address.ip()));
    let mut admin = Admin::new(&data, authority.clone(), address);
    let has_kubeconfig = try_to(admin.ensure(clock.now()))?;
    tracing::info!("coracle {} serves https://{address} and is the node {name}", env!("CARGO_PKG_VERSION"));
    tracing::info!("to use kubectl: export KUBECONFIG={}", admin.kubeconfig.display());
    systemd::ready(&format!("Serving https://{address} as the node {name}"));

    let context = Context {
        client: client("control"),
        cache: Cache::new(coracle_control::sources()),
        clock,
        random,
        recorder,
        pulses,
    };
    let settings = Settings {
        service_cidr,
        server: (name.clone(), address),
        pod_cidr: (options.pod_cidr.address, options.pod_cidr.prefix_length),
        authority: authority.credential().certificate.clone(),
    };
    let mut tasks = JoinSet::new();
    tasks.spawn(https::serve(api.clone(), listener, tls));
    tasks.spawn(credentials::keep(admin, last_date, context.clock.clone(), !has_kubeconfig));
    tasks.spawn(delivery.run(client("events")));
    tasks.spawn(coracle_control::run(context.clone(), settings));
    let Context { cache, client: control_client, random, .. } = context.clone();
    tasks.spawn(async move { cache.run(&control_client, &random).await });

    let (manifests_client, mut node) = (client("manifests"), tokio::spawn(async move { local.run().await }));
    let apply = async {
        // Pods that came before the node would be reported as fitting nowhere.
        context.cache.until(|view| view.objects(&coracle_model::kinds::NODE).next().is_some()).await;
        coracle_manifests::keep(manifests, manifests_client).await
    };
    tokio::select! {
        outcome = &mut node => outcome??,
        outcome = tasks.join_next() => outcome.transpose().map(drop)?,
        never = apply => match never {},
    }
    Err(Fatal("a task that must run for ever has ended; this is a bug in coracle, so please report it".into()))
}

/// The node keeps the name of its first start, whatever becomes of the hostname: its pods are bound to that name.
/// None if only the database can tell.
fn known_name(options: &NodeOptions, data: &DataDir, is_first: bool) -> Result<Option<String>, Fatal> {
    let path = data.join("node-name");
    let stored = std::fs::read_to_string(&path).ok().and_then(|text| cli::node_name(text.trim()).ok());
    match (stored, &options.node_name) {
        (Some(stored), Some(asked)) if stored != *asked => Err(Fatal(format!(
            "this node is {stored:?}, not {asked:?}; leave out --node-name or, to rename it and lose its pods, \
             delete {} and then the old Node",
            path.display()
        ))),
        (Some(stored), _) => Ok(Some(stored)),
        (None, None) if !is_first => Ok(None),
        (None, _) => node::name(options).map(Some),
    }
}

/// The name of the Node that this server made for itself, which unlike an agent's has no key.
async fn recover_name(options: &NodeOptions, client: &Client) -> Result<String, Fatal> {
    let query = Query { labels: OWN_NODE_LABEL.into(), ..Query::default() };
    let mut nodes = client.list_as::<Metadata>(&coracle_model::kinds::NODE, &query).await?.items;
    nodes.retain(|node| node.annotation(coracle_server::pki::KEY_ANNOTATION).is_none());
    match &nodes[..] {
        [own] => Ok(own.name().to_owned()),
        _ => node::name(options),
    }
}

fn check_networks(ServerOptions { pod_cidr, service_cidr, .. }: &ServerOptions) -> Result<(), Fatal> {
    let shared_bits = (pod_cidr.address.to_bits() ^ service_cidr.address.to_bits()).leading_zeros();
    if shared_bits < pod_cidr.prefix_length.min(service_cidr.prefix_length).into() {
        return Ok(());
    }
    Err(Fatal(format!("the networks {pod_cidr} and {service_cidr} overlap; change --pod-cidr or --service-cidr")))
}

/// A folder that cannot be read is a mistake at the first start. Later it may be a disk that is missing, and the cluster
/// must come up without it.
fn manifests_folder(chosen: Option<&Path>, data: &DataDir) -> Result<PathBuf, Fatal> {
    let Some(folder) = chosen else {
        // If this fails, reading the folder says why.
        let _ = coracle_files::ensure_folder(&data.join("manifests"));
        return Ok(data.join("manifests"));
    };
    match std::fs::read_dir(folder) {
        Err(error) if !data.join(Role::Server.mark()).exists() => Err(Fatal(format!(
            "cannot read the manifests folder {}: {error}; create it, or name another with --manifests",
            folder.display()
        ))),
        _ => Ok(std::path::absolute(folder)?),
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener, Fatal> {
    TcpListener::bind(address).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that uses the port, or choose another with --listen",
            ErrorKind::PermissionDenied => "run as root, or choose a port above 1023 with --listen",
            _ => "give --listen an address of this machine, or 0.0.0.0",
        };
        Fatal(format!("cannot listen on {address}: {error}; {remedy}"))
    })
}
