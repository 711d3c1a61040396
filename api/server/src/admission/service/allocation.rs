//! Hands out cluster IPs and node ports.
//!
//! Nothing is recorded but the Services themselves: a write that needs a new number reads those in use from the store.
//! So a refusal, a deletion or a crash has nothing to give back. The caller holds `admission::turn` until its write.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use coracle_client::ObjectKey;
use coracle_model::{
    FieldError, Kind,
    kinds::{SERVICE, ServiceNeeds, parse_ipv4},
};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{pool::Pool, refuse};
use crate::{
    Api, Failure,
    objects::{Pages, range},
    verbs::{items, text},
};

const HEALTH_CHECK: &str = "healthCheckNodePort";

impl Api {
    /// Gives an admitted Service the address and node ports that it lacks, and checks those that it asks for. Other
    /// kinds need nothing. As in Kubernetes, a dry run overlooks a taken address and a node port outside the range.
    pub(crate) async fn allocate(
        &self,
        kind: &Kind,
        new: &mut Value,
        old: Option<&Value>,
        dry_run: bool,
    ) -> Result<(), Failure> {
        if *kind != SERVICE {
            return Ok(());
        }
        let (spec, old) = (&new["spec"], old.map(|old| &old["spec"]));
        let (needs, needed) = (ServiceNeeds::of(spec), old.map(ServiceNeeds::of));
        let held: BTreeSet<_> =
            old.filter(|old| ServiceNeeds::of(old).node_ports).into_iter().flat_map(node_ports).collect();
        let is_lacking =
            |port: &Value| number(&port["nodePort"]).map_or(needs.automatic_node_ports, |it| !held.contains(&it));

        let address = needs.cluster_ip && !needed.is_some_and(|it| it.cluster_ip) && spec["clusterIP"] != "None";
        let ports = needs.node_ports && items(&spec["ports"]).iter().any(is_lacking);
        let health_check = needs.health_check_port && !needed.is_some_and(|it| it.health_check_port);
        if old.is_some() && needs.node_ports {
            require_distinct_node_ports(spec)?;
        }
        if !(address || ports || health_check) {
            return Ok(());
        }
        let mut allocator = Allocator::read(self, spec, dry_run).await?;
        if address {
            allocator.cluster_ip(new)?;
        }
        if ports {
            allocator.node_ports(new, old.map(|_| held))?;
        }
        if health_check {
            allocator.health_check_port(&mut new["spec"][HEALTH_CHECK])?;
        }
        Ok(())
    }

    /// The address that is kept for the Service `default/kubernetes`.
    pub(crate) fn own_cluster_ip(&self) -> Ipv4Addr {
        self.addresses().range().start.into()
    }

    /// Whether a Service could be given this address.
    pub(crate) fn is_cluster_ip(&self, address: Ipv4Addr) -> bool {
        self.addresses().range().contains(&address.to_bits())
    }

    fn addresses(&self) -> Pool {
        let (network, prefix_length) = self.settings.service_cidr;
        Pool::addresses(network.to_bits(), prefix_length)
    }
}

struct Allocator<'a> {
    api: &'a Api,
    dry_run: bool,
    addresses: Pool,
    ports: Pool,
    /// Free node ports that this Service asks for, marked as taken so that chance gives them to none of its others.
    set_aside: BTreeSet<u32>,
}

impl<'a> Allocator<'a> {
    async fn read(api: &'a Api, wanted: &Value, dry_run: bool) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Service {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            #[serde(rename = "clusterIP")]
            cluster_ip: Option<String>,
            #[serde(rename = "healthCheckNodePort")]
            health_check: Option<i32>,
            #[serde(default)]
            ports: Vec<Port>,
            #[serde(rename = "type")]
            ty: String,
        }
        #[derive(Deserialize)]
        struct Port {
            #[serde(rename = "nodePort")]
            node_port: Option<i32>,
        }

        let (mut addresses, mut ports) = (api.addresses(), Pool::node_ports());
        let mut pages = api.objects.pages(&SERVICE, range(&SERVICE, &ObjectKey::cluster("")), None, None);
        while let Some(page) = pages.next(Pages::SIZE).await? {
            for (name, stored) in page {
                let Service { spec } = serde_json::from_slice(&stored.bytes).map_err(|_| {
                    internal(format!("the stored Service {name} is damaged; restore the database from a copy"))
                })?;
                addresses.taken.extend(spec.cluster_ip.as_deref().and_then(parse_ipv4).map(u32::from));
                // An ExternalName may name node ports, but holds none.
                if spec.ty != "ExternalName" {
                    let numbers = spec.ports.iter().filter_map(|port| port.node_port).chain(spec.health_check);
                    ports.taken.extend(numbers.map(i32::cast_unsigned));
                }
            }
        }
        let wishes = node_ports(wanted).chain(number(&wanted[HEALTH_CHECK]));
        let set_aside = wishes.filter(|number| ports.taken.insert(*number)).collect();
        Ok(Self { api, dry_run, addresses, ports, set_aside })
    }

    fn cluster_ip(&mut self, service: &mut Value) -> Result<(), Failure> {
        let asked = text(&service["spec"]["clusterIP"]);
        let Some(address) = parse_ipv4(asked) else {
            self.addresses.taken.insert(self.api.own_cluster_ip().to_bits());
            let full = || internal("failed to allocate a serviceIP: range is full".to_owned());
            let address = Ipv4Addr::from(self.addresses.take_any(&self.api.random).ok_or_else(full)?).to_string();
            service["spec"]["clusterIPs"] = json!([address]);
            service["spec"]["clusterIP"] = address.into();
            return Ok(());
        };
        let is_api = service["metadata"]["namespace"] == "default" && service["metadata"]["name"] == "kubernetes";
        let is_taken =
            self.addresses.taken.contains(&address.to_bits()) || (address == self.api.own_cluster_ip() && !is_api);
        let (network, bits) = self.api.settings.service_cidr;
        let why = match (self.addresses.range().contains(&address.to_bits()), self.dry_run) {
            (false, false) => "the provided network does not match the current range",
            (false, true) => &format!(
                "the provided IP ({address}) is not in the valid range. The range of valid IPs is {network}/{bits}"
            ),
            (true, false) if is_taken => "provided IP is already allocated",
            (true, _) => return Ok(()),
        };
        let why = format!("failed to allocate IP {asked}: {why}");
        refuse(service, &[FieldError::invalid("spec.clusterIPs", &service["spec"]["clusterIPs"], why)])
    }

    /// `held` is what the Service had before an update. On a create, ports of one number (TCP and UDP, say) share a
    /// node port, unless they ask for different ones.
    fn node_ports(&mut self, service: &mut Value, held: Option<BTreeSet<u32>>) -> Result<(), Failure> {
        let (is_update, mut held) = (held.is_some(), held.unwrap_or_default());
        let is_automatic = ServiceNeeds::of(&service["spec"]).automatic_node_ports;
        let wishes: Vec<_> =
            items(&service["spec"]["ports"]).iter().map(|it| (it["port"].as_i64(), number(&it["nodePort"]))).collect();
        let mut shared: BTreeMap<_, _> = wishes.iter().rev().filter_map(|&(port, wish)| Some((port, wish?))).collect();
        let mut seen = BTreeSet::new();
        for (index, &(port, wish)) in wishes.iter().enumerate() {
            if wish.is_none() && !is_automatic {
                continue;
            }
            let sibling = shared.get(&port).copied().filter(|_| !is_update);
            let is_first = seen.insert(port);
            let node_port = match wish.or(sibling) {
                None => {
                    self.any_port().ok_or_else(|| internal("failed to allocate a nodePort: range is full".into()))?
                }
                Some(number) if (is_update && !held.insert(number)) || (!is_first && sibling == Some(number)) => number,
                Some(number) => {
                    if let Err(why) = self.take_port(number) {
                        let path = format!("spec.ports[{index}].nodePort");
                        return refuse(service, &[FieldError::invalid(path, &number.cast_signed().into(), why)]);
                    }
                    number
                }
            };
            shared.entry(port).or_insert(node_port);
            service["spec"]["ports"][index]["nodePort"] = node_port.cast_signed().into();
        }
        Ok(())
    }

    fn health_check_port(&mut self, field: &mut Value) -> Result<(), Failure> {
        if let Some(number) = number(field) {
            let failed = |why| internal(format!("failed to allocate requested HealthCheck NodePort {field}: {why}"));
            return self.take_port(number).map_err(failed);
        }
        let full = || internal("failed to allocate a HealthCheck NodePort 0: range is full".to_owned());
        *field = self.any_port().ok_or_else(full)?.into();
        Ok(())
    }

    fn any_port(&mut self) -> Option<u32> {
        self.ports.take_any(&self.api.random)
    }

    fn take_port(&mut self, number: u32) -> Result<(), String> {
        let (first, last) = (self.ports.range().start, self.ports.range().end - 1);
        if !self.dry_run && !(first..=last).contains(&number) {
            return Err(format!("provided port is not in the valid range. The range of valid ports is {first}-{last}"));
        }
        let is_free = self.set_aside.remove(&number) || self.ports.taken.insert(number);
        if is_free { Ok(()) } else { Err("provided port is already allocated".to_owned()) }
    }
}

/// Validation would refuse these too, but Kubernetes answers an update this way first.
fn require_distinct_node_ports(spec: &Value) -> Result<(), Failure> {
    let mut seen = BTreeSet::new();
    let mut pairs =
        items(&spec["ports"]).iter().filter_map(|it| Some((text(&it["protocol"]), it["nodePort"].as_i64()?)));
    let Some((protocol, number)) = pairs.find(|pair| !seen.insert(*pair)) else { return Ok(()) };
    let message = format!("duplicate nodePort: {{{protocol:.64} {number}}}");
    Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message).without_reason())
}

/// A port field, which is an `i32`. A negative one becomes a number that is in no range.
fn number(field: &Value) -> Option<u32> {
    field.as_i64().map(|number| number as u32)
}

fn node_ports(spec: &Value) -> impl Iterator<Item = u32> {
    items(&spec["ports"]).iter().filter_map(|port| number(&port["nodePort"]))
}

fn internal(why: String) -> Failure {
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format_args!("Internal error occurred: {why}"))
        .with_cause("", "", why)
}
