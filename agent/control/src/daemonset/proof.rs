//! With `coracle/offline-nodes: skip`, a node's update counts only once the node has been heard from after it.
//!
//! A node is found offline only after 50 s of silence. Until then its last report stands, so an update that cuts the
//! link would pass for healthy, and take one node after another.

use std::{collections::BTreeMap, mem, time::Duration};

use coracle_client::Object;

use super::site::{Link, Readiness, Site};

/// Heartbeats wake no controller, so the wait for one is a short poll. It ends with the heartbeat or the node.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// For each new pod, by UID: its node's heartbeat when the pod was first seen available.
#[derive(Default)]
pub(super) struct Proofs(BTreeMap<String, u64>);

impl Proofs {
    /// Holds back the availability of each new pod until `heartbeat`, the revision of its node's Lease, has moved on.
    pub(super) fn demand(&mut self, sites: &mut [Site], heartbeat: &dyn Fn(&str) -> Option<u64>) {
        let before = mem::take(&mut self.0);
        for site in sites.iter_mut().filter(|site| site.link == Link::Online) {
            let Some(latest) = heartbeat(site.node) else { continue };
            for new in site.daemons.iter_mut().filter(|daemon| daemon.is_new && daemon.is_available()) {
                let first = before.get(new.pod.uid()).copied().unwrap_or(latest);
                self.0.insert(new.pod.uid().to_owned(), first);
                if first == latest {
                    new.readiness = Readiness::Unsure(LOOK_AGAIN);
                }
            }
        }
    }
}
