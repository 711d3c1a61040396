//! What all objects have in common, and the link from each Rust type to its row in the table of kinds.

use std::{any::Any, collections::BTreeMap, fmt};

use coracle_clock::Timestamp;
use coracle_model::{Kind, kinds};
use k8s_openapi::{
    api::{apps::v1 as apps, batch::v1 as batch, coordination::v1 as coordination, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Names an object among those of its kind. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// The object's URL path, or that of its collection if the name is empty.
    pub fn path(&self, kind: &Kind) -> String {
        self.path_under(kind.path_prefix(), kind.plural, kind.namespaced)
    }

    pub(crate) fn path_under(&self, mut path: String, plural: &str, namespaced: bool) -> String {
        let scope = if namespaced && !self.namespace.is_empty() { ["namespaces", &self.namespace] } else { [""; 2] };
        for segment in scope.into_iter().chain([plural, &self.name]).filter(|segment| !segment.is_empty()) {
            path.push('/');
            path.extend(escaped(segment));
        }
        path
    }
}

/// Text as one segment of a path, or as one value of a query.
pub(crate) fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// Any object, seen through its metadata.
pub trait Object: Any + Send + Sync {
    fn meta(&self) -> &ObjectMeta;

    fn meta_mut(&mut self) -> &mut ObjectMeta;

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace(), self.name())
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    /// The resourceVersion as a number, or 0 for an object that was never stored.
    fn revision(&self) -> u64 {
        self.meta().resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    fn created_at(&self) -> Timestamp {
        self.meta().creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        self.meta().labels.as_ref()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn finalizers(&self) -> &[String] {
        self.meta().finalizers.as_deref().unwrap_or_default()
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|held| held == finalizer)
    }

    fn owners(&self) -> &[OwnerReference] {
        self.meta().owner_references.as_deref().unwrap_or_default()
    }

    /// The one owner that manages this object.
    fn controller(&self) -> Option<&OwnerReference> {
        self.owners().iter().find(|owner| owner.controller == Some(true))
    }
}

/// An object of a known kind.
pub trait Typed: Object + Clone + Serialize + DeserializeOwned {
    fn kind() -> &'static Kind;

    /// The reference that makes this object the controller of another.
    fn as_controller(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::kind().api_version(),
            kind: Self::kind().name.to_owned(),
            name: self.name().to_owned(),
            uid: self.uid().to_owned(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }
}

/// An object of any kind, with all but its metadata left out.
#[derive(Clone, Default, Deserialize)]
pub struct Metadata {
    #[serde(default)]
    pub metadata: ObjectMeta,
}

macro_rules! object {
    ($type:ty $(, $kind:ident)?) => {
        impl Object for $type {
            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }

        $(impl Typed for $type {
            fn kind() -> &'static Kind {
                &kinds::$kind
            }
        })?
    };
}

object!(Metadata);
object!(apps::ControllerRevision, CONTROLLER_REVISION);
object!(apps::DaemonSet, DAEMON_SET);
object!(apps::Deployment, DEPLOYMENT);
object!(apps::ReplicaSet, REPLICA_SET);
object!(apps::StatefulSet, STATEFUL_SET);
object!(batch::CronJob, CRON_JOB);
object!(batch::Job, JOB);
object!(core::Endpoints, ENDPOINTS);
object!(core::Service, SERVICE);
object!(k8s_openapi::api::discovery::v1::EndpointSlice, ENDPOINT_SLICE);
object!(k8s_openapi::api::storage::v1::StorageClass, STORAGE_CLASS);
object!(coordination::Lease, LEASE);
object!(core::ConfigMap, CONFIG_MAP);
object!(core::Event, EVENT);
object!(core::Namespace, NAMESPACE);
object!(core::Node, NODE);
object!(core::PersistentVolume, PERSISTENT_VOLUME);
object!(core::PersistentVolumeClaim, PERSISTENT_VOLUME_CLAIM);
object!(core::Pod, POD);
object!(core::Secret, SECRET);
object!(core::ServiceAccount, SERVICE_ACCOUNT);
object!(k8s_openapi::api::rbac::v1::ClusterRole, CLUSTER_ROLE);
object!(k8s_openapi::api::policy::v1::PodDisruptionBudget, POD_DISRUPTION_BUDGET);
object!(k8s_openapi::api::scheduling::v1::PriorityClass, PRIORITY_CLASS);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment_of_the_path() {
        for (kind, key, path) in [
            (&kinds::POD, ObjectKey::new("a", "b/../c?d"), "/api/v1/namespaces/a/pods/b%2F..%2Fc%3Fd"),
            (&kinds::JOB, ObjectKey::new("a", ""), "/apis/batch/v1/namespaces/a/jobs"),
            (&kinds::JOB, ObjectKey::default(), "/apis/batch/v1/jobs"),
            (&kinds::NODE, ObjectKey::new("ignored", "n1"), "/api/v1/nodes/n1"),
        ] {
            assert_eq!(key.path(kind), path);
        }
    }
}
