//! The questions that everybody asks of a pod.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodCondition};

pub trait PodExt {
    /// `Pending` if none is recorded.
    fn phase(&self) -> &str;

    /// Succeeded or Failed: it will never run again, and holds nothing on its node.
    fn is_finished(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    fn is_terminating(&self) -> bool;

    /// None until the pod is bound.
    fn node_name(&self) -> Option<&str>;

    fn condition(&self, name: &str) -> Option<&PodCondition>;

    fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    /// None if the pod is not ready, or does not say since when.
    fn ready_since(&self) -> Option<Timestamp> {
        let ready = self.condition("Ready").filter(|ready| ready.status == "True")?;
        Some(ready.last_transition_time.as_ref()?.0)
    }

    fn priority(&self) -> i32;
}

impl PodExt for Pod {
    fn phase(&self) -> &str {
        let phase = self.status.as_ref().and_then(|status| status.phase.as_deref());
        phase.filter(|phase| !phase.is_empty()).unwrap_or("Pending")
    }

    fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn node_name(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
    }

    fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
    }

    fn priority(&self) -> i32 {
        self.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_empty_pod_is_pending_and_unbound() {
        let pod: Pod = serde_json::from_value(json!({"spec": {"nodeName": "", "containers": []}})).unwrap();
        assert_eq!((pod.phase(), pod.node_name(), pod.priority()), ("Pending", None, 0));
        assert!(!pod.is_finished() && !pod.is_terminating() && !pod.is_ready());
    }

    #[test]
    fn only_a_true_condition_gives_a_time_of_readiness() {
        for (status, since) in [("True", Some(60)), ("False", None), ("Unknown", None)] {
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": "1970-01-01T00:01:00Z"});
            let pod: Pod = serde_json::from_value(json!({"status": {"conditions": [ready]}})).unwrap();
            assert_eq!(pod.ready_since().map(|time| time.as_second()), since, "{status}");
            assert_eq!(pod.is_ready(), since.is_some(), "{status}");
        }
    }
}
