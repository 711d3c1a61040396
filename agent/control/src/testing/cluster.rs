//! The real store, API server, cache and recorder, with no controller running until a test starts one.

use std::{sync::Arc, time::Duration};

use coracle_client::{Client, Object, ObjectKey, Query, Recorder, Typed, Write, cache::Cache};
use coracle_clock::{Clock, Random, Timestamp};
use coracle_model::kinds::Subresource;
use coracle_server::{Api, User};
use k8s_openapi::api::core::v1::Event;
use serde_json::Value;
use tokio::task::{AbortHandle, JoinSet};

use super::Faults;
use crate::driver::{self, Context, Controller};

/// The date at which every cluster starts: 2030-01-01.
pub const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// Objects are named `name` in the namespace `default`, or `namespace/name`. Dropping it ends all that it started.
pub struct Cluster {
    /// For the code under test. Its requests, and those of its cache, pass through `faults`.
    pub context: Context,
    pub faults: Faults,
    /// For the test itself: neither recorded nor failed.
    pub user: Client,
    tasks: JoinSet<()>,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::seeded(1).await
    }

    pub async fn seeded(seed: u64) -> Self {
        let (clock, random) = (Clock::starting_at(START), Random::seeded(seed));
        let store = Arc::new(coracle_store::Sqlite::inline_in_memory());
        let api = Api::start(store, clock.clone(), random.clone()).await.unwrap();
        let user = Client::new(api.transport(User::system("test")));
        let faults = Faults::new(api.transport(User::system("control")));
        let (recorder, delivery) = Recorder::new(clock.clone());
        let (client, cache) = (Client::new(Arc::new(faults.clone())), Cache::new(crate::sources()));
        let context = Context { client, cache, clock, random, recorder, pulses: Default::default() };

        let mut cluster = Self { context: context.clone(), faults, user, tasks: JoinSet::new() };
        cluster.spawn(delivery.run(context.client.clone()));
        cluster.spawn(async move { context.cache.run(&context.client, &context.random).await });
        cluster.settle().await;
        cluster
    }

    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.tasks.spawn(task)
    }

    /// Runs a controller. Aborting it and driving a new one is a restart.
    pub fn drive(&mut self, controller: impl Controller) -> AbortHandle {
        self.spawn(driver::drive(Arc::new(controller), self.context.clone()))
    }

    /// Lets everything happen that needs no timer. It takes 1 ms of virtual time.
    pub async fn settle(&self) {
        self.run_for(Duration::from_millis(1)).await;
    }

    pub async fn run_for(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    /// The server chooses the UID.
    pub async fn create<K: Typed>(&self, mut object: K) -> K {
        object.meta_mut().uid = None;
        self.write(Write::create(&object)).await
    }

    pub async fn find<K: Typed>(&self, name: &str) -> Option<K> {
        self.user.get(&key::<K>(name)).await.unwrap()
    }

    pub async fn get<K: Typed>(&self, name: &str) -> K {
        self.find(name).await.unwrap_or_else(|| panic!("{} {name} does not exist", K::kind().name))
    }

    pub async fn list<K: Typed>(&self) -> Vec<K> {
        self.user.list(&Query::default()).await.unwrap().items
    }

    /// Sends a JSON merge patch.
    pub async fn patch<K: Typed>(&self, name: &str, patch: Value) -> K {
        self.write(Write::merge(K::kind(), key::<K>(name), &patch)).await
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status<K: Typed>(&self, name: &str, status: Value) -> K {
        let patch = serde_json::json!({"status": status});
        self.write(Write::merge(K::kind(), key::<K>(name), &patch).through(Subresource::Status)).await
    }

    /// Deletes as kubectl does, so a running pod only starts to terminate.
    pub async fn delete<K: Typed>(&self, name: &str) {
        self.user.write(&Write::delete(&self.get::<K>(name).await)).await.unwrap();
    }

    /// Deletes with no grace period, as a node does once a pod has stopped. Finalizers still hold the object.
    pub async fn delete_now<K: Typed>(&self, name: &str) {
        let object: K = self.get(name).await;
        self.user.write(&Write::delete_with(K::kind(), &object as &dyn Object, Some(0), None)).await.unwrap();
    }

    /// The messages of the stored Events with this reason.
    pub async fn events(&self, reason: &str) -> Vec<String> {
        let events = self.list::<Event>().await.into_iter();
        events.filter(|event| event.reason.as_deref() == Some(reason)).filter_map(|event| event.message).collect()
    }

    async fn write<K: Typed>(&self, write: Write) -> K {
        self.user.write(&write).await.unwrap().parse().unwrap()
    }
}

impl Drop for Cluster {
    /// A panic in a task would otherwise go unnoticed.
    fn drop(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            assert!(std::thread::panicking() || !ended.is_err_and(|error| error.is_panic()), "a task panicked");
        }
    }
}

fn key<K: Typed>(name: &str) -> ObjectKey {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectKey::new(if K::kind().namespaced { namespace } else { "" }, name)
}
