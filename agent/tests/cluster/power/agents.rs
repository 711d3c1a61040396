//! The device as an agent, whose server is elsewhere and keeps its power. An agent's pods and images are stored as a
//! server's are, so only joining and its keys are tried here.

use std::fs;

use super::{
    damage::{check_refusal, files_in},
    device::{Boot, Device, Started},
    switch::{Scene, Switch},
    workload::{Image, Pods, start_registry},
};
use crate::harness::{Server, Site};

/// The server's machine. It has no root, so it leaves the network to the agent.
pub struct Hub(Site);

impl Hub {
    pub fn new() -> Self {
        Self(Site::unprivileged())
    }

    /// Call it after each boot, which has a new network.
    async fn start(&self) -> Server {
        Server::start(&self.0, &["--node-name=hub", "--listen=127.0.0.1:6443"]).await
    }

    async fn start_agent(&self, boot: &mut Boot<'_>) -> Result<Started, String> {
        let token = format!("--token-file={}", self.0.path("data/join-token").display());
        boot.start_node(&["agent", "--server=https://127.0.0.1:6443", &token]).await
    }

    /// The server may have taken the node in while the device knows nothing of it, and the name must still be its own.
    pub async fn cut_join(&self, device: &Device, switch: &mut Switch) {
        coracle_files::remove_tree(&self.0.path("data")).unwrap();
        let (mut boot, registry, server) = (device.boot(), start_registry(device), self.start().await);
        boot.erase();
        switch.race(Scene::Join, self.start_agent(&mut boot)).await.transpose().unwrap();
        switch.cut(boot);
        drop((registry, server));

        let (mut boot, registry, server) = (device.boot(), start_registry(device), self.start().await);
        let image = Image::new("joined");
        image.push(&registry);
        self.start_agent(&mut boot).await.unwrap();
        Pods::new(device).prove(&server.client, &image, "IfNotPresent").await.unwrap();
    }
}

#[tokio::test]
async fn an_agents_damaged_keys_are_rebuilt_or_named_with_the_remedy() {
    let Some(device) = Device::new() else { return };
    let (hub, image, mut pods) = (Hub::new(), Image::new("kept"), Pods::new(&device));
    let (mut boot, registry, server) = (device.boot(), start_registry(&device), hub.start().await);
    image.push(&registry);
    let agent = hub.start_agent(&mut boot).await.unwrap();
    boot.terminate(agent).await;

    let files = files_in(&device.data(), "pki".as_ref());
    assert!(!files.is_empty());
    for path in files.iter().map(|file| device.data().join(file)) {
        let original = fs::read(&path).unwrap();
        for content in [&[][..], &vec![0xa5; original.len()], &original[..original.len() / 2]] {
            fs::write(&path, content).unwrap();
            match hub.start_agent(&mut boot).await {
                Ok(agent) => {
                    pods.prove(&server.client, &image, "IfNotPresent").await.unwrap();
                    boot.terminate(agent).await;
                }
                Err(complaint) => check_refusal(&path, complaint, hub.start_agent(&mut boot).await).unwrap(),
            }
        }
        fs::write(&path, original).unwrap();
    }
}
