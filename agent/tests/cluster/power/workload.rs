//! Images whose files a pod can check, and pods that note each of their runs where no cut reaches.

use std::{
    fs,
    time::{Duration, Instant},
};

use coracle_testkit::{Compression, Entry, Layer, Registry, TestImage, oci_layout, tar_of};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::device::Device;
use crate::harness::object;

/// Nothing listens here. Each boot's registry is its mirror, so that references outlast the boot's network.
const HOST: &str = "127.0.0.1:1";
const FILES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(60);

/// Has a layer that no other image has.
pub struct Image {
    tag: String,
    content: TestImage,
}

impl Image {
    pub fn new(tag: &str) -> Self {
        let file = |index| Entry::file(&format!("payload/{index}"), format!("{}\n{tag}\n", "x".repeat(index * 200)));
        let layer = Layer::with_compression(&(0..FILES).map(file).collect::<Vec<_>>(), Compression::None);
        Self { tag: tag.into(), content: TestImage::shell().layer(layer) }
    }

    pub fn reference(&self) -> String {
        format!("{HOST}/payload:{}", self.tag)
    }

    pub fn push(&self, registry: &Registry) {
        registry.push("payload", &self.tag, &self.content);
    }

    /// Writes an archive, and returns its path.
    pub fn save(&self, device: &Device) -> String {
        let path = device.site.path("image.tar");
        fs::write(&path, tar_of(&oci_layout(&[(&self.reference(), &self.content)]), Compression::None)).unwrap();
        path.to_str().unwrap().into()
    }
}

/// Call it after each boot.
pub fn start_registry(device: &Device) -> Registry {
    let registry = Registry::start();
    let mirror = format!("mirrors:\n  {HOST}:\n    endpoint: [{}]\n", registry.url());
    fs::write(device.site.path("registries.yaml"), mirror).unwrap();
    registry
}

/// The pods of one cluster, none of which may run twice.
pub struct Pods<'a> {
    device: &'a Device,
    /// Those whose creation was acknowledged.
    created: Vec<String>,
    sent: usize,
}

impl<'a> Pods<'a> {
    pub fn new(device: &'a Device) -> Self {
        coracle_files::remove_tree(&device.site.path("runs")).unwrap();
        fs::create_dir(device.site.path("runs")).unwrap();
        Self { device, created: Vec::new(), sent: 0 }
    }

    /// Creates a pod that checks the image's files, notes its run, and then runs the command `then`.
    pub async fn create(&mut self, client: &Client, image: &Image, pull: &str, then: &str) -> Result<String, String> {
        self.sent += 1;
        let (name, tag) = (format!("once-{}", self.sent), &image.tag);
        let script = format!(
            "echo ran >> /runs/{name}; set -- $(grep -lx {tag} /payload/*); [ $# = {FILES} ] || exit 9; exec {then}"
        );
        let main = json!({
            "name": "main", "image": image.reference(), "imagePullPolicy": pull, "command": ["sh", "-c", script],
            "volumeMounts": [{"name": "runs", "mountPath": "/runs"}],
        });
        let volumes = json!([{"name": "runs", "hostPath": {"path": self.device.site.path("runs")}}]);
        let node = json!({"kubernetes.io/hostname": "till"});
        let spec = json!({"restartPolicy": "Never", "nodeSelector": node, "containers": [main], "volumes": volumes});
        let pod: Pod = object(json!({"metadata": {"name": name}, "spec": spec}));
        let created = Api::default_namespaced(client.clone()).create(&Default::default(), &pod).await;
        created.map_err(|error| format!("cannot create {name}: {error}"))?;
        self.created.push(name.clone());
        Ok(name)
    }

    /// A new pod finds the image whole, which also shows that the node is at work and not only said to be.
    pub async fn prove(&mut self, client: &Client, image: &Image, pull: &str) -> Result<(), String> {
        let name = self.create(client, image, pull, "true").await?;
        let pod = wait_for(client, &name, |pod| has_ended(pod) || pod.to_string().contains("ErrImage")).await?;
        if pod["status"]["phase"] != "Succeeded" {
            return Err(format!("{name} did not find {} whole: {}", image.reference(), pod["status"]));
        }
        let node = Api::<Node>::all(client.clone()).get("till").await.map_err(|error| error.to_string())?;
        let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
        let is_ready = conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True");
        if is_ready { Ok(()) } else { Err(format!("the node is not Ready: {}", json!(conditions))) }
    }

    /// The pods that have run so far. Call it between boots.
    pub fn have_run(&self) -> Vec<String> {
        self.created.iter().filter(|name| self.runs(name) > 0).cloned().collect()
    }

    /// Each pod is still there. Those that ran `earlier` end, the others run or end, and none has run twice.
    pub async fn check(&self, client: &Client, earlier: &[String]) -> Result<(), String> {
        for name in &self.created {
            let is_settled = |pod: &Value| has_ended(pod) || (!earlier.contains(name) && self.runs(name) > 0);
            let pod = wait_for(client, name, |pod| is_settled(pod) || self.runs(name) > 1).await?;
            if pod["status"]["phase"] == "Succeeded" && self.runs(name) == 0 {
                return Err(format!("{name} succeeded without running"));
            }
        }
        let twice = (1..=self.sent).map(|number| format!("once-{number}")).find(|name| self.runs(name) > 1);
        twice.map_or(Ok(()), |name| Err(format!("{name} ran twice")))
    }

    /// Waits until no pod is Pending: one that is so in a backup rightly starts after the restore.
    pub async fn check_started(&self, client: &Client) -> Result<(), String> {
        for name in (1..=self.sent).map(|number| format!("once-{number}")) {
            if Api::<Pod>::default_namespaced(client.clone()).get(&name).await.is_ok() {
                wait_for(client, &name, |pod| pod["status"]["phase"] != "Pending").await?;
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.created.len()
    }

    /// Forgets all but the first pods, for a data folder that was put back to when there were only those.
    pub fn rewind(&mut self, count: usize) {
        self.created.truncate(count);
        for name in &self.created {
            fs::write(self.device.site.path("runs").join(name), "ran\n").unwrap();
        }
    }

    fn runs(&self, name: &str) -> usize {
        fs::read_to_string(self.device.site.path("runs").join(name)).map_or(0, |text| text.lines().count())
    }
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

pub async fn wait_for(client: &Client, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value, String> {
    let (pods, deadline) = (Api::<Pod>::default_namespaced(client.clone()), Instant::now() + PATIENCE);
    loop {
        let pod = json!(pods.get(name).await.map_err(|error| format!("cannot get {name}: {error}"))?);
        if holds(&pod) {
            return Ok(pod);
        }
        if Instant::now() > deadline {
            return Err(format!("{name} is stuck: {}", pod["status"]));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
