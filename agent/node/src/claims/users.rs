//! Which pods of this node use which persistent volumes.

use std::collections::BTreeMap;

use coracle_client::{Object, ObjectKey};
use coracle_clock::{Changes, Watched};

use crate::{pod, record::PodRecord};

/// By UID, every pod that has a worker.
#[derive(Default)]
pub struct Users(Watched<BTreeMap<String, User>>);

#[derive(Default)]
struct User {
    volumes: Vec<String>,
    /// The claims whose volumes it does not know yet.
    awaited: Vec<ObjectKey>,
    has_mounted: bool,
}

impl Users {
    pub fn note(&self, record: &PodRecord, has_mounted: bool) {
        let mut user = User { has_mounted, ..User::default() };
        let volumes = pod::spec(&record.pod).volumes.iter().flatten().filter(|_| !record.finished);
        for claim in volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
            match record.claims.get(&claim.claim_name) {
                Some(binding) => user.volumes.push(binding.volume.clone()),
                None => user.awaited.push(ObjectKey::new(record.pod.namespace(), &claim.claim_name)),
            }
        }
        self.0.send_modify(|users| drop(users.insert(record.pod.uid().to_owned(), user)));
    }

    pub fn forget(&self, uid: &str) {
        self.0.send_modify(|users| drop(users.remove(uid)));
    }

    pub fn is_mounted(&self, volume: &str) -> bool {
        self.0.borrow().values().any(|user| user.has_mounted && user.volumes.iter().any(|name| name == volume))
    }

    /// `present` are the UIDs of the pods that have something on the machine. One without a worker may use anything.
    pub(super) fn may_use(&self, volume: &str, claim: &ObjectKey, present: &[String]) -> bool {
        let users = self.0.borrow();
        present.iter().any(|uid| !users.contains_key(uid))
            || users.values().any(|user| user.volumes.iter().any(|name| name == volume) || user.awaited.contains(claim))
    }

    pub(super) fn changes(&self) -> Changes {
        self.0.subscribe()
    }
}
