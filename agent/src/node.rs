//! This machine as a node: the real runtimes, images and network behind the node's traits.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::{Client, Recorder};
use coracle_clock::{Clock, Random};
use coracle_net::Bridge;
use coracle_node::{LinuxMachine, Node, Options};
use coracle_runtime::{
    Folders, Runtimes,
    image::{ImageStore, Registries},
};
use coracle_vitals::Pulses;

use crate::{
    Fatal,
    cli::{self, NodeOptions},
    data_dir::{CONTAINERS, DataDir, IMAGE_STORE, NODE_FOLDER},
    image, shutdown,
};

pub fn name(options: &NodeOptions) -> Result<String, Fatal> {
    if let Some(name) = &options.node_name {
        return Ok(name.clone());
    }
    let hostname = nix::unistd::gethostname()?.to_string_lossy().to_lowercase();
    cli::node_name(&hostname)
        .map_err(|rule| Fatal(format!("the hostname {hostname:?} cannot name a node: {rule}; give --node-name")))
}

/// Other users than root can run only the `host` class, which needs nothing of the kernel.
pub fn check_machine() -> Result<(), Fatal> {
    if nix::unistd::geteuid().is_root() {
        coracle_runtime::check_kernel()?;
    }
    Ok(())
}

pub fn runtimes(data: &DataDir) -> Result<Runtimes, Fatal> {
    Ok(Runtimes::open(Folders { data: data.join(CONTAINERS), run: data.run_dir() })?)
}

pub fn machine(data: &DataDir) -> LinuxMachine {
    LinuxMachine::new(data.join(NODE_FOLDER))
}

/// The node, and what serves this machine's own commands beside it.
pub struct Local {
    pub node: Node,
    data: Arc<DataDir>,
    images: Arc<ImageStore>,
}

/// How the node reaches the rest of coracle.
pub struct Wires {
    pub client: Client,
    pub recorder: Recorder,
    pub pulses: Pulses,
}

impl Local {
    pub fn build(
        name: String,
        labels: BTreeMap<String, String>,
        data: Arc<DataDir>,
        registries: Registries,
        Wires { client, recorder, pulses }: Wires,
    ) -> Result<Self, Fatal> {
        let Runtimes { oci, host } = runtimes(&data)?;
        let images = Arc::new(
            ImageStore::open(data.join(IMAGE_STORE))?.with_registries(registries).with_containers(data.run_dir()),
        );
        let node = Node::new(Options {
            name,
            labels,
            version: coracle_server::git_version().to_owned(),
            client,
            recorder,
            pulses,
            clock: Clock::system(),
            random: Random::system(),
            oci,
            host,
            images: images.clone(),
            network: Arc::new(Bridge::new()),
            machine: Arc::new(machine(&data)),
        });
        Ok(Self { node, data, images })
    }

    pub async fn run(&self) -> Result<(), Fatal> {
        tokio::select! {
            outcome = self.node.run() => Ok(outcome?),
            never = image::tend(&self.data, &self.images) => match never {},
            never = shutdown::serve(&self.data, &self.node) => match never {},
        }
    }
}
