//! All reading from the API. Lists and logs have bounds, and nothing waits long for a node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use coracle_client::{Client, Metadata, Object, ObjectKey, Query, Typed, transport::read_whole};
use coracle_clock::Timestamp;
use coracle_model::{Kind, kinds, pod::PodExt};
use futures_util::future::join_all;
use http::{Request, header::DATE};
use jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::{
    api::{
        batch::v1::Job,
        coordination::v1::Lease,
        core::v1::{Event, Node, PersistentVolumeClaim, Pod},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference},
};
use serde::de::{DeserializeOwned, Error as _};
use tokio::time::timeout;

use crate::{
    Error, Subject,
    explanation::{Explanation, Output},
    history::has_gaps,
    pod::claims,
    snapshot::{Snapshot, Storage},
    text::{clean, cut, some_of},
};

const MAX_OBJECTS: usize = 20_000;
const LOG_TIMEOUT: Duration = Duration::from_secs(3);
const LOG_LINES: usize = 10;
const LOG_BYTES: usize = 64 << 10;
const LINE_CHARS: usize = 300;
/// The runs, of one pod, whose output is read.
const MAX_LOGS: usize = 4;

/// The date by the server's clock, which stored dates are closer to than that of whoever asks.
async fn cluster_time(client: &Client, now: Timestamp) -> Result<Timestamp, Error> {
    let response = client.open(get("/version")).await?;
    let header = response.headers().get(DATE);
    let stated = header.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
    // The header is cut to the second, so a clock that agrees with it is the better one.
    Ok(stated.filter(|stated| stated.as_second().abs_diff(now.as_second()) > 2).unwrap_or(now))
}

fn get(target: &str) -> Request<Bytes> {
    let mut request = Request::default();
    *request.uri_mut() = target.parse().unwrap_or_default();
    request
}

pub async fn list<K: Typed>(client: &Client, query: &Query) -> Result<Vec<K>, Error> {
    list_as(client, K::kind(), query).await
}

async fn list_as<T: DeserializeOwned + Send>(client: &Client, kind: &Kind, query: &Query) -> Result<Vec<T>, Error> {
    let mut items = Vec::new();
    let mut keep = |item: &[u8]| match items.len() {
        MAX_OBJECTS => Err(serde_json::Error::custom(format!("it has more than {MAX_OBJECTS} {}", kind.plural))),
        _ => serde_json::from_slice(item).map(|item| items.push(item)),
    };
    client.list_each(kind, query, &mut keep).await?;
    Ok(items)
}

/// The object that is asked about.
pub async fn object<K: Typed>(client: &Client, subject: &Subject, namespace: &str) -> Result<K, Error> {
    if let Some(found) = client.get(&ObjectKey::new(namespace, &subject.name)).await? {
        return Ok(found);
    }
    Err(missing(client, subject, namespace).await)
}

async fn missing(client: &Client, subject: &Subject, namespace: &str) -> Error {
    let kind = subject.topic.kind();
    if !kind.namespaced {
        return Error::NotFound(format!("{subject} does not exist; `kubectl get {}` lists those that do", kind.plural));
    }
    let query = Query { metadata_only: true, ..Query::with_fields(format!("metadata.name={}", subject.name)) };
    // Only a hint, which the user may have no right to.
    let namesakes: Vec<Metadata> = list_as(client, kind, &query).await.unwrap_or_default();
    let places: Vec<_> = namesakes.iter().map(Object::namespace).collect();
    let hint = match places.first() {
        Some(first) => format!(", but it does in {}: try `coracle why {subject} -n {first}`", some_of(&places)),
        None => format!("; `kubectl get {} -A` lists those that do", kind.plural),
    };
    Error::NotFound(clean(&format!("{subject} does not exist in the namespace {namespace}{hint}")))
}

/// The pods that an owner may control. Its selector's expressions are left out, which only widens the list.
pub fn selected(owner: &dyn Object, selector: Option<&LabelSelector>) -> Query {
    let pairs = selector.iter().flat_map(|selector| &selector.match_labels).flatten();
    let labels = pairs.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
    Query { labels, ..Query::in_namespace(owner.namespace()) }
}

/// Every node, these pods with their owners and claims, and the warnings of `namespace`, or of all if it is empty.
pub async fn snapshot(client: &Client, pods: &Query, namespace: &str, now: Timestamp) -> Result<Snapshot, Error> {
    let warnings = Query { fields: "type=Warning".into(), ..Query::in_namespace(namespace) };
    let (all, leases) = (Query::default(), Query::in_namespace(coracle_model::kinds::NODE_LEASE_NAMESPACE));
    // Together, since the link may be slow.
    let (now, nodes, leases, pods, warnings) = tokio::join!(
        cluster_time(client, now),
        list::<Node>(client, &all),
        list::<Lease>(client, &leases),
        list::<Pod>(client, pods),
        list::<Event>(client, &warnings),
    );
    let mut snapshot = Snapshot::at(now?);
    snapshot.nodes = nodes?.into_iter().map(|node| (node.name().to_owned(), node)).collect();
    snapshot.pods = pods?.into_iter().map(Arc::new).collect();
    let heartbeat = |lease: &Lease| Some((lease.name().to_owned(), lease.spec.as_ref()?.renew_time.as_ref()?.0));
    snapshot.heartbeats = leases?.iter().filter_map(heartbeat).collect();
    // Events only add detail, and a flood of them must not silence the rest.
    warnings.unwrap_or_default().into_iter().for_each(|event| snapshot.add_event(event));
    (snapshot.controllers, snapshot.storage) =
        tokio::join!(controllers(client, &snapshot.pods, namespace), storage(client, &snapshot.pods, namespace));
    Ok(snapshot)
}

/// The owners of these pods' owners. They only sharpen advice, and the user may have no right to them.
async fn controllers(client: &Client, pods: &[Arc<Pod>], namespace: &str) -> BTreeMap<String, OwnerReference> {
    let query = Query { metadata_only: true, ..Query::in_namespace(namespace) };
    let mut found = BTreeMap::new();
    for kind in [&kinds::REPLICA_SET, &kinds::JOB] {
        if pods.iter().any(|pod| pod.controller().is_some_and(|owner| owner.kind == kind.name)) {
            let owners: Vec<Metadata> = list_as(client, kind, &query).await.unwrap_or_default();
            found.extend(owners.iter().filter_map(|one| Some((one.uid().to_owned(), one.controller()?.clone()))));
        }
    }
    found
}

async fn storage(client: &Client, pods: &[Arc<Pod>], namespace: &str) -> Option<Storage> {
    let pending = pods.iter().filter(|pod| pod.phase() == "Pending");
    pending.flat_map(|pod| &pod.spec).find(|spec| claims::named(spec).next().is_some())?;
    let (nearby, all) = (Query::in_namespace(namespace), Query::default());
    let (claims, classes) =
        tokio::try_join!(list::<PersistentVolumeClaim>(client, &nearby), list::<StorageClass>(client, &all)).ok()?;
    Some(Storage {
        claims: claims.into_iter().map(|it| ((it.namespace().to_owned(), it.name().to_owned()), it)).collect(),
        classes: classes.into_iter().map(|it| (it.name().to_owned(), it)).collect(),
    })
}

/// Adds the Events that are not warnings. They are many, so only if a Job has failed pods that are gone.
pub async fn history(client: &Client, snapshot: &mut Snapshot, jobs: &[Job], namespace: &str) {
    if jobs.iter().any(|job| has_gaps(job, snapshot)) {
        let normal = Query { fields: "type=Normal".into(), ..Query::in_namespace(namespace) };
        list::<Event>(client, &normal)
            .await
            .unwrap_or_default()
            .into_iter()
            .for_each(|event| snapshot.add_event(event));
    }
}

/// Fills in the output that an explanation and its pods ask for.
pub async fn output(client: &Client, explanation: &mut Explanation) {
    let Explanation { namespace, name, output, pods, .. } = explanation;
    let of_pods = pods.iter_mut().map(|pod| (ObjectKey::new(&pod.namespace, &pod.name), &mut pod.output));
    let mut reads = Vec::new();
    for (pod, runs) in of_pods.chain([(ObjectKey::new(&*namespace, &*name), output)]) {
        runs.truncate(MAX_LOGS);
        let wanted = runs.iter_mut().filter(|run| run.unavailable.is_none());
        reads.extend(wanted.map(|run| read_log(client, pod.path(&kinds::POD), run)));
    }
    join_all(reads).await;
}

async fn read_log(client: &Client, pod_path: String, run: &mut Output) {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("container", &run.container).finish();
    let target =
        format!("{pod_path}/log?{query}&previous={}&tailLines={LOG_LINES}&limitBytes={LOG_BYTES}", run.previous);
    let read = async {
        let body = client.open(get(&target)).await?.into_body();
        Ok::<_, coracle_client::Error>(read_whole(body, LOG_BYTES).await?)
    };
    match timeout(LOG_TIMEOUT, read).await {
        Ok(Ok(bytes)) => {
            let text = String::from_utf8_lossy(&bytes);
            run.lines = text.lines().take(LOG_LINES).map(|line| cut(&clean(line), LINE_CHARS)).collect();
        }
        Ok(Err(error)) => run.unavailable = Some(clean(&error.to_string())),
        Err(_) => run.unavailable = Some(format!("the node did not answer within {}s", LOG_TIMEOUT.as_secs())),
    }
}
