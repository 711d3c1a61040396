//! What a Service's EndpointSlices should list, and how to get there in few writes. Every node hears of each write.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::{Object, Typed, Write};
use coracle_model::{network::SERVICE_NAME_LABEL, pod::PodExt};
use k8s_openapi::{
    api::{
        core::v1::{Endpoints, Node, Service, ServiceSpec},
        discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::members::{self, Member, Port};
use crate::workload::template::{Taken, free_name};

pub(super) const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub(super) const SELECTED: &str = "endpointslice-controller.k8s.io";
pub(super) const MIRRORED: &str = "endpointslicemirroring-controller.k8s.io";
pub(super) const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
const SLICE_SIZE: usize = 100;
const MAX_MIRRORED_PER_SUBSET: usize = 1000;

/// The slices that a Service should have, before they are cut to size.
pub(super) struct Wanted {
    /// All but the name. Without annotations, a slice keeps those that it has.
    metadata: ObjectMeta,
    may_create: bool,
    /// An empty slice tells that the Service has been looked at.
    needs_placeholder: bool,
    groups: BTreeMap<Shape, BTreeMap<Identity, Endpoint>>,
}

/// What the endpoints of one slice have in common.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    is_ipv6: bool,
    /// Sorted.
    ports: Vec<Port>,
}

/// The address and the pod, since pods on the host's network share an address.
type Identity = (Vec<String>, Option<String>);

fn identity(endpoint: &Endpoint) -> Identity {
    (endpoint.addresses.clone(), endpoint.target_ref.as_ref().and_then(|target| target.name.clone()))
}

impl Wanted {
    pub(super) fn selected(
        service: &Service,
        spec: &ServiceSpec,
        members: &[Member],
        node: &dyn Fn(&str) -> Option<Arc<Node>>,
    ) -> Self {
        let mut wanted = Self::new(service, members::labels(service, spec), SELECTED);
        wanted.needs_placeholder = true;
        for member in members {
            let (pod, publishes_all) = (member.pod, members::publishes_all(spec));
            let node = pod.node_name().and_then(node);
            // The pods of a deleted node go on claiming to be ready until they are collected.
            if node.is_none() && !publishes_all {
                continue;
            }
            let endpoint = Endpoint {
                addresses: vec![member.address.into()],
                conditions: Some(EndpointConditions {
                    ready: Some(publishes_all || (pod.is_ready() && !pod.is_terminating())),
                    serving: Some(pod.is_ready()),
                    terminating: Some(pod.is_terminating()),
                }),
                hostname: member.hostname.map(Into::into),
                node_name: pod.node_name().map(Into::into),
                target_ref: Some(member.reference()),
                zone: node.as_deref().and_then(members::zone).map(Into::into),
                ..Endpoint::default()
            };
            wanted.add(member.ports.clone(), endpoint);
        }
        wanted
    }

    /// A copy of hand-written Endpoints, unless they opt out or are only a lock.
    pub(super) fn mirrored(source: &Endpoints) -> Option<Self> {
        if source.label(SKIP_MIRROR) == Some("true")
            || source.annotation("control-plane.alpha.kubernetes.io/leader").is_some()
        {
            return None;
        }
        let mut wanted = Self::new(source, source.labels().cloned().unwrap_or_default(), MIRRORED);
        let annotations = wanted.metadata.annotations.insert(source.metadata.annotations.clone().unwrap_or_default());
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        annotations.remove("endpoints.kubernetes.io/last-change-trigger-time");
        for subset in source.subsets.iter().flatten() {
            let ports = subset.ports.iter().flatten().map(|port| Port {
                name: port.name.clone().unwrap_or_default(),
                number: port.port,
                protocol: port.protocol.clone(),
                app_protocol: port.app_protocol.clone(),
            });
            let ready = subset.addresses.iter().flatten().map(|address| (address, true));
            let others = subset.not_ready_addresses.iter().flatten().map(|address| (address, false));
            for (address, is_ready) in ready.chain(others).take(MAX_MIRRORED_PER_SUBSET) {
                // Slices take an address only in its canonical form.
                let parsed = coracle_model::kinds::parse_ipv4(&address.ip).map(std::net::IpAddr::V4);
                let Some(ip) = parsed.or_else(|| address.ip.parse().ok()) else { continue };
                let endpoint = Endpoint {
                    addresses: vec![ip.to_canonical().to_string()],
                    conditions: Some(EndpointConditions { ready: Some(is_ready), ..EndpointConditions::default() }),
                    hostname: address.hostname.clone(),
                    node_name: address.node_name.clone(),
                    target_ref: address.target_ref.clone(),
                    ..Endpoint::default()
                };
                wanted.add(ports.clone().collect(), endpoint);
            }
        }
        Some(wanted)
    }

    fn new<K: Typed>(owner: &K, mut labels: BTreeMap<String, String>, manager: &str) -> Self {
        labels.insert(SERVICE_NAME_LABEL.into(), owner.name().into());
        labels.insert(MANAGED_BY.into(), manager.into());
        let metadata = ObjectMeta {
            namespace: Some(owner.namespace().into()),
            generate_name: Some(format!("{}-", owner.name())),
            labels: Some(labels),
            owner_references: Some(vec![owner.as_controller()]),
            ..ObjectMeta::default()
        };
        Self { metadata, may_create: !owner.is_deleting(), needs_placeholder: false, groups: BTreeMap::new() }
    }

    fn add(&mut self, mut ports: Vec<Port>, endpoint: Endpoint) {
        ports.sort();
        let shape = Shape { is_ipv6: endpoint.addresses.iter().any(|it| it.contains(':')), ports };
        self.groups.entry(shape).or_default().entry(identity(&endpoint)).or_insert(endpoint);
    }
}

impl Shape {
    fn of(slice: &EndpointSlice) -> Self {
        let ports = slice.ports.iter().flatten().map(|port| Port {
            name: port.name.clone().unwrap_or_default(),
            number: port.port.unwrap_or_default(),
            protocol: port.protocol.clone(),
            app_protocol: port.app_protocol.clone(),
        });
        Self { is_ipv6: slice.address_type == "IPv6", ports: ports.collect() }
    }

    fn address_type(&self) -> &'static str {
        if self.is_ipv6 { "IPv6" } else { "IPv4" }
    }
}

/// A slice as it will be. One that is not stored yet takes the place of a spare one, if there is any.
struct Draft<'a> {
    stored: Option<&'a EndpointSlice>,
    shape: Shape,
    endpoints: Vec<Endpoint>,
}

impl Draft<'_> {
    fn is_changed(&self, metadata: &ObjectMeta) -> bool {
        self.stored.is_none_or(|stored| {
            let annotations = stored.metadata.annotations.iter().flatten();
            stored.endpoints != self.endpoints
                || Shape::of(stored) != self.shape
                || stored.metadata.labels != metadata.labels
                || metadata.annotations.as_ref().is_some_and(|wanted| !annotations.eq(wanted))
        })
    }

    fn write(self, metadata: &ObjectMeta, new_name: &mut dyn FnMut() -> String) -> Write {
        let address_type = self.shape.address_type().into();
        let ports = self.shape.ports.into_iter().map(|Port { name, number, protocol, app_protocol }| EndpointPort {
            name: Some(name),
            port: Some(number),
            protocol,
            app_protocol,
        });
        let ports = Some(ports.collect()).filter(|_| !self.endpoints.is_empty());
        let mut slice = EndpointSlice { metadata: metadata.clone(), address_type, ports, endpoints: self.endpoints };
        let Some(stored) = self.stored else {
            slice.metadata.name = Some(new_name());
            return Write::create(&slice);
        };
        let annotations = slice.metadata.annotations.or_else(|| stored.metadata.annotations.clone());
        slice.metadata = ObjectMeta { labels: slice.metadata.labels, annotations, ..stored.metadata.clone() };
        Write::update(&slice)
    }
}

/// `existing` are the slices of this Service that bear one of our two managers' names. Deletions come last, so that an
/// endpoint that moves between slices is not missing meanwhile.
pub(super) fn plan(wanted: Option<Wanted>, existing: &[Arc<EndpointSlice>], taken: Taken) -> Vec<Write> {
    let existing = existing.iter().map(|slice| &**slice).filter(|slice| !slice.is_deleting());
    let Some(Wanted { metadata, may_create, needs_placeholder, mut groups }) = wanted else {
        return existing.map(Write::delete).collect();
    };
    let owner = metadata.owner_references.iter().flatten().next().map_or("", |owner| &owner.uid);
    let (own, mut strays): (Vec<_>, Vec<_>) =
        existing.partition(|slice| slice.controller().is_some_and(|it| it.uid == owner));
    if !may_create {
        // The owner is being deleted, and these may be the orphans that were asked for.
        strays.clear();
    }

    let (mut drafts, mut spare) = (Vec::new(), Vec::new());
    for slice in own {
        let shape = Shape::of(slice);
        let mut group = groups.get_mut(&shape);
        let endpoints: Vec<_> = slice.endpoints.iter().filter_map(|it| group.as_mut()?.remove(&identity(it))).collect();
        if endpoints.is_empty() {
            spare.push(slice)
        } else {
            drafts.push(Draft { stored: Some(slice), shape, endpoints })
        }
    }
    for (shape, rest) in groups {
        place(&mut drafts, &shape, rest.into_values(), &metadata);
    }
    if drafts.is_empty() && needs_placeholder {
        drafts.push(Draft { stored: None, shape: Shape::default(), endpoints: Vec::new() });
    }

    let (mut writes, mut named) = (Vec::new(), Vec::new());
    let mut new_name = || {
        let is_taken = |name: &str| taken(name) || named.iter().any(|it| it == name);
        let name = free_name(metadata.generate_name.as_deref().unwrap_or_default(), owner, &is_taken);
        named.push(name.clone());
        name
    };
    for mut draft in drafts {
        draft.stored = draft.stored.or_else(|| {
            let index = spare.iter().position(|slice| slice.address_type == draft.shape.address_type())?;
            Some(spare.remove(index))
        });
        if draft.is_changed(&metadata) && (may_create || draft.stored.is_some()) {
            writes.push(draft.write(&metadata, &mut new_name));
        }
    }
    writes.extend(spare.into_iter().chain(strays).map(Write::delete));
    writes
}

/// New endpoints go into slices that are written anyway. What is left costs one write for each hundred.
fn place(
    drafts: &mut Vec<Draft>,
    shape: &Shape,
    mut rest: impl ExactSizeIterator<Item = Endpoint>,
    metadata: &ObjectMeta,
) {
    for draft in drafts.iter_mut().filter(|draft| draft.shape == *shape && draft.is_changed(metadata)) {
        let room = SLICE_SIZE.saturating_sub(draft.endpoints.len());
        draft.endpoints.extend(rest.by_ref().take(room));
    }
    while rest.len() > 0 {
        let fitting =
            drafts.iter_mut().filter(|it| it.shape == *shape && it.endpoints.len() + rest.len() <= SLICE_SIZE);
        if let Some(fullest) = fitting.max_by_key(|draft| draft.endpoints.len()) {
            return fullest.endpoints.extend(rest);
        }
        drafts.push(Draft { stored: None, shape: shape.clone(), endpoints: rest.by_ref().take(SLICE_SIZE).collect() });
    }
}
