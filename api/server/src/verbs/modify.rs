//! The one read-change-write step under update, patch, bind and delete.

use coracle_client::ObjectKey;
use coracle_model::{
    Kind,
    fields::Managers,
    kinds::{NAMESPACE, NODE},
};
use coracle_store::{Hold, Revision, Write};
use serde_json::Value;

use super::{items, take_metadata, text};
use crate::{Api, Failure, objects::Stored};

/// The most that one write may add to an object and still count as upkeep.
const MAX_UPKEEP: usize = 32 << 10;

/// An object as it was read, for a change that is to be made to exactly this version.
pub(super) struct Current<'a> {
    api: &'a Api,
    key: &'a ObjectKey,
    pub stored: Stored,
    pub value: Value,
}

pub(super) struct Committed {
    pub object: Stored,
    pub removed: bool,
}

impl<'a> Current<'a> {
    pub(super) async fn find(api: &'a Api, kind: &'static Kind, key: &'a ObjectKey) -> Result<Option<Self>, Failure> {
        let Some(stored) = api.objects.find(kind, key).await? else { return Ok(None) };
        Ok(Some(Self { api, key, value: stored.value()?, stored }))
    }

    pub(super) async fn get(api: &'a Api, kind: &'static Kind, key: &'a ObjectKey) -> Result<Self, Failure> {
        Self::find(api, kind, key).await?.ok_or_else(|| Failure::not_found(kind, &key.name))
    }

    /// Refuses unless the object has this UID and resourceVersion. An empty one demands nothing.
    pub(super) fn require(&self, uid: &str, version: &str) -> Result<(), Failure> {
        let revision = self.stored.revision.to_string();
        for (what, wanted, actual) in
            [("UID", uid, text(&self.value["metadata"]["uid"])), ("ResourceVersion", version, &revision)]
        {
            if !wanted.is_empty() && wanted != actual {
                return Err(self.conflict(format_args!(
                    "Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn conflict(&self, why: impl std::fmt::Display) -> Failure {
        Failure::conflict(self.stored.kind, &self.key.name, why)
    }

    /// Stores `new`, or removes the object if it is deleted and nothing holds it any more. A change of nothing
    /// writes nothing. Returns None if another writer came first: read again, and redo the change.
    pub(super) async fn commit(&self, new: &Value, dry_run: bool) -> Result<Option<Committed>, Failure> {
        self.write(new, Stored::encode(self.stored.kind, new, self.stored.revision)?, false, None, dry_run).await
    }

    /// As [`Self::commit`], given `new` as an encoded `object`. A heartbeat need not reach the disk.
    pub(super) async fn write(
        &self,
        new: &Value,
        object: Stored,
        is_heartbeat: bool,
        turn: Option<&dyn Hold>,
        dry_run: bool,
    ) -> Result<Option<Committed>, Failure> {
        let (kind, expect) = (self.stored.kind, self.stored.revision);
        let (value, removed) = (object.bytes.clone(), is_released(kind, new));
        let revision: Option<Revision> = if dry_run || (!removed && value == self.stored.bytes) {
            Some(expect)
        } else {
            let write = match removed {
                true => Write::Delete { expect },
                false if is_heartbeat => Write::Touch { expect, value },
                false if value.len() <= self.stored.bytes.len() + MAX_UPKEEP && is_upkeep(kind, new, &self.value) => {
                    Write::Upkeep { expect, value }
                }
                false => Write::Update { expect, value },
            };
            self.api.objects.write_if(kind, self.key, write, turn.and_then(Hold::guard).into_iter().collect()).await?
        };
        Ok(revision.map(|revision| Committed { object: object.at(revision), removed }))
    }
}

/// Encodes an object with its managers. Short of an apply, an object that is too large with them does without.
pub(super) fn encode(kind: &'static Kind, object: &mut Value, managers: &mut Managers) -> Result<Stored, Failure> {
    managers.store(object);
    Stored::encode(kind, object, Revision(0)).or_else(|failure| {
        take_metadata(object, "managedFields").filter(|_| managers.are_optional()).ok_or(failure)?;
        Stored::encode(kind, object, Revision(0))
    })
}

/// Whether a change must go on while the disk is full: it belongs to a deletion, or tells how something is doing. The
/// taints of a Node are how the cluster learns of that very disk.
fn is_upkeep(kind: &Kind, new: &Value, old: &Value) -> bool {
    new["metadata"]["deletionTimestamp"].is_string()
        || *kind == NODE
        || (!kind.is_custom() && new["status"] != old["status"])
}

fn is_released(kind: &Kind, object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["deletionTimestamp"].is_string()
        && metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) == 0
        && items(&metadata["finalizers"]).is_empty()
        && (*kind != NAMESPACE || items(&object["spec"]["finalizers"]).is_empty())
}
