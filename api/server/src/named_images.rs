//! The server's end of [`coracle_client::named_images`].

use std::collections::BTreeSet;

use coracle_client::{ObjectKey, named_images::hash_named, transport::Body};
use coracle_model::{Kind, kinds};
use http::{Response, StatusCode};
use serde_json::Value;

use crate::{Api, Failure, objects::range, present::json_response};

const PAGE: usize = 50;

/// The kinds that hold a pod's spec, and where.
static SPECS: [(&Kind, &str); 9] = [
    (&kinds::CRON_JOB, "/spec/jobTemplate/spec/template/spec"),
    (&kinds::DEPLOYMENT, "/spec/template/spec"),
    (&kinds::DAEMON_SET, "/spec/template/spec"),
    (&kinds::STATEFUL_SET, "/spec/template/spec"),
    (&kinds::CONTROLLER_REVISION, "/data/spec/template/spec"),
    (&kinds::REPLICA_SET, "/spec/template/spec"),
    (&kinds::REPLICATION_CONTROLLER, "/spec/template/spec"),
    (&kinds::JOB, "/spec/template/spec"),
    (&kinds::POD, "/spec"),
];

pub(crate) async fn serve(api: &Api) -> Result<Response<Body>, Failure> {
    let mut hashes = BTreeSet::new();
    for (kind, pointer) in SPECS {
        let mut pages = api.objects.pages(kind, range(kind, &ObjectKey::new("", "")), None, None);
        while let Some(page) = pages.next(PAGE).await? {
            for (_, stored) in page {
                hashes.extend(stored.value()?.pointer(pointer).into_iter().flat_map(images).map(hash_named));
            }
        }
    }
    Ok(json_response(StatusCode::OK, &hashes.into_iter().collect()))
}

fn images(spec: &Value) -> impl Iterator<Item = &str> {
    let lists = ["initContainers", "containers", "ephemeralContainers"].into_iter();
    lists.filter_map(|list| spec[list].as_array()).flatten().filter_map(|container| container["image"].as_str())
}
