//! Volumes and variables that draw on ConfigMaps, Secrets, tokens and the pod itself.

use coracle_model::kinds::{CONFIG_MAP, POD, SECRET, SERVICE_ACCOUNT};

use super::*;
use crate::Machine;

const RUNNING: &str = "Running up ready 0";

/// A pod that mounts this source as the volume `v`.
fn mounting(source: Value) -> Value {
    let main = with(container("main", "run"), json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}));
    json!({"containers": [main], "volumes": [with(source, json!({"name": "v"}))]})
}

fn reading(fields: Value) -> Value {
    json!({"containers": [with(container("main", "run"), fields)]})
}

impl Bench {
    async fn edit(&self, kind: &'static Kind, name: &str, patch: Value) {
        self.write(Write::merge(kind, key(name), &patch)).await;
    }

    async fn remove(&self, kind: &'static Kind, name: &str) {
        let object = self.client.get_metadata(kind, &key(name)).await.unwrap().unwrap();
        self.write(Write::delete_with(kind, &object, None, None)).await;
    }

    /// `path:mode=text` for each file of the volume `v`.
    fn files(&self, uid: &str) -> String {
        let files = self.host.machine.projection(uid, "v").unwrap().files.into_iter();
        let files =
            files.map(|(path, file)| format!("{}:{:o}={}", path.display(), file.mode, file.bytes.escape_ascii()));
        files.collect::<Vec<_>>().join(" ")
    }

    /// A file of the volume that the server added.
    async fn automatic(&self, name: &str, file: &str) -> Option<crate::ProjectedFile> {
        let pod = self.pod(name).await.unwrap();
        let volume = crate::pod::spec(&pod).volumes.as_ref().unwrap().last().unwrap();
        self.host.machine.projection(pod.uid(), &volume.name)?.files.remove(std::path::Path::new(file))
    }

    async fn token(&self, name: &str) -> Option<Bytes> {
        Some(self.automatic(name, "token").await?.bytes)
    }

    async fn waiting(&self, name: &str) -> String {
        let waiting = &self.status(name).await["containerStatuses"][0]["state"]["waiting"];
        format!("{}: {}", waiting["reason"].as_str().unwrap(), waiting["message"].as_str().unwrap_or_default())
    }

    /// The variables of the last container that was started, without those that every container gets.
    fn env(&self, runtime: &crate::fake::FakeRuntime) -> String {
        let env = runtime.starts().pop().unwrap().1.env.into_iter();
        let own = env.filter(|(name, _)| name != "HOSTNAME" && !name.starts_with("KUBERNETES_"));
        own.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    fn take_reads(&self, of: &str) -> usize {
        std::mem::take(&mut *self.link.reads.lock()).iter().filter(|target| target.contains(of)).count()
    }

    async fn stored(&self) -> String {
        self.host
            .machine
            .records()
            .await
            .unwrap()
            .into_values()
            .map(|bytes| String::from_utf8(bytes).unwrap())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_volume_gets_its_files_and_is_mounted_read_only() {
    let bench = Bench::new().await;
    bench.put(&CONFIG_MAP, "c", json!({"data": {"a": "1", "b": "2"}, "binaryData": {"raw": "AP8="}})).await;
    bench.put(&SECRET, "s", json!({"stringData": {"a": "hush"}})).await;
    let items =
        json!([{"key": "a", "path": "./x//y"}, {"key": "b", "path": "b", "mode": 0o755}, {"key": "no", "path": "n"}]);
    let cores = json!({"path": "cores", "resourceFieldRef": {"containerName": "main", "resource": "limits.cpu"}});
    for (number, (source, files)) in [
        (json!({"configMap": {"name": "c"}}), r"a:644=1 b:644=2 raw:644=\x00\xff"),
        (
            json!({"configMap": {"name": "c", "items": items, "defaultMode": 0o400, "optional": true}}),
            "b:755=2 x/y:400=1",
        ),
        (json!({"secret": {"secretName": "s"}}), "a:644=hush"),
        (json!({"secret": {"secretName": "none", "optional": true}}), ""),
        (json!({"downwardAPI": {"items": [cores]}}), "cores:644=4"),
        (
            json!({"projected": {"sources": [{"configMap": {"name": "c"}}, {"secret": {"name": "s"}}]}}),
            r"a:644=hush b:644=2 raw:644=\x00\xff",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let uid = bench.create(&format!("p{number}"), mounting(source)).await;
        assert_eq!(bench.files(&uid), files);
        let started = bench.host.oci.starts().pop().unwrap().1;
        assert!(started.sandbox == uid && started.mounts.iter().any(|mount| mount.target == "/v" && mount.read_only));
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_belongs_to_the_pods_user_and_group_and_costs_no_save() {
    let bench = Bench::new().await;
    for (name, security, token, ca) in [
        ("a", json!({}), (0o644, None), 0o644),
        ("b", json!({"runAsUser": 7}), (0o600, Some(7)), 0o644),
        ("c", json!({"fsGroup": 8}), (0o640, None), 0o644),
    ] {
        let saves = bench.host.machine.saves();
        bench.create(name, with(one("run", "Always"), json!({"securityContext": security}))).await;
        pass(5.0).await;
        let file = bench.automatic(name, "token").await.unwrap();
        assert_eq!(((file.mode, file.user), bench.automatic(name, "ca.crt").await.unwrap().mode), (token, ca));
        assert_eq!(bench.host.machine.saves() - saves, 1);
        assert!(!bench.stored().await.contains(str::from_utf8(&file.bytes).unwrap()));
    }
}

#[tokio::test(start_paused = true)]
async fn files_follow_their_sources_also_after_a_restart_and_outlast_them() {
    let mut bench = Bench::new().await;
    bench.put(&CONFIG_MAP, "c", json!({"data": {"a": "1"}})).await;
    let labels =
        json!({"downwardAPI": {"items": [{"path": "notes", "fieldRef": {"fieldPath": "metadata.annotations"}}]}});
    let uid =
        bench.create("p", mounting(json!({"projected": {"sources": [{"configMap": {"name": "c"}}, labels]}}))).await;
    bench.edit(&POD, "p", json!({"metadata": {"annotations": {"z": "", "k": "\"é\n\u{1}"}}})).await;
    let notes = bench.host.machine.projection(&uid, "v").unwrap().files.pop_last().unwrap().1.bytes;
    assert_eq!(notes, "k=\"\\\"é\\n\\x01\"\nz=\"\"");
    bench.edit(&POD, "p", json!({"metadata": {"annotations": null}})).await;
    bench.crash().await;
    bench.start().await;
    bench.edit(&CONFIG_MAP, "c", json!({"data": {"a": null, "b": "2"}})).await;
    assert_eq!(bench.files(&uid), "b:644=2 notes:644=");

    bench.remove(&CONFIG_MAP, "c").await;
    pass(2.0).await;
    bench.crash().await;
    bench.start().await;
    bench.host.oci.exit(&format!("{uid}_main_0"), 1);
    pass(1.0).await;
    assert_eq!((&*bench.files(&uid), &*bench.summary("p").await), ("b:644=2 notes:644=", "Running up ready 1"));
    assert!(bench.reasons("p").await.contains(&"FailedMount".into()));
}

#[tokio::test(start_paused = true)]
async fn a_missing_object_or_key_holds_back_its_pod_alone_until_the_moment_it_is_mended() {
    let bench = Bench::new().await;
    let variable = json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    bench.create("env", reading(json!({"env": [variable]}))).await;
    let items = json!([{"key": "k", "path": "k"}]);
    bench.create("volume", mounting(json!({"secret": {"secretName": "s", "items": items}}))).await;
    bench.create("other", one("run", "Always")).await;
    pass(1.0).await;
    let volume = r#"ContainerCreating: cannot set up volume "v": secret "s""#;
    assert_eq!(bench.waiting("env").await, r#"CreateContainerConfigError: secret "s" not found"#);
    assert_eq!(bench.waiting("volume").await, format!("{volume} not found"));
    assert_eq!((bench.reasons("volume").await, &*bench.summary("other").await), (vec!["FailedMount".into()], RUNNING));

    bench.put(&SECRET, "s", json!({"stringData": {"other": "x"}})).await;
    pass(1.0).await;
    assert_eq!(bench.waiting("env").await, "CreateContainerConfigError: couldn't find key k in Secret default/s");
    assert_eq!(bench.waiting("volume").await, format!(r#"{volume} has no key "k""#));
    bench.edit(&SECRET, "s", json!({"stringData": {"k": "x"}})).await;
    assert_eq!([bench.summary("env").await, bench.summary("volume").await], [RUNNING; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_environment_of_both_runtimes_draws_on_objects_in_order() {
    let bench = Bench::new().await;
    bench.put(&CONFIG_MAP, "c", json!({"data": {"A": "map", "B": "$(A)"}, "binaryData": {"RAW": "AA=="}})).await;
    bench.put(&SECRET, "s", json!({"stringData": {"A": "hush"}})).await;
    let from =
        |name, key| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": "s", "key": key, "optional": true}}});
    let spec = reading(json!({
        "envFrom": [
            {"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}}, {"configMapRef": {"name": "c"}, "prefix": "P_"},
            {"configMapRef": {"name": "none", "optional": true}},
        ],
        "env": [
            {"name": "P_A", "value": "$(P_A)-$(A)"}, from("KEY", "A"), from("B", "absent"),
            {"name": "API", "value": "$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)"},
        ],
    }));
    bench.create("oci", spec.clone()).await;
    bench.create("host", with(spec, json!({"runtimeClassName": "host"}))).await;
    let expected = "A=hush B=$(A) P_A=map-hush P_B=$(A) KEY=hush API=10.43.0.1:443";
    assert_eq!([bench.env(&bench.host.oci), bench.env(&bench.host.host)], [expected; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_secret_shows_in_no_error_and_leaves_the_disk_with_its_last_use() {
    let bench = Bench::new().await;
    bench.put(&SECRET, "s", json!({"data": {"PROGRAM": "aHVzaA=="}})).await;
    bench.put(&SECRET, "binary", json!({"data": {"K": "aHVzaP8="}})).await;
    bench.host.oci.script(|spec| Script { error: Some(Error::Start(spec.argv.join(" "))), ..Script::default() });
    let from = |name| reading(json!({"command": ["$(PROGRAM)"], "envFrom": [{"secretRef": {"name": name}}]}));
    bench.create("loops", from("s")).await;
    bench.create("ends", with(from("s"), json!({"restartPolicy": "Never"}))).await;
    bench.create("binary", from("binary")).await;
    pass(1.0).await;
    assert!(bench.waiting("binary").await.contains("is not UTF-8"));
    let events = bench.client.list::<Event>(&Query::default()).await.unwrap().items;
    let said = json!([events, bench.status("loops").await, bench.status("binary").await]).to_string();
    assert!(said.contains("StartError") && !said.contains("hush"), "{said}");

    assert_eq!(bench.stored().await.matches("aHVzaA==").count(), 1);
    bench.remove(&SECRET, "s").await;
    pass(1.0).await;
    assert_eq!(bench.stored().await.matches("aHVzaA==").count(), 0);
}

#[tokio::test(start_paused = true)]
async fn pods_share_one_watch_which_ends_with_the_last_and_an_immutable_object_has_none() {
    let bench = Bench::new().await;
    bench.put(&CONFIG_MAP, "shared", json!({"data": {"a": "1"}})).await;
    for name in ["a", "b", "c"] {
        bench.create(name, mounting(json!({"configMap": {"name": "shared"}}))).await;
    }
    pass(290.0).await;
    assert_eq!(bench.take_reads("shared"), 2, "a list and a watch");
    for name in ["a", "b", "c"] {
        bench.delete(name, None).await;
    }
    pass(3600.0).await;
    assert_eq!((bench.take_reads("default/configmaps"), bench.host.traces()), (0, vec![]));

    let mut uids = Vec::new();
    for value in ["1", "2"] {
        bench.put(&CONFIG_MAP, "fixed", json!({"immutable": true, "data": {"a": value}})).await;
        uids.push(bench.create(value, mounting(json!({"configMap": {"name": "fixed"}}))).await);
        bench.take_reads("");
        bench.remove(&CONFIG_MAP, "fixed").await;
        pass(3600.0).await;
        assert_eq!(bench.take_reads("fixed"), 0);
    }
    assert_eq!([bench.files(&uids[0]), bench.files(&uids[1])], ["a:644=1", "a:644=2"]);
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_after_a_clock_step_and_at_four_fifths_of_its_life_and_writes_nothing() {
    let bench = Bench::new().await;
    bench.create("p", one("run", "Always")).await;
    let (spoiled, saves) = (bench.token("p").await, bench.host.machine.saves());
    bench.clock.step(coracle_clock::SignedDuration::from_hours(-48));
    for _ in 0..11 {
        if bench.token("p").await == spoiled {
            pass(1.0).await;
        }
    }
    let first = bench.token("p").await;
    assert!(first != spoiled);
    pass(2883.0).await;
    assert_eq!(bench.token("p").await, first);
    pass(3.0).await;
    let second = bench.token("p").await;
    assert!(second.is_some() && second != first);

    bench.set_link(false);
    pass(4000.0).await;
    assert_eq!(bench.token("p").await, second);
    bench.set_link(true);
    pass(8.0).await;
    assert!(bench.token("p").await != second && bench.host.machine.saves() == saves);
}

#[tokio::test(start_paused = true)]
async fn with_no_server_a_node_starts_pods_from_its_copies_and_only_tokens_wait() {
    let mut bench = Bench::new().await;
    bench.put(&SECRET, "s", json!({"stringData": {"A": "old"}})).await;
    let mut spec = mounting(json!({"secret": {"secretName": "s"}}));
    spec["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "s"}}, {"secretRef": {"name": "no", "optional": true}}]);
    let uid = bench.create("p", spec).await;
    let asks = json!({"projected": {"sources": [{"serviceAccountToken": {"path": "t", "audience": "vault"}}]}});
    let asking = bench.create("asking", mounting(asks)).await;
    bench.edit(&SECRET, "s", json!({"stringData": {"A": "new"}})).await;
    pass(2.0).await;
    let token = bench.token("p").await;
    bench.set_link(false);

    bench.crash().await;
    bench.start().await;
    pass(60.0).await;
    assert!(token.is_some() && bench.token("p").await == token, "a restart keeps the token");

    bench.crash().await;
    bench.host.cut_power(true);
    bench.start().await;
    assert_eq!([bench.files(&uid), bench.env(&bench.host.oci)], ["A:644=new", "A=new"]);
    assert!(bench.host.oci.starts().pop().unwrap().1.env.iter().any(|(name, _)| name == "KUBERNETES_SERVICE_HOST"));
    pass(600.0).await;
    assert!(bench.token("p").await.is_none() && bench.automatic("p", "ca.crt").await.is_some());
    assert_eq!([bench.starts(&uid).len(), bench.starts(&asking).len()], [2, 1]);
    bench.set_link(true);
    pass(15.0).await;
    assert!(bench.token("p").await.is_some());
    assert_eq!([bench.starts(&uid).len(), bench.starts(&asking).len()], [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_link_delays_a_boot_by_five_seconds() {
    let mut bench = Bench::new().await;
    let uid = bench.create("p", one("run", "Always")).await;
    bench.crash().await;
    bench.host.cut_power(false);
    *bench.link.is_silent.lock() = true;
    bench.start().await;
    pass(60.0).await;
    assert_eq!(gaps(bench.starts(&uid)), [5]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_token_is_refused_does_not_start_without_it() {
    let mut bench = Bench::new().await;
    bench.crash().await;
    bench.put(&SERVICE_ACCOUNT, "robot", json!({})).await;
    bench.create("p", with(one("run", "Always"), json!({"serviceAccountName": "robot"}))).await;
    bench.remove(&SERVICE_ACCOUNT, "robot").await;
    bench.start().await;
    pass(100.0).await;
    assert!(bench.waiting("p").await.ends_with(r#"failed to fetch token: serviceaccounts "robot" not found"#));
    bench.put(&SERVICE_ACCOUNT, "robot", json!({})).await;
    pass(70.0).await;
    assert_eq!(bench.summary("p").await, RUNNING);
}

#[tokio::test(start_paused = true)]
async fn a_mount_inside_a_volume_gets_its_folder_there() {
    let bench = Bench::new().await;
    let mut spec = mounting(json!({"downwardAPI": {}}));
    spec["containers"][0]["volumeMounts"][0]["mountPath"] = "/var/run/secrets/".into();
    let uid = bench.create("p", spec).await;
    let points = bench.host.machine.projection(&uid, "v").unwrap().mount_points;
    assert_eq!(points, ["kubernetes.io/serviceaccount".into()].into());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_named_over_and_over_cannot_fill_the_nodes_memory() {
    let bench = Bench::new().await;
    bench.put(&CONFIG_MAP, "c", json!({"data": {"a": "x".repeat(1_000_000)}})).await;
    let items: Vec<_> = (0..500).map(|number| json!({"key": "a", "path": number.to_string()})).collect();
    let uid = bench.create("p", mounting(json!({"configMap": {"name": "c", "items": items}}))).await;
    pass(1.0).await;
    assert!(bench.waiting("p").await.contains("exceed its share of a pod's 128 MiB"));
    assert!(bench.host.machine.projection(&uid, "v").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_sub_path_expression_must_expand_to_a_path_inside_the_volume() {
    let bench = Bench::new().await;
    let mut pod = mounting(json!({"emptyDir": {}}));
    pod["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "c"}}]);
    pod["containers"][0]["volumeMounts"][0]["subPathExpr"] = "$(B)/$$(C)/$(A)".into();
    bench.put(&CONFIG_MAP, "c", json!({"data": {"B": ""}})).await;
    bench.create("p", pod).await;
    for (message, next) in [
        ("missing value for A, B", json!({"A": "a", "B": "/b"})),
        ("error SubPath `$(B)/$$(C)/$(A)` must not be an absolute path", json!({"A": "../../..", "B": "b"})),
        ("unable to provision SubPath `$(B)/$$(C)/$(A)`: must not contain '..'", json!({"A": "a"})),
    ] {
        pass(1.0).await;
        assert_eq!(bench.waiting("p").await, format!("CreateContainerConfigError: {message}"));
        bench.edit(&CONFIG_MAP, "c", json!({"data": next})).await;
    }
    assert_eq!(bench.summary("p").await, RUNNING);
    let mounts = bench.host.oci.starts().pop().unwrap().1.mounts;
    assert_eq!(mounts[0].sub_path, Some("b/$(C)/a".into()));
}

#[tokio::test(start_paused = true)]
async fn a_memory_volume_gets_the_least_of_its_limit_the_pods_and_the_nodes() {
    let bench = Bench::new().await;
    let limited = |name, memory| with(container(name, "run"), json!({"resources": {"limits": {"memory": memory}}}));
    for (name, size, helper, mebibytes) in [
        ("own", "5Mi", limited("helper", "20Mi"), 5),
        ("pod", "1Gi", limited("helper", "20Mi"), 30),
        ("node", "0", container("helper", "run"), 4096),
    ] {
        let mut pod = mounting(json!({"emptyDir": {"medium": "Memory", "sizeLimit": size}}));
        pod["containers"] = json!([with(pod["containers"][0].take(), limited("main", "10Mi")), helper]);
        let uid = bench.create(name, pod).await;
        assert_eq!(bench.host.machine.empty_dir(&uid, "v").unwrap().memory_bytes, Some(mebibytes << 20), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn none_of_the_nodes_files_is_mounted_where_it_would_propagate_to_the_machine() {
    let bench = Bench::new().await;
    let mut pod = mounting(json!({"hostPath": {"path": "/dev"}}));
    pod["containers"][0]["securityContext"] = json!({"privileged": true});
    pod["containers"][0]["volumeMounts"] =
        json!([{"name": "v", "mountPath": "/dev", "mountPropagation": "Bidirectional"}]);
    bench.create("p", with(pod, json!({"automountServiceAccountToken": false}))).await;
    let mounts = bench.host.oci.starts().pop().unwrap().1.mounts;
    let targets: Vec<_> = mounts.iter().map(|mount| &mount.target).collect();
    assert_eq!(targets, ["/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"]);
}

#[tokio::test(start_paused = true)]
async fn every_field_and_resource_of_a_pod_can_be_a_variable() {
    let bench = Bench::new().await;
    let field = |path| json!({"fieldRef": {"fieldPath": path}});
    let resource = |name, divisor| json!({"resourceFieldRef": {"resource": name, "divisor": divisor}});
    let cases = [
        (field("metadata.name"), "p"),
        (field("metadata.namespace"), "default"),
        (field("metadata.labels['none']"), ""),
        (field("metadata.annotations['none']"), ""),
        (field("spec.nodeName"), "n1"),
        (field("spec.serviceAccountName"), "default"),
        (field("status.hostIP"), "192.0.2.1"),
        (field("status.hostIPs"), "192.0.2.1"),
        (field("status.podIP"), "10.42.0.2"),
        (field("status.podIPs"), "10.42.0.2"),
        (resource("requests.cpu", "1"), "1"),
        (resource("requests.cpu", "1m"), "250"),
        (resource("limits.cpu", "1"), "4"),
        (resource("requests.memory", "1"), "0"),
        (resource("limits.memory", "1Mi"), "4096"),
        (resource("requests.ephemeral-storage", "1k"), "2"),
        (resource("limits.ephemeral-storage", "1Gi"), "32"),
        (json!({"resourceFieldRef": {"resource": "limits.memory", "containerName": "first"}}), "67108864"),
    ];
    let env: Vec<_> =
        (0..).zip(&cases).map(|(n, (from, _))| json!({"name": format!("V{n}"), "valueFrom": from})).collect();
    let main = json!({"env": env, "resources": {"requests": {"cpu": "250m", "ephemeral-storage": "1001"}}});
    let first = with(container("first", "exit 0 0"), json!({"resources": {"limits": {"memory": "64Mi"}}}));
    bench.create("p", with(reading(main), json!({"initContainers": [first]}))).await;
    let expected: Vec<_> = (0..).zip(&cases).map(|(n, (_, value))| format!("V{n}={value}")).collect();
    assert_eq!(bench.env(&bench.host.oci), expected.join(" "));
}
