//! Services of type LoadBalancer, on the nodes' own addresses. The nodes forward whatever a Service's status lists.
//!
//! All such Services share those addresses, so they are planned together, under one key, and each port goes to one.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey, Write,
    cache::{Change, Target, View},
};
use coracle_model::kinds::ENDPOINT_SLICE;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, LoadBalancerStatus, Node, Service, ServicePort, ServiceSpec};
use parking_lot::Mutex;

use super::{addresses_of, members::is_routable, service_of, slices_of};
use crate::driver::{Controller, Turn};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Where nodes receive the VXLAN packets of the pod network.
const TUNNEL_PORT: i32 = 8472;

pub(super) struct Balancer {
    api_port: u16,
    /// What each pending Service has been told, by UID, so that it is told once.
    told: Mutex<BTreeMap<String, String>>,
}

/// A Service's addresses, or why it can have none.
type Verdict = Result<BTreeSet<Ipv4Addr>, String>;

#[async_trait]
impl Controller for Balancer {
    fn name(&self) -> &'static str {
        "service-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let matters = if let Some(services) = change.of::<Service>() {
            services.sides().any(|it| balanced(it).is_some() || ports(it).any(|port| port.node_port.is_some()))
        } else if let Some(nodes) = change.of::<Node>() {
            nodes.old.as_deref().and_then(entrance) != nodes.new.as_deref().and_then(entrance)
        } else if *change.kind == ENDPOINT_SLICE {
            let mut services = change.sides().filter_map(|slice| view.get::<Service>(&service_of(slice)?));
            services.any(|service| balanced(&service).is_some_and(is_local))
        } else {
            false
        };
        if matters {
            enqueue(Target::of::<Service>(ObjectKey::cluster("load balancers")));
        }
    }

    async fn sync(&self, _: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let mut verdicts = self.decide(&turn.context.cache.view());
        let told = std::mem::take(&mut *self.told.lock());
        for (service, why) in verdicts.iter().filter_map(|(service, verdict)| Some((service, verdict.as_ref().err()?)))
        {
            if told.get(service.uid()) != Some(why) {
                turn.context.recorder.warning(&**service, "SyncLoadBalancerFailed", why);
            }
            self.told.lock().insert(service.uid().into(), why.clone());
        }
        // A port is taken away before it is given.
        verdicts.sort_by_key(|(_, verdict)| verdict.is_ok());
        for (service, verdict) in verdicts {
            let entry = |address: Ipv4Addr| LoadBalancerIngress {
                ip: Some(address.to_string()),
                ip_mode: Some("VIP".into()),
                ..LoadBalancerIngress::default()
            };
            let wanted: Vec<_> = verdict.into_iter().flatten().map(entry).collect();
            if wanted != ingress(&service) {
                let mut service = (*service).clone();
                service.status.get_or_insert_default().load_balancer =
                    Some(LoadBalancerStatus { ingress: Some(wanted) });
                turn.write_if_present(&Write::update_status(&service)).await?;
            }
        }
        Ok(())
    }
}

impl Balancer {
    pub(super) fn new(api_port: u16) -> Self {
        Self { api_port, told: Mutex::default() }
    }

    fn decide(&self, view: &View) -> Vec<(Arc<Service>, Verdict)> {
        let nodes: Vec<_> = view.all::<Node>().collect();
        let hosts = |service: &Service| {
            let mut names = BTreeSet::new();
            for slice in slices_of(&service.key(), view) {
                let ready = slice.endpoints.iter().filter(|it| it.conditions.iter().all(|it| it.ready != Some(false)));
                names.extend(ready.filter_map(|it| it.node_name.clone()));
            }
            names
        };
        plan(view.all().collect(), &nodes, &hosts, self.api_port)
    }
}

/// `hosts` names the nodes with ready endpoints of a Service. One that cannot have all its ports holds none.
fn plan(
    mut services: Vec<Arc<Service>>,
    nodes: &[Arc<Node>],
    hosts: &dyn Fn(&Service) -> BTreeSet<String>,
    api_port: u16,
) -> Vec<(Arc<Service>, Verdict)> {
    let holder = |service: &Service| format!("the Service {}", service.key());
    let mut holders = BTreeMap::new();
    for service in &services {
        let held = ports(service).filter_map(|port| Some((protocol(port), port.node_port?)));
        holders.extend(held.map(|port| (port, holder(service))));
    }
    holders.insert(("TCP".into(), api_port.into()), "the API server".into());
    holders.insert(("UDP".into(), TUNNEL_PORT), "the tunnel between the nodes".into());

    services.retain(|service| balanced(service).is_some());
    // Dates are whole seconds. Within one, a Service that has its ports keeps them.
    services.sort_by_key(|service| (service.created_at(), ingress(service).is_empty()));
    let mut judge = |service: &Service| {
        let (own, wanted) = (holder(service), || ports(service).map(|port| (protocol(port), port.port)));
        if let Some(((protocol, number), holder)) =
            wanted().filter_map(|port| holders.get_key_value(&port)).find(|(_, holder)| **holder != own)
        {
            return Err(format!(
                "Port {number}/{protocol} of the nodes is taken by {holder}; this Service gets its addresses when that \
                 port is free or it asks for another"
            ));
        }
        holders.extend(wanted().map(|port| (port, own.clone())));
        let hosts = balanced(service).is_some_and(is_local).then(|| hosts(service));
        let serving = nodes.iter().filter(|node| hosts.as_ref().is_none_or(|hosts| hosts.contains(node.name())));
        Ok(serving.filter_map(|node| entrance(node)).collect())
    };
    services.into_iter().map(|service| (service.clone(), judge(&service))).collect()
}

/// The address at which a node takes traffic from outside, if it does.
fn entrance(node: &Node) -> Option<Ipv4Addr> {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
    let mut addresses = addresses_of(node, "ExternalIP").chain(addresses_of(node, "InternalIP"));
    addresses.find(|it| is_routable(*it)).filter(|_| is_ready && node.label(EXCLUDED).is_none())
}

/// The spec of a LoadBalancer that names no class, and so is ours. The server clears the status of a Service that
/// changes its type.
fn balanced(service: &Service) -> Option<&ServiceSpec> {
    service
        .spec
        .as_ref()
        .filter(|spec| spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.is_none())
}

fn is_local(spec: &ServiceSpec) -> bool {
    spec.external_traffic_policy.as_deref() == Some("Local")
}

fn ingress(service: &Service) -> &[LoadBalancerIngress] {
    service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref()).unwrap_or_default()
}

fn ports(service: &Service) -> impl Iterator<Item = &ServicePort> {
    service.spec.iter().flat_map(|spec| &spec.ports).flatten()
}

fn protocol(port: &ServicePort) -> String {
    port.protocol.clone().unwrap_or_default()
}
