//! Reading stored objects. What is absent reads as empty.

use serde_json::Value;

pub trait Fields {
    fn json(&self) -> &Value;

    fn text(&self) -> &str {
        self.json().as_str().unwrap_or_default()
    }

    fn count(&self) -> usize {
        self.json().as_u64().unwrap_or_default() as usize
    }

    fn items(&self) -> std::slice::Iter<'_, Value> {
        self.json().as_array().map(|items| items.iter()).unwrap_or_default()
    }

    /// A quantity, in thousandths. It knows the suffixes that the workloads and the fake machines use.
    fn amount(&self) -> u64 {
        let text = self.text();
        let (digits, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = match suffix {
            "m" => 1,
            "" => 1000,
            "Mi" => 1000 << 20,
            "Gi" => 1000 << 30,
            _ => panic!("{text} has a suffix that the checks do not know"),
        };
        digits.parse().unwrap_or(0) * unit
    }

    fn name(&self) -> &str {
        self.json()["metadata"]["name"].text()
    }

    fn uid(&self) -> &str {
        self.json()["metadata"]["uid"].text()
    }

    fn annotation(&self, key: &str) -> &str {
        self.json()["metadata"]["annotations"][key].text()
    }

    fn is_deleting(&self) -> bool {
        self.json()["metadata"]["deletionTimestamp"].is_string()
    }

    /// The UID of its owner.
    fn owner(&self) -> &str {
        self.json()["metadata"]["ownerReferences"][0]["uid"].text()
    }

    fn condition(&self, kind: &str) -> &Value {
        self.json()["status"]["conditions"].items().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    fn holds(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }

    /// Of a pod, or of a workload's template.
    fn image(&self) -> &str {
        let spec = &self.json()["spec"];
        spec.get("template").map_or(spec, |template| &template["spec"])["containers"][0]["image"].text()
    }

    fn node(&self) -> &str {
        self.json()["spec"]["nodeName"].text()
    }

    /// The node that a daemon's pod is meant for, bound or not.
    fn pinned_node(&self) -> &str {
        let required =
            &self.json()["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str().unwrap_or(self.node())
    }

    fn phase(&self) -> &str {
        self.json()["status"]["phase"].text()
    }

    fn is_finished(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    fn is_active(&self) -> bool {
        !self.is_finished() && !self.is_deleting()
    }

    fn is_serving(&self) -> bool {
        self.is_active() && self.holds("Ready")
    }

    /// Whether a pod still holds its Job's finalizer.
    fn is_tracked(&self) -> bool {
        self.json()["metadata"]["finalizers"].items().any(|finalizer| finalizer == "batch.kubernetes.io/job-tracking")
    }

    fn exit_code(&self) -> Option<i64> {
        self.json()["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64()
    }

    /// What a pod asks of a resource. No init container of the workloads asks for any.
    fn request(&self, resource: &str) -> u64 {
        self.json()["spec"]["containers"].items().map(|one| one["resources"]["requests"][resource].amount()).sum()
    }

    /// The members of a set of indexes such as `0,2-4`.
    fn indexes(&self) -> Vec<usize> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
        };
        self.text().split(',').filter_map(range).flatten().collect()
    }
}

impl Fields for Value {
    fn json(&self) -> &Value {
        self
    }
}
