//! `metrics.k8s.io`, which `kubectl top` reads. The nodes that a request concerns are asked there and then.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use coracle_client::{
    transport::{full, read_whole},
    usage::{NodeUsage, Rate, WINDOW},
};
use coracle_model::kinds::{NODE, POD, POD_METRICS};
use coracle_store::Revision;
use futures_util::future::join_all;
use http::{Method, Request, StatusCode};
use serde_json::{Value, json};

use super::{Call, Outcome, stamp, text};
use crate::{
    Api, Failure,
    filter::Filter,
    objects::{Pages, Stored},
    present::{Form, ListWriter, response},
    route::Resource,
};

/// A node that takes longer is left out, so that one bad link does not hide the others.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 1 << 20;

/// A pod or a node that was asked about.
struct Subject {
    node: String,
    uid: String,
    metadata: Value,
}

pub(super) async fn serve(call: &Call<'_>, method: &Method, form: Form) -> Outcome {
    let Resource { kind, key, watch, .. } = &call.resource;
    if method != Method::GET || *watch || call.parameters.flag("watch") == Some(true) {
        return Err(Failure::method_not_allowed());
    }
    let subjects = subjects(call).await?;
    let mut usages: BTreeMap<&str, Option<NodeUsage>> = subjects.iter().map(|it| (&*it.node, None)).collect();
    join_all(usages.iter_mut().map(|(node, usage)| async { *usage = ask(call.api, node).await })).await;

    let now = call.api.clock.now();
    let mut measured = subjects.iter().filter_map(|Subject { node, uid, metadata }| {
        let window = format!("{}ms", WINDOW.as_millis());
        let (usage, mut object) =
            (usages[&**node].as_ref()?, json!({"metadata": metadata, "timestamp": stamp(now), "window": window}));
        object["metadata"]["creationTimestamp"] = stamp(now);
        if **kind == POD_METRICS {
            let containers = usage.pods.get(uid)?.iter();
            object["containers"] = containers.map(|(name, rate)| json!({"name": name, "usage": shown(rate)})).collect();
        } else {
            object["usage"] = shown(&usage.machine);
        }
        Some(Stored::encode(kind, &object, Revision(0)))
    });
    if !key.name.is_empty() {
        return call.respond(
            form,
            StatusCode::OK,
            &measured.next().ok_or_else(|| Failure::not_found(kind, &key.name))??,
        );
    }
    form.require_fit(true)?;
    let mut list = ListWriter::new(form, kind, now);
    measured.try_for_each(|object| list.push(&object?))?;
    list.finish(json!({}));
    Ok(response(StatusCode::OK, form.content_type(), full(list.out)))
}

async fn subjects(call: &Call<'_>) -> Result<Vec<Subject>, Failure> {
    let (api, kind) = (call.api, if *call.resource.kind == POD_METRICS { &POD } else { &NODE });
    let resource = Resource { kind, key: call.resource.key.clone(), subresource: None, watch: false };
    let filter = Filter::new(&resource, &call.parameters)?;
    let (mut pages, mut subjects) = (api.objects.pages(kind, filter.range.clone(), None, None), Vec::new());
    while let Some(page) = pages.next(Pages::SIZE).await? {
        for (_, stored) in page {
            if !filter.matches(&stored, &api.recent_fields)? {
                continue;
            }
            let object = stored.value()?;
            let (all, is_node) = (&object["metadata"], *kind == NODE);
            if is_node || ["Pending", "Running"].contains(&text(&object["status"]["phase"])) {
                let node = text(if is_node { &all["name"] } else { &object["spec"]["nodeName"] }).to_owned();
                let kept = ["name", "namespace", "labels"].into_iter();
                let metadata = kept.filter_map(|field| Some((field, all.get(field)?.clone()))).collect();
                subjects.extend((!node.is_empty()).then(|| Subject { node, uid: text(&all["uid"]).into(), metadata }));
            }
        }
    }
    Ok(subjects)
}

async fn ask(api: &Api, node: &str) -> Option<NodeUsage> {
    let answer = async {
        let request = Request::get("/metrics").body(Bytes::new()).ok()?;
        let answer = api.nodes.link(node).await?.send(request).await.ok().filter(|it| it.status().is_success())?;
        serde_json::from_slice(&read_whole(answer.into_body(), MAX_ANSWER).await.ok()?).ok()
    };
    tokio::time::timeout(PATIENCE, answer).await.ok()?
}

fn shown(rate: &Rate) -> Value {
    json!({"cpu": format!("{}n", rate.nanocores), "memory": format!("{}Ki", rate.memory_bytes / 1024)})
}
