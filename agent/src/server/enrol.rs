//! How a server comes by the keys of a cluster in etcd: it founds the cluster, joins it, or has them already.
//!
//! Keys and token reach the disk before etcd hears of them, and the mark comes last. So after a power cut the next
//! start either finds nothing and founds again, or finds a cluster that its own token opens.

use std::sync::Arc;

use coracle_client::{Client, Object, ObjectKey};
use coracle_clock::{Clock, Random};
use coracle_model::kinds::NODE;
use coracle_server::{
    Api, User,
    pki::{Authority, Credential, KEY_ANNOTATION, Key},
};
use coracle_store::etcd::{Charter, Contents, Datastore, Etcd};

use super::{backend::Backend, name, patience::Patience, try_to};
use crate::{
    Fatal,
    cli::ServerOptions,
    credentials::{self, AUTHORITY, TOKEN_KEY},
    data_dir::{self, DataDir, SERVER_TOKEN},
    datastore::{Mark, ServerToken, seal, unseal},
    node,
};

pub async fn open(options: &ServerOptions, datastore: Datastore, data: &DataDir) -> Result<Backend, Fatal> {
    let (mark, stored_name) = (Mark::read(data.path())?, name::stored(&options.node, data)?);
    let local = mark.as_ref().and_then(|mark| local_keys(data, mark));
    let (mark, (authority, token_key), name) = match (mark, local, stored_name) {
        (Some(mark), Some(keys), Some(name)) => (mark, keys, name),
        (mark, _, stored_name) => enrol(options, &datastore, data, mark, stored_name).await?,
    };
    try_to(false, mark.with(&options.datastore).write(data.path()))?;
    let store = Arc::new(Etcd::open(datastore, &mark.cluster, &mark.holder));
    let leaving = store.clone();
    let farewell = Some(Box::pin(async move { leaving.leave().await }) as _);
    Ok(Backend { store, authority, token_key, name: Some(name), is_remote: true, closing: None, farewell })
}

fn local_keys(data: &DataDir, mark: &Mark) -> Option<(Authority, Key)> {
    let read = |file| std::fs::read_to_string(data.join(file)).ok();
    let keys = parse(&read(AUTHORITY)?, &read(TOKEN_KEY)?).ok()?;
    (keys.0.fingerprint().ok()? == mark.cluster).then_some(keys)
}

fn parse(ca_pem: &str, token_key_pem: &str) -> Result<(Authority, Key), Fatal> {
    Ok((Authority::new(Credential::from_pem(ca_pem)?)?, Key::from_pem(token_key_pem)?))
}

/// The first start, or a later one that has lost its keys or its name.
async fn enrol(
    options: &ServerOptions,
    datastore: &Datastore,
    data: &DataDir,
    known: Option<Mark>,
    stored_name: Option<String>,
) -> Result<(Mark, (Authority, Key), String), Fatal> {
    let (is_first, is_name_proven) = (known.is_none(), known.is_some() && stored_name.is_some());
    let name = stored_name.map_or_else(|| node::name(&options.node), Ok)?;
    if !is_first {
        tracing::warn!("a key or the node's name in {} is missing or damaged; asking etcd", data.path().display());
    }
    let mut token = token(options, data, is_first)?;
    let mut patience = Patience::before_serving("waiting for etcd");
    let charter = loop {
        let why = match (datastore.contents().await, &known) {
            (Ok(Contents::Cluster(charter)), _) if known.iter().all(|mark| mark.cluster == charter.cluster) => {
                break charter;
            }
            (Ok(Contents::Nothing), None) => {
                let own = token.take().map_or_else(ServerToken::generate, Ok)?;
                match datastore.found(&draft(data, token.insert(own))?).await {
                    // Another server may have been quicker.
                    Ok(()) => continue,
                    Err(error) => error.to_string(),
                }
            }
            (Ok(Contents::Unusable(why)), _) => why,
            (Ok(_), _) => "it does not hold this server's cluster; check --datastore, or run `coracle restore`".into(),
            (Err(error), _) => error.to_string(),
        };
        patience.pause(&why).await;
    };
    let token = token.ok_or_else(|| {
        Fatal(
            "etcd holds a cluster already, whose keys need the server token; give --token-file a copy of \
             `server-token` from the data folder of one of its servers"
                .into(),
        )
    })?;
    let pems = unseal(&token, &charter)?;
    let keys = parse(&pems.ca_pem, &pems.token_key_pem)?;
    let mark = known.map_or_else(|| Mark::new(charter.cluster, &options.datastore), Ok)?;
    if !is_name_proven {
        let owner = loop {
            match owner_of(&name, datastore, &mark).await {
                Ok(owner) => break owner,
                Err(Fatal(why)) => patience.pause(&why).await,
            }
        };
        if let Some((owner, remedy)) = owner {
            return Err(Fatal(format!("the node {name:?} is {owner}; give another --node-name, or {remedy}")));
        }
    }
    let keep = || {
        data_dir::write(&data.join(AUTHORITY), &pems.ca_pem)?;
        data_dir::write(&data.join(TOKEN_KEY), &pems.token_key_pem)?;
        token.write(data.path())?;
        name::keep(data, &name)?;
        mark.write(data.path())
    };
    try_to(is_first, keep())?;
    Ok((mark, keys, name))
}

/// The file of `--token-file` may be deleted after the first start.
fn token(options: &ServerOptions, data: &DataDir, is_first: bool) -> Result<Option<ServerToken>, Fatal> {
    let own = Some(data.join(SERVER_TOKEN)).filter(|own| own.exists());
    let given = options.token_file.clone().filter(|given| is_first || own.is_none() || given.exists());
    given.or(own).map(|file| ServerToken::read(&file)).transpose()
}

/// Makes a new cluster's keys, unless an earlier attempt has.
fn draft(data: &DataDir, token: &ServerToken) -> Result<Charter, Fatal> {
    let (authority, token_key) = (credentials::ensure_authority(data)?, credentials::ensure_token_key(data)?);
    token.write(data.path())?;
    seal(token, &authority.credential().to_pem(), &token_key.to_pem())
}

/// Who else has the name, and how to free it. That of a server which is gone is free for its replacement.
async fn owner_of(
    name: &str,
    datastore: &Datastore,
    mark: &Mark,
) -> Result<Option<(&'static str, &'static str)>, Fatal> {
    if datastore.members().await?.iter().any(|member| member == name) {
        return Ok(Some(("a server that is running", "stop that one and wait ten seconds")));
    }
    let store = Arc::new(Etcd::open(datastore.clone(), &mark.cluster, &mark.holder));
    let api = Api::new(store.clone(), Clock::system(), Random::system(), coracle_server::Settings::default());
    let node = Client::new(api.transport(User::system("node"))).get_metadata(&NODE, &ObjectKey::cluster(name)).await;
    store.leave().await;
    Ok(node?.filter(|node| node.annotation(KEY_ANNOTATION).is_some()).map(|_| ("an agent", "delete that Node first")))
}
