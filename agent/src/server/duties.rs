//! What a server does with its store besides serving it: it takes its place among the members, adds what every cluster
//! has, applies its manifests and stands for the lead.

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc};

use coracle_client::{
    Client,
    cache::{Cache, Source},
};
use coracle_clock::{Clock, Random};
use coracle_model::{kinds::NODE, servers::Card};
use coracle_net::Subnet;
use coracle_server::{Api, User, pki::Authority};
use coracle_store::Store;
use coracle_vitals::Pulses;

use super::{lead, patience::Patience};
use crate::{
    Fatal,
    data_dir::{DataDir, JOIN_TOKEN},
    tokens,
};

pub struct Server {
    pub api: Api,
    pub store: Arc<dyn Store>,
    pub authority: Arc<Authority>,
    pub data: Arc<DataDir>,
    pub name: String,
    pub address: SocketAddr,
    pub pod_cidr: Subnet,
    pub service_cidr: Subnet,
    pub clock: Clock,
    pub random: Random,
    pub pulses: Pulses,
}

impl Server {
    pub fn client(&self, component: &'static str) -> Client {
        Client::new(self.api.transport(User::system(component)))
    }

    /// Waits until this server is a member. Only a newcomer compares, so a wrong one never stops those that run.
    pub async fn take_place(&self) -> Result<(), Fatal> {
        let (pod_network, service_network) = (self.pod_cidr.to_string(), self.service_cidr.to_string());
        let card = Card { listen: self.address, pod_network, service_network };
        self.store.announce(&self.name, card.encode().into());
        let mut members = self.store.members();
        let mut others = Card::read_all(&*members.wait_for(|members| members.contains_key(&self.name)).await?);
        others.remove(&self.name);
        agree(&card, &others)
    }

    pub async fn ensure_join_token(&self) -> Result<(), Fatal> {
        tokens::ensure_file(&self.client("tokens"), self.authority.fingerprint()?, &self.data.join(JOIN_TOKEN)).await
    }

    /// The built-in objects and the join token, however long the store is away.
    pub async fn furnish(&self, mut patience: Patience) {
        loop {
            let outcome = async {
                self.api.ensure_built_ins().await?;
                self.ensure_join_token().await
            };
            let Err(Fatal(why)) = outcome.await else { return };
            patience.pause(&why).await;
        }
    }

    /// A server that has started without its store catches up first. It returns with an error, or because of a bug.
    pub async fn work(&self, is_settled: bool, manifests: PathBuf) -> Result<(), Fatal> {
        if !is_settled {
            self.take_place().await?;
        }
        // A store that is full must keep nothing else waiting.
        let furnish = async {
            if !is_settled {
                self.furnish(Patience::new("cannot add the built-in objects and the join token yet")).await;
            }
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            () = lead::run(self) => Ok(()),
            never = furnish => match never {},
            never = self.apply(manifests) => match never {},
        }
    }

    async fn apply(&self, manifests: PathBuf) -> Infallible {
        let client = self.client("manifests");
        // Pods that came before the node would be reported as fitting nowhere.
        let nodes = Cache::new(vec![Source::sparse(&NODE, |_| true)]);
        tokio::select! {
            () = nodes.until(|view| view.objects(&NODE).next().is_some()) => {}
            () = nodes.run(&client, &self.random) => {}
        }
        drop(nodes);
        coracle_manifests::keep(manifests, self.name.clone(), client).await
    }
}

fn agree(own: &Card, others: &BTreeMap<String, Card>) -> Result<(), Fatal> {
    let shared = |card: &Card| {
        [
            ("--pod-cidr", card.pod_network.clone()),
            ("--service-cidr", card.service_network.clone()),
            ("the port of --listen", card.listen.port().to_string()),
        ]
    };
    for (name, other) in others {
        if let Some(((what, ours), (_, theirs))) = shared(own).into_iter().zip(shared(other)).find(|(a, b)| a != b) {
            return Err(Fatal(format!(
                "{what} is {ours} here, but {theirs} on the server {name:?}; all servers must agree, so change it here"
            )));
        }
    }
    Ok(())
}
