//! Where a Service's traffic goes, and where it comes in.
//!
//! The controller here keeps the EndpointSlices and Endpoints of every Service but the API's own, which `own` keeps.
//! `balancer` gives out the nodes' addresses. A slice that names another manager, or none, is never touched.

mod balancer;
mod members;
mod own;
mod slices;
mod subsets;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey, Write,
    cache::{Change, Target, View},
};
use coracle_model::{
    kinds::{ENDPOINT_SLICE, ENDPOINTS, SERVICE},
    network::SERVICE_NAME_LABEL,
    own_services::API_SERVICE,
};
use k8s_openapi::api::{
    core::v1::{Endpoints, Node, Pod, Service},
    discovery::v1::EndpointSlice,
};
use parking_lot::Mutex;

use self::slices::Wanted;
use crate::driver::{Controller, Turn};

pub(crate) fn controllers(settings: &crate::Settings) -> Vec<Arc<dyn Controller>> {
    vec![
        Arc::new(EndpointController::default()),
        Arc::new(own::OwnServices::new(settings)),
        Arc::new(balancer::Balancer::new(settings.api_port)),
    ]
}

#[derive(Default)]
struct EndpointController {
    /// The UIDs of Endpoints whose Service was seen to go. Others may be hand-written for a Service that is yet to come.
    abandoned: Mutex<BTreeMap<ObjectKey, String>>,
}

#[async_trait]
impl Controller for EndpointController {
    fn name(&self) -> &'static str {
        "endpoint-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let mut wake = |key: ObjectKey| {
            if !is_api(&key) {
                enqueue(Target::of::<Service>(key));
            }
        };
        if let Some(pods) = change.of::<Pod>() {
            if pods.old.as_ref().zip(pods.new.as_ref()).is_none_or(|(old, new)| members::differs(old, new)) {
                pods.sides().for_each(|pod| services_of(pod, view, &mut wake));
            }
        } else if let Some(nodes) = change.of::<Node>() {
            if let Some(node) = change.latest()
                && nodes.old.as_deref().map(members::zone) != nodes.new.as_deref().map(members::zone)
            {
                view.pods_on(node.name()).for_each(|pod| services_of(&pod, view, &mut wake));
            }
        } else if *change.kind == ENDPOINT_SLICE {
            change.sides().filter(|slice| is_ours(*slice)).filter_map(service_of).for_each(wake);
        } else if let Some(key) =
            change.latest().filter(|_| [&SERVICE, &ENDPOINTS].contains(&change.kind)).map(Object::key)
        {
            if *change.kind == SERVICE
                && change.new.is_none()
                && let Some(endpoints) = view.object(&ENDPOINTS, &key)
            {
                self.abandoned.lock().insert(key.clone(), endpoints.uid().into());
            }
            wake(key);
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let (slices, endpoints) = self.decide(&target.key, &turn.context.cache.view());
        let outcome = send(&slices, turn).await;
        let outcome = outcome.and(send(endpoints.as_slice(), turn).await);
        if let Err(error) = &outcome
            && !error.is_stale()
            && let Some(service) = turn.context.cache.view().get::<Service>(&target.key)
        {
            let message = format!("Traffic may go to the wrong pods, since the endpoints cannot be stored: {error}");
            turn.context.recorder.warning(&*service, "FailedToUpdateEndpointSlices", message);
        }
        outcome
    }
}

impl EndpointController {
    /// The writes to the slices, and that to the Endpoints.
    fn decide(&self, key: &ObjectKey, view: &View) -> (Vec<Write>, Option<Write>) {
        let (service, stored) = (view.get::<Service>(key), view.get::<Endpoints>(key));
        let is_abandoned = {
            let mut abandoned = self.abandoned.lock();
            let applies =
                service.is_none() && abandoned.get(key).is_some_and(|uid| stored.iter().any(|it| it.uid() == uid));
            if !applies {
                abandoned.remove(key);
            }
            applies
        };
        let Some(service) = service else {
            // The slices have owners, so they are the garbage collector's.
            let doomed = stored.filter(|it| !it.is_deleting() && (is_abandoned || subsets::is_managed(it)));
            return (Vec::new(), doomed.map(|it| Write::delete(&*it)));
        };
        let (wanted, endpoints) = if let Some(spec) = members::selecting(&service) {
            let pods: Vec<_> =
                view.in_namespace::<Pod>(&key.namespace).filter(|it| members::selects(spec, it)).collect();
            let members: Vec<_> = pods.iter().filter_map(|pod| members::member(&service, spec, pod)).collect();
            let wanted = Wanted::selected(&service, spec, &members, &|name| view.get(&ObjectKey::cluster(name)));
            (Some(wanted), subsets::plan(&service, spec, &members, stored.as_deref()))
        } else {
            (stored.filter(|_| !members::has_selector(&service)).and_then(|it| Wanted::mirrored(&it)), None)
        };
        let existing: Vec<_> = slices_of(key, view).filter(|slice| is_ours(&**slice)).collect();
        let taken = |name: &str| view.object(&ENDPOINT_SLICE, &ObjectKey::new(&key.namespace, name)).is_some();
        (slices::plan(wanted, &existing, &taken), endpoints)
    }
}

async fn send(writes: &[Write], turn: &Turn<'_>) -> Result<(), Error> {
    for write in writes {
        turn.write_unless_namespace_terminates(write).await?;
    }
    Ok(())
}

fn services_of(pod: &Pod, view: &View, found: &mut dyn FnMut(ObjectKey)) {
    if members::address(pod).is_some() {
        let selects = |service: &Service| members::selecting(service).is_some_and(|spec| members::selects(spec, pod));
        view.in_namespace::<Service>(pod.namespace()).filter(|it| selects(it)).for_each(|it| found(it.key()));
    }
}

fn service_of(slice: &dyn Object) -> Option<ObjectKey> {
    Some(ObjectKey::new(slice.namespace(), slice.label(SERVICE_NAME_LABEL)?))
}

fn slices_of(service: &ObjectKey, view: &View) -> impl Iterator<Item = Arc<EndpointSlice>> {
    view.in_namespace::<EndpointSlice>(&service.namespace)
        .filter(|it| it.label(SERVICE_NAME_LABEL) == Some(&service.name))
}

fn is_ours(slice: &dyn Object) -> bool {
    matches!(slice.label(slices::MANAGED_BY), Some(slices::SELECTED | slices::MIRRORED))
}

fn is_api(key: &ObjectKey) -> bool {
    (&*key.namespace, &*key.name) == API_SERVICE
}

/// The node's IPv4 addresses of one type, such as `InternalIP`.
fn addresses_of(node: &Node, type_: &str) -> impl Iterator<Item = Ipv4Addr> {
    let all = node.status.iter().flat_map(|status| &status.addresses).flatten();
    all.filter(move |it| it.type_ == type_).filter_map(|it| it.address.parse().ok())
}
