use super::*;

#[tokio::test(start_paused = true)]
async fn a_pod_is_ready_after_one_save_one_token_and_one_write_and_leaves_nothing_behind() {
    let bench = Bench::new().await;
    let (saves, _) = (bench.host.machine.saves(), bench.take_writes());
    bench.create("p", one("run", "Always")).await;
    assert_eq!(bench.summary("p").await, "Running up ready 0");
    assert_eq!(bench.status("p").await["podIP"], "10.42.0.2");
    assert_eq!(bench.take_writes(), [TOKEN_REQUEST, "PUT /api/v1/namespaces/default/pods/p/status"]);
    assert_eq!(bench.host.machine.saves(), saves + 1);
    bench.delete("p", None).await;
    assert!(bench.pod("p").await.is_none());
    assert_eq!(bench.reasons("p").await, ["Pulling", "Pulled", "Created", "Started", "Killing"]);
    assert_eq!(bench.host.traces(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_keeps_its_log_but_not_its_address() {
    let bench = Bench::new().await;
    let uid = bench.create("p", one("exit 7 1", "Never")).await;
    bench.create("typo", one("missing", "Never")).await;
    pass(1.0).await;
    assert_eq!(
        [bench.summary("p").await, bench.summary("typo").await],
        ["Failed Error:7 0", "Failed StartError:128 0"]
    );
    assert_eq!(bench.log(&format!("p/main?uid={uid}")).await, (200, "run 0".into()));
    assert_eq!(bench.log("p/main?uid=other").await.0, 404);
    assert_eq!(bench.log("p/main?previous=true").await.0, 400);
    assert!(bench.host.traces().iter().all(|trace| trace.starts_with("container") || trace.starts_with("record")));
}

#[tokio::test(start_paused = true)]
async fn restarts_are_delayed_exactly_as_in_kubernetes() {
    let bench = Bench::new().await;
    let uid = bench.create("p", one("exit 1 0", "Always")).await;
    pass(1000.0).await;
    assert_eq!(gaps(bench.starts(&uid)), [0, 10, 20, 40, 80, 160, 300, 300]);
    assert_eq!(bench.summary("p").await, "Running CrashLoopBackOff 8");
    assert_eq!(bench.status("p").await["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 1);
    assert_eq!(bench.log("p/main").await.1, "run 8");
    assert_eq!(bench.host.traces().iter().filter(|trace| trace.starts_with("container")).count(), 2);

    let mut lengths = [601, 0].into_iter();
    bench.host.oci.script(move |_| Script::exit(1, Duration::from_secs(lengths.next().unwrap_or(0))));
    pass(850.0).await;
    assert_eq!(gaps(bench.starts(&uid))[8..], [300, 601, 10, 20], "a long run resets the delay");
}

#[tokio::test(start_paused = true)]
async fn pulls_back_off_and_never_give_up() {
    let bench = Bench::new().await;
    bench.host.images.set_available("app:1", false);
    bench.create("p", one("run", "Never")).await;
    pass(1.0).await;
    assert_eq!(bench.summary("p").await, "Pending ErrImagePull 0");
    pass(700.0).await;
    assert_eq!(bench.summary("p").await, "Pending ImagePullBackOff 0");
    let message = "container \"main\" in pod \"p\" is waiting to start: trying and failing to pull image";
    assert_eq!(bench.log("p/main").await, (400, message.into()));
    bench.host.images.set_available("app:1", true);
    pass(300.0).await;
    assert_eq!(gaps(bench.host.images.pulls().into_iter().map(|(at, _)| at)), [10, 20, 40, 80, 160, 300, 300]);
    assert_eq!(bench.summary("p").await, "Running up ready 0");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_cannot_start_says_why_and_can_be_deleted() {
    let bench = Bench::new().await;
    bench.host.images.set_pull_time(Duration::from_secs(3600));
    let mount = json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let absent = json!({"volumes": [{"name": "v", "hostPath": {"path": "/absent", "type": "Directory"}}]});
    for (own, shared, reason, message) in [
        (json!({"image": "Bad"}), json!({}), "InvalidImageName", "Bad"),
        (json!({"imagePullPolicy": "Never"}), json!({}), "ErrImageNeverPull", "app:1"),
        (
            json!({}),
            json!({"volumes": [{"name": "v", "csi": {"driver": "disk.example"}}]}),
            "CreateContainerConfigError",
            "spec.volumes[0].csi",
        ),
        (mount, absent, "ContainerCreating", "volume \"v\""),
        (json!({}), json!({}), "ContainerCreating", ""),
    ] {
        bench.create("p", with(json!({"containers": [with(container("main", "run"), own)]}), shared)).await;
        pass(60.0).await;
        assert_eq!(bench.summary("p").await, format!("Pending {reason} 0"));
        assert!(
            bench.status("p").await["containerStatuses"][0]["state"]
                .to_string()
                .contains(&message.replace('"', "\\\"")),
            "{reason}"
        );
        bench.delete("p", None).await;
        assert!(bench.pod("p").await.is_none() && bench.host.traces().is_empty(), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_pod_with_its_own_network_waits_for_the_nodes_range() {
    let bench = Bench::without_subnet().await;
    bench.create("own", one("run", "Always")).await;
    bench.create("shared", with(one("run", "Always"), json!({"hostNetwork": true}))).await;
    bench.create("native", with(one("run", "Always"), json!({"runtimeClassName": "host"}))).await;
    pass(1.0).await;
    assert_eq!(bench.summary("own").await, "Pending ContainerCreating 0");
    for name in ["shared", "native"] {
        assert_eq!(
            (&*bench.summary(name).await, &bench.status(name).await["podIP"]),
            ("Running up ready 0", &json!("192.0.2.1"))
        );
    }
    assert_eq!(bench.host.host.starts()[0].1.image, None);
    bench.patch_node(json!({"spec": {"podCIDR": "10.42.0.0/24", "podCIDRs": ["10.42.0.0/24"]}})).await;
    assert_eq!(bench.summary("own").await, "Running up ready 0");
}

#[tokio::test(start_paused = true)]
async fn a_stubborn_container_is_killed_when_the_shortest_grace_asked_for_ends() {
    let bench = Bench::new().await;
    for (graces, seconds) in [(vec![None], 30.0), (vec![None, Some(5)], 5.0), (vec![Some(0)], 2.0)] {
        bench.create("p", one("stubborn", "Always")).await;
        for grace in graces {
            bench.delete("p", grace).await;
        }
        pass(seconds - 0.1).await;
        assert_eq!(bench.host.oci.running().len(), 1, "{seconds}");
        pass(0.1).await;
        assert!(bench.pod("p").await.is_none() && bench.host.traces().is_empty(), "{seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_pod_that_a_finalizer_holds_shows_how_it_ended() {
    let bench = Bench::new().await;
    bench.create("p", one("run", "Always")).await;
    bench.write(Write::merge(&kinds::POD, key("p"), &json!({"metadata": {"finalizers": ["a.io/hold"]}}))).await;
    bench.take_writes();
    bench.delete("p", None).await;
    pass(5.0).await;
    assert_eq!(bench.summary("p").await, "Failed Error:143 0");
    assert_eq!(bench.pod("p").await.unwrap().metadata.deletion_grace_period_seconds, Some(0));
    assert_eq!(bench.take_writes().iter().filter(|write| write.starts_with("DELETE")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn init_containers_and_a_sidecar_come_first_and_the_sidecar_does_not_decide_the_outcome() {
    let bench = Bench::new().await;
    let probe = json!({"tcpSocket": {"port": 80}, "periodSeconds": 1, "failureThreshold": 60});
    let sidecar = with(container("proxy", "run"), json!({"restartPolicy": "Always", "startupProbe": probe}));
    let uid = bench
        .create(
            "p",
            with(one("exit 0 5", "Never"), json!({"initContainers": [container("init", "exit 0 3"), sidecar]})),
        )
        .await;
    pass(6.5).await;
    assert_eq!(bench.summary("p").await, "Pending PodInitializing 0");
    bench.host.machine.listen(80, 200);
    pass(6.0).await;
    assert_eq!((gaps(bench.starts(&uid)), &*bench.summary("p").await), (vec![3, 4], "Succeeded Completed:0 0"));
    assert_eq!(bench.status("p").await["initContainerStatuses"][1]["state"]["terminated"]["exitCode"], 143);
}

#[tokio::test(start_paused = true)]
async fn probes_act_at_their_thresholds() {
    let bench = Bench::new().await;
    let probes = json!({"readinessProbe": {"httpGet": {"port": 80}, "failureThreshold": 2}, "livenessProbe": {"exec": {"command": ["x"]}}});
    bench.host.machine.listen(80, 200);
    bench.create("p", json!({"containers": [with(container("main", "run"), probes)]})).await;
    pass(1.0).await;
    bench.host.machine.listen(80, 500);
    bench.host.oci.set_command_code(1);
    for summary in ["Running up ready 0", "Running up 0", "Running up 1"] {
        pass(10.0).await;
        assert_eq!(bench.summary("p").await, summary);
    }
    assert_eq!(bench.log("p/main?previous=true").await.1, "run 0");
    assert!(bench.reasons("p").await.contains(&"Unhealthy".into()));
}

#[tokio::test(start_paused = true)]
async fn a_new_image_restarts_its_container_alone_and_a_deadline_ends_the_pod() {
    let bench = Bench::new().await;
    let uid = bench.create("p", json!({"containers": [container("main", "run"), container("other", "run")]})).await;
    let patch = json!({"spec": {"activeDeadlineSeconds": 15, "containers": [{"name": "main", "image": "app:2"}]}});
    bench.write(Write::strategic(&kinds::POD, key("p"), &patch)).await;
    pass(14.9).await;
    let status = bench.status("p").await;
    assert_eq!((&*bench.summary("p").await, bench.starts(&uid).len()), ("Running up ready 1", 3));
    assert_eq!((&status["containerStatuses"][0]["image"], &status["observedGeneration"]), (&json!("app:2"), &json!(2)));
    pass(0.2).await;
    assert_eq!(
        (&*bench.summary("p").await, &bench.status("p").await["reason"]),
        ("Failed Error:143 1", &json!("DeadlineExceeded"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_refused_until_a_finished_one_has_made_room() {
    let bench = Bench::new().await;
    let big = json!({"restartPolicy": "Never", "containers": [with(container("main", "exit 0 5"), json!({"resources": {"requests": {"cpu": "3"}}}))]});
    bench.create("first", big.clone()).await;
    let second = bench.create("second", big.clone()).await;
    pass(5.0).await;
    bench.create("third", big).await;
    let status = bench.status("second").await;
    assert_eq!(
        (&status["phase"], &status["reason"], bench.starts(&second).len()),
        (&json!("Failed"), &json!("OutOfcpu"), 0)
    );
    assert_eq!((&status["containerStatuses"], bench.reasons("second").await), (&Value::Null, vec!["OutOfcpu".into()]));
    assert_eq!(bench.summary("third").await, "Running up ready 0");
}

#[tokio::test(start_paused = true)]
async fn a_pod_waits_for_a_node_that_has_joined_but_not_yet_told_its_room() {
    let mut bench = Bench::new().await;
    bench.crash().await;
    let blank = Write::merge(&kinds::NODE, ObjectKey::cluster("n1"), &json!({"status": null}));
    bench.client.write(&blank.through(Subresource::Status)).await.unwrap();
    bench.create("p", one("run", "Always")).await;
    *bench.link.slow_path.lock() = "/api/v1/nodes/n1/status";
    bench.start().await;
    pass(6.0).await;
    assert_eq!(bench.summary("p").await, "Running up ready 0");
}

#[tokio::test(start_paused = true)]
async fn what_others_write_in_a_status_is_kept_repaired_or_obeyed() {
    let bench = Bench::new().await;
    bench.create("p", with(one("run", "Always"), json!({"readinessGates": [{"conditionType": "a.io/gate"}]}))).await;
    assert_eq!(condition(&bench.status("p").await, "Ready")["reason"], "ReadinessGatesNotReady");
    for (kind, status) in [("a.io/gate", "True"), ("Ready", "False")] {
        bench.patch_status("p", json!({"conditions": [{"type": kind, "status": status}]})).await;
        assert_eq!(bench.summary("p").await, "Running up ready 0", "{kind}");
    }
    bench.patch_status("p", json!({"phase": "Failed"})).await;
    assert_eq!(bench.summary("p").await, "Failed Error:143 0");
}
