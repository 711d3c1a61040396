//! Stand-ins for all that a node runs on. They use no thread and no disk, follow tokio's paused clock, and outlive a
//! dropped [`Node`](crate::Node) as the real ones outlive its process.

mod images;
mod machine;
mod network;
mod runtime;

use std::{net::IpAddr, sync::Arc};

use coracle_client::{Client, Recorder};
use coracle_clock::{Clock, Random};
pub use images::FakeImages;
pub use machine::FakeMachine;
pub use network::FakeNetwork;
pub use runtime::{FakeRuntime, Script};

use crate::Options;

#[derive(Clone)]
pub struct FakeHost {
    pub oci: Arc<FakeRuntime>,
    pub host: Arc<FakeRuntime>,
    pub images: Arc<FakeImages>,
    pub network: Arc<FakeNetwork>,
    pub machine: Arc<FakeMachine>,
    clock: Clock,
}

impl FakeHost {
    /// A machine with 4 cores and 4 GiB.
    pub fn new(clock: Clock, address: IpAddr) -> Self {
        let runtime = || Arc::new(FakeRuntime::new(clock.clone()));
        let machine = Arc::new(FakeMachine::new(address));
        Self { oci: runtime(), host: runtime(), images: Arc::default(), network: Arc::default(), machine, clock }
    }

    pub fn options(&self, name: &str, client: Client, random: Random, recorder: Recorder) -> Options {
        let Self { oci, host, images, network, machine, clock } = self.clone();
        let (name, labels, version) = (name.to_owned(), Default::default(), "v1.34.3+fake".to_owned());
        Options {
            name,
            client,
            clock,
            random,
            recorder,
            oci,
            host,
            images,
            network,
            machine,
            labels,
            version,
            pulses: Default::default(),
        }
    }

    /// Drop the node first. With `erase`, the runtimes forget their containers too, as if they had synced nothing.
    pub fn cut_power(&self, erase: bool) {
        self.oci.cut_power(erase);
        self.host.cut_power(erase);
        self.network.cut_power();
        self.machine.cut_power();
    }

    /// Names all that pods have on the machine. It is empty once every pod is deleted.
    pub fn traces(&self) -> Vec<String> {
        [self.oci.traces(), self.host.traces(), self.network.traces(), self.machine.traces()].concat()
    }
}
