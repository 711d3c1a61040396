//! Both commands against the real server, controllers and node, on a fake machine and the paused clock.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Client, ObjectKey, Recorder, Transport, Write,
    cache::Cache,
    transport::{Body, TransportError},
};
use coracle_clock::{Clock, Instant, Random, Timestamp};
use coracle_control::{Settings, driver::Context};
use coracle_model::{Kind, kinds};
use coracle_node::{
    Node,
    fake::{FakeHost, Script},
};
use coracle_server::{Api, User};
use http::{Request, Response, header::DATE};
use jiff::fmt::rfc2822::DateTimePrinter;
use k8s_openapi::api::core::v1::{Event, Pod};
use serde_json::{Value, json};

use super::assert_says;
use crate::{Explanation, status, why};

struct Cluster {
    api: Api,
    client: Client,
    clock: Clock,
    host: FakeHost,
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

fn spec(policy: &str) -> Value {
    json!({"restartPolicy": policy, "containers": [{"name": "main", "image": "app:1", "command": ["sync"]}]})
}

impl Cluster {
    /// With one node, on which every container fails after a second.
    async fn start() -> Self {
        let (clock, random) = (Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap()), Random::seeded(1));
        let store = Arc::new(coracle_store::Sqlite::inline_in_memory());
        let api = Api::start(store, clock.clone(), random.clone()).await.unwrap();
        let client = Client::new(api.transport(User::system("test")));
        let (recorder, delivery) = Recorder::new(clock.clone());
        tokio::spawn(delivery.run(client.clone()));

        let host = FakeHost::new(clock.clone(), [192, 0, 2, 1].into());
        let log = "\x1b[31mupstream unreachable\x1b[0m\x07\n";
        host.oci.script(|_| Script { log: log.into(), ..Script::exit(42, Duration::from_secs(1)) });
        let node = Node::new(host.options("n1", client.clone(), random.clone(), recorder.clone()));
        api.connect_node("n1", node.endpoint());
        tokio::spawn(async move { node.run().await.unwrap() });

        let cache = Cache::new(coracle_control::sources());
        let context = Context {
            client: client.clone(),
            cache,
            clock: clock.clone(),
            random,
            recorder,
            pulses: Default::default(),
        };
        tokio::spawn(coracle_control::run(
            context.clone(),
            Settings { authority: "pem".into(), ..Settings::default() },
        ));
        tokio::spawn(async move { context.cache.run(&context.client, &context.random).await });
        pass(1).await;
        Self { api, client, clock, host }
    }

    async fn create(&self, kind: &'static Kind, name: &str, spec: Value) {
        let object = json!({"metadata": {"name": name}, "spec": spec});
        self.client.write(&Write::create_value(kind, ObjectKey::new("default", name), &object)).await.unwrap();
    }

    async fn why(&self, subject: &str) -> Explanation {
        why(&self.client, &subject.parse().unwrap(), "default", self.clock.now()).await.unwrap()
    }

    /// Returns during the delay after its second failure.
    async fn fail_a_job_twice(&self) {
        self.create(&kinds::JOB, "sync", json!({"backoffLimit": 4, "template": {"spec": spec("Never")}})).await;
        pass(20).await;
    }
}

/// Checks that `tries` grows at the promised time, give or take the second that stored dates lose.
async fn assert_tried_as_promised(it: &Explanation, tries: impl Fn() -> usize) {
    let (wait, before) = (it.facts.next_try_seconds.unwrap(), tries());
    pass(wait - 2).await;
    assert_eq!(tries(), before, "{it}");
    pass(4).await;
    assert_eq!(tries(), before + 1, "{it}");
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_pod_is_gone_tells_whether_it_failed_or_was_stopped() {
    let cluster = Cluster::start().await;
    cluster.create(&kinds::JOB, "sync", json!({"backoffLimit": 1, "template": {"spec": spec("OnFailure")}})).await;
    pass(60).await;
    assert_says(&cluster.why("job/sync").await, &["1 of 1 restarts used", "Events record neither", "!evicted"]);

    cluster.host.oci.script(|_| Script::exit(0, Duration::from_secs(3600)));
    let mut hasty = spec("Never");
    hasty["terminationGracePeriodSeconds"] = json!(1);
    cluster.create(&kinds::JOB, "long", json!({"template": {"spec": hasty}})).await;
    pass(5).await;
    let pods: Vec<Pod> = crate::gather::list(&cluster.client, &coracle_client::Query::default()).await.unwrap();
    cluster.client.write(&Write::delete(&pods[0])).await.unwrap();
    pass(5).await;
    assert_says(&cluster.why("job/long").await, &["A pod was evicted or deleted", "next try in", "!apply it anew"]);
    assert_says(&status(&cluster.client, cluster.clock.now()).await.unwrap(), &["A pod was evicted or deleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_job_tells_its_tries_exit_code_output_and_true_wait() {
    let cluster = Cluster::start().await;
    cluster.fail_a_job_twice().await;
    let it = cluster.why("job/sync").await;
    assert_says(&it, &["2 of 5", "exit code 42", "| upstream unreachable?", "next try in"]);
    let facts = json!(it);
    assert_eq!((&facts["health"], &facts["tries"]), (&json!("failing"), &json!({"used": 2, "allowed": 5})));
    let exit = json!({"container": "main", "code": 42, "outOfMemory": false, "restarts": 0});
    assert_eq!(facts["pods"][0]["exits"], json!([exit]));
    let overview = status(&cluster.client, cluster.clock.now()).await.unwrap();
    assert_says(&overview, &["1 thing", "coracle why job/sync -n default", "Nodes 1 ready", "Pods 2 failed"]);
    assert_tried_as_promised(&it, || cluster.host.oci.starts().len()).await;
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_and_a_failing_pull_are_retried_when_promised() {
    let cluster = Cluster::start().await;
    cluster.create(&kinds::POD, "till", spec("Always")).await;
    pass(45).await;
    let it = cluster.why("pod/till").await;
    assert_says(&it, &["exit code 42", "upstream unreachable"]);
    assert_says(&cluster.why("node/n1").await, &["online", "Last heartbeat", "default/till", "upstream unreachable"]);
    assert_tried_as_promised(&it, || cluster.host.oci.starts().len()).await;

    let cluster = Cluster::start().await;
    cluster.host.images.set_available("app:1", false);
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": spec("Always")});
    cluster
        .create(&kinds::DAEMON_SET, "sensor", json!({"selector": {"matchLabels": {"a": "b"}}, "template": template}))
        .await;
    pass(40).await;
    let it = cluster.why("ds/sensor").await;
    assert_says(&it, &["app:1 cannot be downloaded", "0 have a working pod"]);
    assert_tried_as_promised(&it.pods[0], || cluster.host.images.pulls().len()).await;
}

#[tokio::test(start_paused = true)]
async fn a_missing_object_names_the_namespace_that_has_it() {
    let cluster = Cluster::start().await;
    cluster.create(&kinds::POD, "till", spec("Always")).await;
    for (subject, phrases) in [
        ("pod/till", ["in the namespace shop", "coracle why pod/till -n default"]),
        ("job/till", ["in the namespace shop", "kubectl get jobs -A"]),
        ("node/till", ["!namespace", "kubectl get nodes"]),
    ] {
        let outcome = why(&cluster.client, &subject.parse().unwrap(), "shop", cluster.clock.now()).await;
        assert_says(&outcome.err().unwrap(), &phrases);
    }
}

fn workload(spec: Value) -> Value {
    json!({"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": spec}})
}

fn claim(mut spec: Value) -> Value {
    spec["resources"] = json!({"requests": {"storage": "1Mi"}});
    if spec["accessModes"].is_null() {
        spec["accessModes"] = json!(["ReadWriteOnce"]);
    }
    spec
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_holds_a_pod_up_is_named_with_cause_and_remedy_even_without_events() {
    let cluster = Cluster::start().await;
    for (name, provisioner, mode) in [
        ("folder", "coracle/local-path", "WaitForFirstConsumer"),
        ("hasty", "coracle/local-path", "Immediate"),
        ("manual", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
        ("nas", "example.com/nas", "WaitForFirstConsumer"),
    ] {
        let class = json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": mode});
        let write = Write::create_value(&kinds::STORAGE_CLASS, ObjectKey::cluster(name), &class);
        cluster.client.write(&write).await.unwrap();
    }
    let of = |class: &str| json!({"storageClassName": class});
    let many = json!({"storageClassName": "folder", "accessModes": ["ReadWriteMany"]});
    let cases = [
        ("absent", Value::Null, ["does not exist", "Create the PersistentVolumeClaim absent"]),
        ("many", many, ["asks for ReadWriteMany", "Give the claim ReadWriteOnce"]),
        ("typo", of("nope"), ["StorageClass nope, which does not exist", "kubectl delete pvc/typo -n default"]),
        ("bare", of(""), ["has no StorageClass", "Create a PersistentVolume"]),
        ("early", of("hasty"), ["binds at once", "WaitForFirstConsumer"]),
        ("static", of("manual"), ["finds no volume of the class manual", "!kubectl delete"]),
        ("remote", of("nas"), ["waits for example.com/nas", "provisioner runs"]),
        ("picky", json!({"volumeName": "disk"}), ["asks for the volume disk", "correct volumeName"]),
    ];
    for (name, wish, _) in &cases {
        if !wish.is_null() {
            cluster.create(&kinds::PERSISTENT_VOLUME_CLAIM, name, claim(wish.clone())).await;
        }
        let mut pod = spec("Always");
        pod["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        cluster.create(&kinds::POD, name, pod).await;
    }
    let mut set = workload(spec("Always"));
    set["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim(of("nope"))}]);
    cluster.create(&kinds::STATEFUL_SET, "db", set).await;
    pass(70).await;
    assert_says(&cluster.why("pod/typo").await, &["The last warning about claim typo"]);
    for event in crate::gather::list::<Event>(&cluster.client, &coracle_client::Query::default()).await.unwrap() {
        cluster.client.write(&Write::delete(&event)).await.unwrap();
    }
    for (name, _, [cause, remedy]) in cases {
        let it = cluster.why(&format!("pod/{name}")).await;
        assert_says(&it, &[&format!("Its claim {name}"), cause, remedy, "!by itself", "!last warning"]);
    }
    let phrases = ["claim data-db-0 names the StorageClass nope", "delete statefulset/db -n default --cascade=orphan"];
    assert_says(&cluster.why("statefulset/db").await, &phrases);
    assert_says(&status(&cluster.client, cluster.clock.now()).await.unwrap(), &phrases[..1]);
}

#[tokio::test(start_paused = true)]
async fn advice_names_the_deployment_or_cronjob_and_not_what_that_made() {
    let cluster = Cluster::start().await;
    let mut big = spec("Always");
    big["containers"][0]["resources"] = json!({"requests": {"cpu": "999"}});
    cluster.create(&kinds::DEPLOYMENT, "big", workload(big)).await;
    cluster.host.oci.script(|_| Script::exit(127, Duration::from_secs(1)));
    let job = json!({"spec": {"backoffLimit": 0, "template": {"spec": spec("Never")}}});
    cluster.create(&kinds::CRON_JOB, "sync", json!({"schedule": "1 * * * *", "jobTemplate": job})).await;
    pass(80).await;
    let deployment = cluster.why("deployment/big").await;
    for it in [&deployment, &cluster.why(&format!("pod/{}", deployment.pods[0].name)).await] {
        assert_says(it, &["the pod template of deployment/big,", "!replicaset/"]);
    }
    let cron = cluster.why("cronjob/sync").await;
    assert_says(&cron, &["the pod template of cronjob/sync."]);
    let (job, _) = cron.pods[0].name.rsplit_once('-').unwrap();
    assert_says(&cluster.why(&format!("job/{job}")).await, &["jobTemplate of cronjob/sync.", "!of job/", "!anew"]);
}

struct Silent;

#[async_trait]
impl Transport for Silent {
    async fn send(&self, _: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_costs_only_its_output_and_a_short_wait() {
    let cluster = Cluster::start().await;
    cluster.fail_a_job_twice().await;
    cluster.api.connect_node("n1", Arc::new(Silent));
    let began = Instant::now();
    assert_says(&cluster.why("job/sync").await, &["exit code 42", "did not answer within 3s"]);
    assert_eq!(began.elapsed().as_secs(), 3);
}

/// Adds the header that a server on a socket does.
struct Dated(Arc<dyn Transport>, Clock);

#[async_trait]
impl Transport for Dated {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        let mut response = self.0.send(request).await?;
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&self.1.now()).unwrap();
        response.headers_mut().insert(DATE, date.parse().unwrap());
        Ok(response)
    }
}

#[tokio::test(start_paused = true)]
async fn the_servers_date_overrules_a_wrong_local_clock() {
    let cluster = Cluster::start().await;
    cluster.fail_a_job_twice().await;
    let client = Client::new(Arc::new(Dated(cluster.api.transport(User::system("test")), cluster.clock.clone())));
    let right = cluster.why("job/sync").await.facts.next_try_seconds.unwrap();
    for wrong in [Timestamp::UNIX_EPOCH, Timestamp::MAX] {
        let it = why(&client, &"job/sync".parse().unwrap(), "default", wrong).await.unwrap();
        assert!(it.facts.next_try_seconds.unwrap().abs_diff(right) <= 1, "{it}");
    }
}
