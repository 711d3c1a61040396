//! Brings back the cluster's own two Services when they are deleted, and points `default/kubernetes` at the living servers.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Error, Object, ObjectKey, Write,
    cache::{Change, Target, View},
};
use coracle_model::{
    kinds::{ENDPOINT_SLICE, ENDPOINTS, SERVICE},
    network::{DNS_SERVICE, SERVICE_NAME_LABEL, SYSTEM_NAMESPACE},
    own_services::{self, API_PORT_NAME, API_SERVICE},
    servers::Card,
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::{
    api::{
        core::v1::{self as core, EndpointAddress, EndpointSubset, Endpoints, Node, Service},
        discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{addresses_of, is_api, members::is_routable, send, slices::SKIP_MIRROR};
use crate::{
    Settings,
    driver::{Controller, Turn},
};

pub(super) struct OwnServices {
    range: (Ipv4Addr, u8),
    port: u16,
    servers: watch::Receiver<BTreeMap<String, Bytes>>,
    /// What the name server's Service last had. Running pods go on asking there.
    dns_address: Mutex<Option<String>>,
}

/// Where pods reach a server.
#[derive(Debug, PartialEq)]
pub(super) enum Reach {
    At(Ipv4Addr),
    /// It listens on no address that a pod could use.
    Nowhere,
    /// Its Node has not told yet.
    Unknown,
}

pub(super) fn reach(listening: IpAddr, node: Option<&Node>) -> Reach {
    match listening.to_canonical() {
        any if any.is_unspecified() => node.and_then(address_of).map_or(Reach::Unknown, Reach::At),
        IpAddr::V4(address) if is_routable(address) => Reach::At(address),
        _ => Reach::Nowhere,
    }
}

/// A machine without a network is still the gateway of its own pods.
fn address_of(node: &Node) -> Option<Ipv4Addr> {
    let internal = addresses_of(node, "InternalIP").next()?;
    if is_routable(internal) {
        return Some(internal);
    }
    let network: Ipv4Addr = node.spec.as_ref()?.pod_cidr.as_ref()?.split('/').next()?.parse().ok()?;
    Some((network.to_bits() | 1).into())
}

fn api() -> Target {
    Target::of::<Service>(ObjectKey::new(API_SERVICE.0, API_SERVICE.1))
}

#[async_trait]
impl Controller for OwnServices {
    fn name(&self) -> &'static str {
        "kubernetes-service-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let Some(object) = change.latest() else { return };
        if let Some(nodes) = change.of::<Node>().filter(|_| self.servers.borrow().contains_key(object.name())) {
            if nodes.old.as_deref().and_then(address_of) != nodes.new.as_deref().and_then(address_of) {
                enqueue(api());
            }
        } else if [&SERVICE, &ENDPOINTS, &ENDPOINT_SLICE].contains(&change.kind) && is_api(&object.key()) {
            enqueue(api());
        }
        // The deletion of any Service may have freed the address that a missing one waits for.
        let Some(services) = change.of::<Service>().filter(|it| it.new.is_none()) else { return };
        let dns = Target::of::<Service>(ObjectKey::new(SYSTEM_NAMESPACE, DNS_SERVICE));
        if object.key() == dns.key {
            *self.dns_address.lock() = services.old.and_then(|it| it.spec.as_ref()?.cluster_ip.clone());
        }
        [api(), dns].into_iter().filter(|it| view.object(&SERVICE, &it.key).is_none()).for_each(enqueue);
    }

    fn prompts(&self) -> BoxStream<'static, Target> {
        let next = |mut servers: watch::Receiver<_>| async { servers.changed().await.ok().map(|()| (api(), servers)) };
        stream::unfold(self.servers.clone(), next).boxed()
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let key = &target.key;
        let Some(service) = turn.context.cache.view().get::<Service>(key) else { return self.restore(key, turn).await };
        if !is_api(key) {
            return Ok(());
        }
        let cards = Card::read_all(&self.servers.borrow());
        let Some(first) = cards.values().next() else { return Ok(()) };
        let (mut servers, mut are_all_known) = (BTreeSet::new(), true);
        let (endpoints, slice) = {
            let view = turn.context.cache.view();
            for (node, card) in &cards {
                match reach(card.listen.ip(), view.get::<Node>(&ObjectKey::cluster(node)).as_deref()) {
                    Reach::At(address) => drop(servers.insert(address)),
                    Reach::Nowhere => {}
                    Reach::Unknown => are_all_known = false,
                }
            }
            (view.get::<Endpoints>(key), view.get::<EndpointSlice>(key))
        };
        // What is stored is a better guess than nothing.
        if servers.is_empty() && !are_all_known {
            return Ok(());
        }
        let writes = plan(&service, &servers, self.port, endpoints.as_deref(), slice.as_deref());
        send(&writes, turn).await?;
        if servers.is_empty() && !writes.is_empty() {
            let message = format!(
                "Pods cannot reach the API, which listens only on {}; let it listen on 0.0.0.0 or on an IPv4 address of \
                 the machine's network",
                first.listen
            );
            turn.context.recorder.warning(&*service, "Unreachable", message);
        }
        Ok(())
    }
}

impl OwnServices {
    pub(super) fn new(settings: &Settings) -> Self {
        let (port, servers) = (settings.api_port, settings.servers.clone());
        Self { range: settings.service_cidr, port, servers, dns_address: Mutex::default() }
    }

    async fn restore(&self, key: &ObjectKey, turn: &Turn<'_>) -> Result<(), Error> {
        let mut service = if is_api(key) { own_services::api(self.range) } else { own_services::dns(self.range) };
        if let Some(address) = self.dns_address.lock().as_deref().filter(|it| !is_api(key) && *it != "None") {
            service["spec"]["clusterIP"] = address.into();
        }
        match turn.write(&Write::create_value(&SERVICE, key.clone(), &service)).await {
            // Another Service has the address.
            Err(error) if error.code() == Some(422) => {
                service["spec"]["clusterIP"].take();
                turn.write(&Write::create_value(&SERVICE, key.clone(), &service)).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }
}

/// The writes that send the Service's traffic to `port` of these servers.
fn plan(
    service: &Service,
    servers: &BTreeSet<Ipv4Addr>,
    port: u16,
    stored_endpoints: Option<&Endpoints>,
    stored_slice: Option<&EndpointSlice>,
) -> Vec<Write> {
    let (name, port, protocol) = (Some(API_PORT_NAME.to_owned()), i32::from(port), Some("TCP".to_owned()));
    let metadata = |stored: Option<&ObjectMeta>, label: &str, value: &str| {
        let mut metadata = stored.cloned().unwrap_or_default();
        (metadata.namespace, metadata.name) = (Some(service.namespace().into()), Some(service.name().into()));
        metadata.labels.get_or_insert_default().insert(label.into(), value.into());
        metadata
    };
    let endpoint = |address: &Ipv4Addr| Endpoint {
        addresses: vec![address.to_string()],
        conditions: Some(EndpointConditions { ready: Some(true), ..EndpointConditions::default() }),
        ..Endpoint::default()
    };
    let slice = EndpointSlice {
        metadata: metadata(stored_slice.map(Object::meta), SERVICE_NAME_LABEL, service.name()),
        address_type: "IPv4".into(),
        endpoints: servers.iter().map(endpoint).collect(),
        ports: Some(vec![EndpointPort {
            name: name.clone(),
            port: Some(port),
            protocol: protocol.clone(),
            app_protocol: None,
        }]),
    };
    let addresses = servers.iter().map(|it| EndpointAddress { ip: it.to_string(), ..EndpointAddress::default() });
    let subset = EndpointSubset {
        addresses: Some(addresses.collect()),
        not_ready_addresses: None,
        ports: Some(vec![core::EndpointPort { name, port, protocol, app_protocol: None }]),
    };
    let endpoints = Endpoints {
        metadata: metadata(stored_endpoints.map(Object::meta), SKIP_MIRROR, "true"),
        subsets: (!servers.is_empty()).then(|| vec![subset]),
    };
    let mut aimed = service.clone();
    let ports = aimed.spec.iter_mut().flat_map(|spec| &mut spec.ports).flatten();
    ports
        .filter(|it| it.name.as_deref() == Some(API_PORT_NAME))
        .for_each(|it| it.target_port = Some(IntOrString::Int(port)));

    let writes = [
        match stored_slice {
            None => Some(Write::create(&slice)),
            Some(stored) if stored.address_type != slice.address_type => Some(Write::delete(stored)),
            Some(stored) => (*stored != slice).then(|| Write::update(&slice)),
        },
        match stored_endpoints {
            None => Some(Write::create(&endpoints)),
            Some(stored) => (*stored != endpoints).then(|| Write::update(&endpoints)),
        },
        (aimed != *service).then(|| Write::update(&aimed)),
    ];
    writes.into_iter().flatten().collect()
}
