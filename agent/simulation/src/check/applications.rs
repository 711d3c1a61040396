//! Deployments keep within their surge, StatefulSets their order and their claims, and CronJobs run each time once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{CONTROL, Change, Fields, JOBS, PODS, Verdict, World, require};

pub const DEPLOYMENTS: &str = "deployments.apps";
pub const REPLICA_SETS: &str = "replicasets.apps";
pub const STATEFUL_SETS: &str = "statefulsets.apps";
const CRON_JOBS: &str = "cronjobs.batch";
const CLAIMS: &str = "persistentvolumeclaims";
const VOLUMES: &str = "persistentvolumes";

#[derive(Default)]
pub struct Applications {
    /// By UID: each state of a Deployment or ReplicaSet, and since when.
    versions: BTreeMap<String, Vec<(Duration, Arc<Value>)>>,
    /// By name: when a pod last ceased to serve.
    served_until: BTreeMap<String, Duration>,
    runs: BTreeSet<String>,
}

impl Applications {
    pub fn observe(&mut self, world: &World, change: &Change) -> Verdict {
        let (object, is_new) = (change.latest(), change.old.is_none());
        if [DEPLOYMENTS, REPLICA_SETS].contains(&&*change.collection) {
            self.versions.entry(object.uid().into()).or_default().push((world.now, object.clone()));
        }
        if change.collection == PODS && change.old.as_ref().is_some_and(|pod| pod.is_serving()) {
            self.served_until.insert(object.name().into(), world.now);
        }
        match change.collection.as_str() {
            _ if change.actor != CONTROL => Ok(()),
            PODS if is_new => self.check_replica(world, object).and(self.check_ordinal(world, object)),
            REPLICA_SETS if change.old.as_deref().map_or(0, replicas) < replicas(object) => {
                self.check_growth(world, object)
            }
            JOBS if is_new => self.check_run(world, object),
            CLAIMS | VOLUMES if change.new.as_ref().is_none_or(|new| new.is_deleting()) => {
                Err(format!("{} is deleted, although no policy says so", change.name))
            }
            _ => Ok(()),
        }
    }

    /// The most that `measure` gives for the states that a controller may still act on.
    fn most(&self, world: &World, uid: &str, measure: fn(&Value) -> usize) -> Option<usize> {
        let versions = self.versions.get(uid)?;
        let first = versions.iter().rposition(|(since, _)| *since < world.horizon).unwrap_or(0);
        versions[first..].iter().map(|(_, state)| measure(state)).max()
    }

    fn check_replica(&self, world: &World, pod: &Value) -> Verdict {
        let active = world.all(PODS).filter(|other| other.owner() == pod.owner() && other.is_active()).count();
        let allowed = self.most(world, pod.owner(), replicas).unwrap_or(usize::MAX);
        require!(active <= allowed, "pod {} makes {active} for a ReplicaSet of {allowed}", pod.name());
        Ok(())
    }

    fn check_growth(&self, world: &World, set: &Value) -> Verdict {
        let Some(deployment) = world.with_uid(DEPLOYMENTS, set.owner()) else { return Ok(()) };
        let siblings = || world.all(REPLICA_SETS).filter(|other| other.owner() == set.owner());
        let (total, allowed) = (siblings().map(replicas).sum::<usize>(), self.most(world, set.owner(), ceiling));
        require!(Some(total) <= allowed, "ReplicaSet {} grows to a total of {total}, beyond {allowed:?}", set.name());
        let is_first = world.pods_of(set).all(Fields::is_finished);
        if deployment["spec"]["strategy"]["type"] == "Recreate" && is_first {
            let mut others = siblings().filter(|other| other.uid() != set.uid()).flat_map(|other| world.pods_of(other));
            require!(
                others.all(Fields::is_finished),
                "ReplicaSet {} starts before the old pods have ended",
                set.name()
            );
        }
        Ok(())
    }

    fn check_ordinal(&self, world: &World, pod: &Value) -> Verdict {
        let (Some(set), name) = (world.with_uid(STATEFUL_SETS, pod.owner()), pod.name()) else { return Ok(()) };
        for claim in pod["spec"]["volumes"].items().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str()) {
            require!(world.all(CLAIMS).any(|it| it.name() == claim), "pod {name} is made before its claim {claim}");
        }
        let ordinal = name.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        for earlier in (0..ordinal).map(|number: usize| format!("{}-{number}", set.name())) {
            let serves = world.pods_of(set).any(|pod| pod.name() == earlier && pod.is_serving())
                || self.served_until.get(&earlier).is_some_and(|until| *until >= world.horizon);
            require!(
                serves || set["spec"]["podManagementPolicy"] == "Parallel",
                "pod {name} is made before {earlier} serves"
            );
        }
        Ok(())
    }

    fn check_run(&mut self, world: &World, job: &Value) -> Verdict {
        let (Some(cron), name) = (world.with_uid(CRON_JOBS, job.owner()), job.name()) else { return Ok(()) };
        require!(self.runs.insert(name.into()), "the run {name} is made twice");
        let is_going = |it: &&Value| {
            it.owner() == job.owner() && !(it.holds("Complete") || it.holds("Failed") || it.is_deleting())
        };
        let may_overlap = cron["spec"]["concurrencyPolicy"] == "Allow";
        require!(may_overlap || world.all(JOBS).filter(is_going).count() == 1, "the run {name} overlaps another");
        Ok(())
    }
}

fn replicas(object: &Value) -> usize {
    object["spec"]["replicas"].count()
}

/// A Deployment's replicas and its surge, which rounds up.
fn ceiling(deployment: &Value) -> usize {
    let (wanted, surge) = (replicas(deployment), &deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"]);
    let percent = surge.text().strip_suffix('%').and_then(|digits| digits.parse::<usize>().ok());
    wanted + percent.map_or(surge.count(), |percent| (wanted * percent).div_ceil(100))
}

/// Each has exactly its pods, current and serving, and each Service lists exactly those.
pub fn check_settled(world: &World) -> Verdict {
    for owner in world.all(DEPLOYMENTS).chain(world.all(STATEFUL_SETS)) {
        let (name, wanted, status) = (owner.name(), replicas(owner), &owner["status"]);
        require!(!owner.is_deleting(), "{name} is being deleted");
        let sets = world.all(REPLICA_SETS).filter(|set| set.owner() == owner.uid());
        let pods: Vec<_> =
            sets.chain([owner]).flat_map(|it| world.pods_of(it)).filter(|pod| !pod.is_finished()).collect();
        let is_current = |pod: &&Value| pod.is_serving() && pod.image() == owner.image();
        require!(pods.len() == wanted && pods.iter().all(is_current), "{name} has not exactly {wanted} current pods");
        for field in ["replicas", "updatedReplicas", "availableReplicas"] {
            require!(status[field].count() == wanted, "{name} has the {field} {}, not {wanted}", status[field]);
        }
        require!(status["observedGeneration"] == owner["metadata"]["generation"], "{name} has not been observed");
    }
    for set in world.all(REPLICA_SETS) {
        require!(
            world.with_uid(DEPLOYMENTS, set.owner()).is_some(),
            "ReplicaSet {} has outlived its owner",
            set.name()
        );
    }
    for service in world.all("services").filter(|service| service["spec"]["selector"].is_object()) {
        let is_selected = |pod: &&Value| pod["metadata"]["labels"]["app"] == service["spec"]["selector"]["app"];
        let serving = world.all(PODS).filter(is_selected).filter(|pod| pod.is_serving());
        let mut wanted: Vec<_> = serving.map(|pod| pod["status"]["podIP"].text()).collect();
        let slices = world.all("endpointslices.discovery.k8s.io").filter(|slice| slice.owner() == service.uid());
        let mut listed: Vec<_> =
            slices.flat_map(|it| it["endpoints"].items()).map(|it| it["addresses"][0].text()).collect();
        wanted.sort_unstable();
        listed.sort_unstable();
        require!(listed == wanted, "Service {} lists {listed:?}, not {wanted:?}", service.name());
    }
    Ok(())
}
