//! Volumes, claims and classes as the scheduler sees them, and what it has chosen for claims that are not bound yet.
//!
//! A pod with such claims holds a reservation from the moment it is placed until they are bound. Other pods see its
//! choices at once, before any of them is written.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{Object, ObjectKey, Write};
use coracle_clock::Instant;
use k8s_openapi::api::core::v1::{Node, TopologySelectorTerm};

use super::pod_info::PodInfo;
use crate::volume::{
    fit,
    local::can_provision,
    objects::{self, Claim, Class, Side, Volume, bound_volume, is_meant_for, is_reachable, selected_node},
};

/// How long a pod holds room on a node while it waits for a provisioner.
const PATIENCE: Duration = Duration::from_secs(600);

const UNREACHABLE: &str = "node(s) didn't match PersistentVolume's node affinity";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const MISSING: &str = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)";

#[derive(Default)]
pub struct Storage {
    pub volumes: BTreeMap<String, Arc<Volume>>,
    pub claims: BTreeMap<ObjectKey, Arc<Claim>>,
    pub classes: BTreeMap<String, Arc<Class>>,
    /// By pod.
    reservations: BTreeMap<ObjectKey, Reservation>,
}

struct Reservation {
    node: Arc<Node>,
    choices: Vec<Choice>,
    /// The cache may not show the choices yet.
    writing: bool,
    ends: Instant,
}

struct Choice {
    claim: Arc<Claim>,
    /// With none, a volume is to be made on the node.
    volume: Option<Arc<Volume>>,
}

/// What a pod's claims ask of a node.
#[derive(Default)]
pub struct Demands<'a> {
    bound: Vec<Option<&'a Volume>>,
    /// Smallest first.
    open: Vec<Open<'a>>,
}

struct Open<'a> {
    claim: &'a Arc<Claim>,
    /// The existing volumes that would do, best first.
    volumes: Vec<&'a Volume>,
    /// The class that could make a new one, and the only node on which it may.
    maker: Option<(&'a Class, Option<&'a str>)>,
}

impl Storage {
    pub fn claims_of<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = &'a Arc<Claim>> {
        pod.claims.iter().filter_map(|key| self.claims.get(key))
    }

    /// Why no node will do for the pod.
    pub fn obstacle(&self, pod: &PodInfo) -> Option<String> {
        let fault = pod.claims.iter().find_map(|key| {
            let why = match self.claims.get(key) {
                None => "not found".to_owned(),
                Some(claim) if claim.phase() == "Lost" => {
                    format!("bound to non-existent persistentvolume {:?}", objects::volume_name(claim).unwrap_or(""))
                }
                Some(claim) if claim.is_deleting() => "is being deleted".to_owned(),
                Some(_) => return None,
            };
            Some(format!("persistentvolumeclaim {:?} {why}", key.name))
        });
        let is_immediate = |claim: &Arc<Claim>| bound_volume(claim).is_none() && self.waiting_class(claim).is_none();
        let immediate = || "pod has unbound immediate PersistentVolumeClaims".to_owned();
        fault.or_else(|| self.claims_of(pod).any(is_immediate).then(immediate))
    }

    pub fn demands<'a>(&'a self, pod: &'a PodInfo) -> Demands<'a> {
        let mut demands = Demands::default();
        for claim in self.claims_of(pod) {
            if let Some(name) = bound_volume(claim) {
                demands.bound.push(self.volumes.get(name).map(Arc::as_ref));
            } else if let Some(class) = self.waiting_class(claim) {
                demands.open.push(self.options(claim, class));
            }
        }
        demands.open.sort_by_key(|open| open.claim.size());
        demands
    }

    /// Holds the pod's choices on a node that has passed the filters. Returns the writes that record them, or None if
    /// the pod has nothing to wait for.
    pub fn reserve(&mut self, pod: &PodInfo, node: &Arc<Node>, now: Instant) -> Option<Vec<Write>> {
        if self.claims_of(pod).all(|claim| claim.phase() == "Bound" && bound_volume(claim).is_some()) {
            return None;
        }
        let chosen = self.demands(pod).meet(node).unwrap_or_default().into_iter();
        let shared = |volume: &Volume| self.volumes.get(volume.name()).cloned();
        let choices: Vec<_> =
            chosen.map(|(claim, volume)| Choice { claim: claim.clone(), volume: volume.and_then(shared) }).collect();
        let unwritten = choices.iter().filter(|choice| !self.is_recorded(choice, node) && !self.is_coming(choice));
        let writes = unwritten.map(|Choice { claim, volume }| match volume {
            Some(volume) => objects::reserve(volume, claim),
            None => objects::select_node(claim, Some(node.name())),
        });
        let writes: Vec<_> = writes.collect();
        let reservation =
            Reservation { node: node.clone(), choices, writing: !writes.is_empty(), ends: now + PATIENCE };
        self.reservations.insert(pod.key.clone(), reservation);
        Some(writes)
    }

    /// The cache shows what became of the pod's writes.
    pub fn written(&mut self, pod: &ObjectKey) {
        if let Some(reservation) = self.reservations.get_mut(pod) {
            reservation.writing = false;
        }
    }

    /// Returns whether the pod held a reservation.
    pub fn release(&mut self, pod: &ObjectKey) -> bool {
        self.reservations.remove(pod).is_some()
    }

    /// The pods whose choices are written, each with its node and the end of its wait.
    pub fn waiting(&self) -> impl Iterator<Item = (&ObjectKey, &str, Instant)> {
        let written = self.reservations.iter().filter(|(_, reservation)| !reservation.writing);
        written.map(|(pod, reservation)| (pod, reservation.node.name(), reservation.ends))
    }

    /// Whether the pod may now be bound to its node. An error means that it never may.
    pub fn is_ready(&self, pod: &PodInfo) -> Result<bool, String> {
        let Some(Reservation { node, choices, .. }) = self.reservations.get(&pod.key) else { return Ok(false) };
        if let Some(why) = self.obstacle(pod) {
            return Err(why);
        }
        let mut ready = true;
        for claim in self.claims_of(pod) {
            let holds = match bound_volume(claim) {
                Some(name) => self.volumes.get(name).is_none_or(|volume| is_reachable(volume, node)),
                None => choices.iter().any(|choice| {
                    choice.claim.uid() == claim.uid() && (self.is_recorded(choice, node) || self.is_coming(choice))
                }),
            };
            if !holds {
                return Err(format!("claim {:?} can no longer have a volume on node {:?}", claim.name(), node.name()));
            }
            ready &=
                claim.phase() == "Bound" && bound_volume(claim).is_some_and(|name| self.volumes.contains_key(name));
        }
        Ok(ready)
    }

    /// The claim's class, if that leaves the choice of a volume to the scheduler.
    fn waiting_class(&self, claim: &Claim) -> Option<&Class> {
        let class = self.classes.get(claim.class()).map(Arc::as_ref);
        class.filter(|class| objects::waits_for_pod(class) && objects::volume_name(claim).is_none())
    }

    fn options<'a>(&'a self, claim: &'a Arc<Claim>, class: &'a Class) -> Open<'a> {
        let all = || self.volumes.values().map(Arc::as_ref);
        let held = self.choices().find(|(_, choice)| choice.claim.uid() == claim.uid());
        let reserved = held.and_then(|(_, choice)| choice.volume.as_deref());
        if let Some(volume) = fit::promised(claim, &mut all()).or(reserved) {
            return Open { claim, volumes: vec![volume], maker: None };
        }
        let node = held.map(|(reservation, _)| reservation.node.name()).or(selected_node(claim));
        let is_reserved = |volume: &Volume| {
            self.choices().any(|(_, choice)| choice.volume.as_ref().is_some_and(|held| held.name() == volume.name()))
        };
        let volumes = fit::candidates(claim, &mut all().filter(|volume| node.is_none() && !is_reserved(volume)));
        Open { claim, volumes, maker: can_provision(class, claim).then_some((class, node)) }
    }

    fn choices(&self) -> impl Iterator<Item = (&Reservation, &Choice)> {
        self.reservations.values().flat_map(|held| held.choices.iter().map(move |choice| (held, choice)))
    }

    fn is_recorded(&self, choice: &Choice, node: &Node) -> bool {
        match &choice.volume {
            Some(volume) => self.volumes.get(volume.name()).is_some_and(|now| is_meant_for(now, &choice.claim)),
            None => self.claims.get(&choice.claim.key()).is_some_and(|now| selected_node(now) == Some(node.name())),
        }
    }

    /// Another pod of the same claim is writing the choice.
    fn is_coming(&self, choice: &Choice) -> bool {
        self.choices().any(|(reservation, other)| reservation.writing && other.claim.uid() == choice.claim.uid())
    }
}

/// Each unbound claim with an existing volume, or with none if one is to be made.
type Solution<'a> = Vec<(&'a Arc<Claim>, Option<&'a Volume>)>;

impl<'a> Demands<'a> {
    pub fn meet(&self, node: &Node) -> Result<Solution<'a>, Vec<&'static str>> {
        let mut reasons = Vec::from_iter(self.bound.iter().find_map(|volume| match volume {
            Some(volume) => (!is_reachable(volume, node)).then_some(UNREACHABLE),
            None => Some(MISSING),
        }));
        let mut solution = Solution::new();
        for Open { claim, volumes, maker } in &self.open {
            let is_taken = |name| solution.iter().any(|(_, taken)| taken.is_some_and(|taken| taken.name() == name));
            let volume = volumes.iter().copied().find(|volume| is_reachable(volume, node) && !is_taken(volume.name()));
            let can_make = maker.is_some_and(|(class, only)| {
                only.is_none_or(|only| only == node.name()) && is_within(class.allowed_topologies.as_deref(), node)
            });
            if volume.is_none() && !can_make {
                reasons.push(NO_VOLUME);
                break;
            }
            solution.push((claim, volume));
        }
        if reasons.is_empty() { Ok(solution) } else { Err(reasons) }
    }
}

fn is_within(topologies: Option<&[TopologySelectorTerm]>, node: &Node) -> bool {
    let matches = |term: &TopologySelectorTerm| {
        let wanted = term.match_label_expressions.as_deref().unwrap_or_default();
        !wanted.is_empty()
            && wanted.iter().all(|label| label.values.iter().any(|value| node.label(&label.key) == Some(value)))
    };
    topologies.is_none_or(|terms| terms.is_empty() || terms.iter().any(matches))
}
