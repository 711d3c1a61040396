//! The older list of a Service's pods: one Endpoints object, which some clients still read.

use std::collections::BTreeMap;

use coracle_client::{Object, Write};
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Service, ServiceSpec};

use super::members::{self, Member, Port};

const MANAGED_BY: (&str, &str) = ("endpoints.kubernetes.io/managed-by", "endpoint-controller");
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const CAPACITY: usize = 1000;

pub(super) fn is_managed(endpoints: &Endpoints) -> bool {
    endpoints.label(MANAGED_BY.0) == Some(MANAGED_BY.1)
}

pub(super) fn plan(
    service: &Service,
    spec: &ServiceSpec,
    members: &[Member],
    stored: Option<&Endpoints>,
) -> Option<Write> {
    let mut subsets = subsets(spec, members);
    let is_truncated = truncate(&mut subsets);
    let mut wanted = stored.cloned().unwrap_or_default();
    wanted.subsets = unless_empty(subsets);
    let metadata = &mut wanted.metadata;
    (metadata.namespace, metadata.name) = (Some(service.namespace().into()), Some(service.name().into()));
    metadata.labels.insert(members::labels(service, spec)).insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    if is_truncated {
        metadata.annotations.get_or_insert_default().insert(OVER_CAPACITY.into(), "truncated".into());
    } else if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(OVER_CAPACITY);
    }
    match stored {
        None => Some(Write::create(&wanted)),
        Some(stored) => (*stored != wanted).then(|| Write::update(&wanted)),
    }
}

/// Ports that the very same pods serve share a subset.
fn subsets(spec: &ServiceSpec, members: &[Member]) -> Vec<EndpointSubset> {
    let publishes_all = members::publishes_all(spec);
    let mut members: Vec<_> = members.iter().filter(|it| publishes_all || !it.pod.is_terminating()).collect();
    members.sort_by_key(|member| member.address);
    let mut by_port = BTreeMap::<Option<&Port>, Vec<usize>>::new();
    for (index, member) in members.iter().enumerate() {
        let portless = spec.ports.as_ref().is_none_or(Vec::is_empty).then_some(None);
        member.ports.iter().map(Some).chain(portless).for_each(|port| by_port.entry(port).or_default().push(index));
    }
    let mut by_members = BTreeMap::<Vec<usize>, Vec<EndpointPort>>::new();
    for (port, indexes) in by_port {
        by_members.entry(indexes).or_default().extend(port.cloned().map(|port| EndpointPort {
            name: Some(port.name).filter(|name| !name.is_empty()),
            port: port.number,
            protocol: port.protocol,
            app_protocol: port.app_protocol,
        }));
    }
    let subset = |(indexes, ports): (Vec<usize>, _)| {
        let list = |is_ready| {
            let all = indexes.iter().map(|&index| members[index]);
            unless_empty(all.filter(|it| (publishes_all || it.pod.is_ready()) == is_ready).map(address).collect())
        };
        EndpointSubset { addresses: list(true), not_ready_addresses: list(false), ports: unless_empty(ports) }
    };
    by_members.into_iter().map(subset).collect()
}

fn address(member: &Member) -> EndpointAddress {
    EndpointAddress {
        ip: member.address.into(),
        hostname: member.hostname.map(Into::into),
        node_name: member.pod.node_name().map(Into::into),
        target_ref: Some(member.reference()),
    }
}

/// Keeps ready addresses before others, and from each subset its share. Tells whether any were dropped.
fn truncate(subsets: &mut Vec<EndpointSubset>) -> bool {
    let (mut room, mut is_truncated) = (CAPACITY, false);
    let (ready, others) = subsets.iter_mut().map(|it| (&mut it.addresses, &mut it.not_ready_addresses)).unzip();
    for lists in <[Vec<_>; 2]>::from((ready, others)) {
        let mut left: usize = lists.iter().flat_map(|list| list.as_ref()).map(Vec::len).sum();
        is_truncated |= left > room;
        for list in lists {
            let Some(mut addresses) = list.take() else { continue };
            let share = (addresses.len() * room).div_ceil(left);
            left -= addresses.len();
            addresses.truncate(share);
            room -= addresses.len();
            *list = unless_empty(addresses);
        }
    }
    subsets.retain(|subset| subset.addresses.is_some() || subset.not_ready_addresses.is_some());
    is_truncated
}

/// The server leaves out an empty list, and planned and stored objects must compare equal.
fn unless_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}
