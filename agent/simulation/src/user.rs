//! The person at kubectl, whose link never fails and who tries again while the server is down.

use std::time::Duration;

use coracle_client::{Client, Error, ObjectKey, Propagation, Write};
use coracle_model::{
    Kind,
    kinds::{DAEMON_SET, POD},
};
use coracle_server::User;
use http::{Request, header::CONTENT_TYPE};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    check::{DAEMON_SETS, Fields, PODS},
    dice::Dice,
    history::History,
    link::{Link, Rates},
    run::Site,
    workload::{Action, Step, working_template},
};

pub struct Operator {
    client: Client,
    history: History,
    dice: Dice,
}

fn key(kind: &Kind, name: &str) -> ObjectKey {
    ObjectKey::new(if kind.namespaced { "default" } else { "" }, name)
}

impl Operator {
    pub fn new(site: &Site, dice: Dice) -> Self {
        let client = Link::new(site, "user", User::system("user"), Rates::default(), dice.fork()).client();
        Self { client, history: site.history.clone(), dice }
    }

    pub async fn follow(&self, steps: Vec<Step>) {
        for Step { at, kinds, action } in steps {
            sleep(at.saturating_sub(self.history.now())).await;
            kinds.into_iter().for_each(|kind| self.history.note(kind, "by the user"));
            match action {
                Action::Create(kind, object) => {
                    self.write(Write::create_value(kind, key(kind, object.name()), &object)).await
                }
                Action::Patch(kind, name, patch) => self.write(Write::merge(kind, key(kind, &name), &patch)).await,
                Action::Delete(kind, name, how) => self.delete(kind, &name, None, Some(how)).await,
                Action::DeletePod(grace) => {
                    let Some(name) = self.some_pod() else { continue };
                    self.delete(&POD, &name, grace, None).await;
                }
                Action::EvictPod => self.evict().await,
            }
        }
    }

    /// Gives a template that works to each DaemonSet that has none.
    pub async fn mend_daemon_sets(&self) {
        let broken: Vec<_> = self.history.read(|world| {
            let sets = world.all(DAEMON_SETS).filter(|set| !set.image().starts_with("daemon:"));
            sets.map(|set| key(&DAEMON_SET, set.name())).collect()
        });
        for key in broken {
            self.write(Write::merge(&DAEMON_SET, key, &working_template(9))).await;
        }
    }

    pub async fn delete(&self, kind: &'static Kind, name: &str, grace: Option<i64>, how: Option<Propagation>) {
        self.insist(async || {
            let Some(object) = self.client.get_metadata(kind, &key(kind, name)).await? else { return Ok(()) };
            self.client.write(&Write::delete_with(kind, &object, grace, how)).await.map(drop)
        })
        .await;
    }

    /// It is asked once, and a budget may refuse it.
    async fn evict(&self) {
        let Some(name) = self.some_pod() else { return };
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let request = Request::post(key(&POD, &name).path(&POD) + "/eviction").header(CONTENT_TYPE, "application/json");
        let _ = self.client.fetch(request.body(eviction.to_string().into()).expect("the path is valid")).await;
    }

    fn some_pod(&self) -> Option<String> {
        let names: Vec<_> = self.history.read(|world| world.all(PODS).map(|pod| pod.name().to_owned()).collect());
        (!names.is_empty()).then(|| self.dice.pick(&names))
    }

    async fn write(&self, write: Write) {
        self.insist(async || self.client.write(&write).await.map(drop)).await;
    }

    async fn insist(&self, request: impl AsyncFn() -> Result<(), Error>) {
        while let Err(error) = request().await {
            match error.code() {
                Some(404 | 409) => return,
                // A pod is forbidden until its namespace has a ServiceAccount.
                None | Some(403) => sleep(Duration::from_secs(1)).await,
                Some(_) => return self.history.require(Err(format!("the user's request was refused: {error}"))),
            }
        }
    }
}
