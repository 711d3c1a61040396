use super::*;

#[tokio::test(start_paused = true)]
async fn pods_go_on_while_the_server_is_away_and_are_reported_soon_after_it_returns() {
    let bench = Bench::new().await;
    let crashing = bench.create("crashing", one("exit 1 1", "Always")).await;
    bench.create("job", one("exit 3 20", "Never")).await;
    bench.create("deleted", one("run", "Always")).await;
    bench.set_link(false);
    bench.delete("deleted", None).await;
    pass(200.0).await;
    assert_eq!((bench.starts(&crashing).len(), &*bench.summary("job").await), (6, "Running up ready 0"));
    bench.set_link(true);
    pass(8.0).await;
    assert_eq!(
        [bench.summary("crashing").await, bench.summary("job").await],
        ["Running CrashLoopBackOff 5", "Failed Error:3 0"]
    );
    assert!(bench.pod("deleted").await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_restarted_node_adopts_what_runs_and_learns_what_ended() {
    let mut bench = Bench::new().await;
    let probed =
        with(container("main", "run"), json!({"readinessProbe": {"exec": {"command": ["x"]}, "successThreshold": 2}}));
    let steady = bench.create("steady", json!({"containers": [probed]})).await;
    let late = bench.create("late", one("exit 3 15", "Never")).await;
    let crashing = bench.create("crashing", one("exit 1 0", "Always")).await;
    pass(11.0).await;
    let before = bench.pod("steady").await.unwrap().revision();
    bench.crash().await;
    pass(9.0).await;
    bench.start().await;
    pass(60.0).await;
    assert_eq!(
        (bench.pod("steady").await.unwrap().revision(), &*bench.summary("steady").await),
        (before, "Running up ready 0")
    );
    assert_eq!(bench.summary("late").await, "Failed Error:3 0");
    assert_eq!(
        (bench.starts(&steady).len(), bench.starts(&late).len(), gaps(bench.starts(&crashing))),
        (1, 1, vec![0, 10, 20, 40])
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_power_cut_pods_start_with_no_server_but_none_runs_twice_that_must_not() {
    for (erase, lost) in [(false, "Failed Unknown:255 0"), (true, "Failed ContainerStatusUnknown:137 0")] {
        let mut bench = Bench::new().await;
        let daemon = bench
            .create("daemon", with(one("run", "Always"), json!({"initContainers": [container("init", "exit 0 0")]})))
            .await;
        let once = bench.create("once", one("run", "Never")).await;
        let done = bench.create("done", one("exit 0 5", "OnFailure")).await;
        bench.set_link(false);
        pass(5.0).await;
        bench.crash().await;
        bench.host.cut_power(erase);
        bench.start().await;
        let counts = || [&daemon, &once, &done].map(|uid| bench.starts(uid).len());
        assert_eq!(counts(), [4, 1, 1]);
        bench.set_link(true);
        pass(20.0).await;
        let summaries = [bench.summary("daemon").await, bench.summary("once").await, bench.summary("done").await];
        assert_eq!(summaries, ["Running up ready 1", lost, "Succeeded Completed:0 0"]);
        assert_eq!(counts(), [4, 1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_intent_is_carried_out_after_a_crash_but_not_after_a_power_cut() {
    for (cuts_power, summary, starts) in
        [(false, "Running up ready 0", 1), (true, "Failed ContainerStatusUnknown:137 0", 0)]
    {
        let mut bench = Bench::new().await;
        bench.host.machine.set_save_time(Duration::from_secs(1));
        let uid = bench.create("p", one("run", "Never")).await;
        bench.crash().await;
        if cuts_power {
            bench.host.cut_power(true);
        }
        bench.start().await;
        pass(5.0).await;
        assert_eq!((&*bench.summary("p").await, bench.starts(&uid).len()), (summary, starts));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_removed_until_the_server_has_listed_the_pods() {
    let mut bench = Bench::new().await;
    bench.create("whole", one("run", "Always")).await;
    let torn = bench.create("torn", one("run", "Always")).await;
    bench.crash().await;
    bench.host.machine.damage_record(&torn);
    bench.delete("whole", Some(0)).await;
    bench.delete("torn", Some(0)).await;
    bench.set_link(false);
    bench.start().await;
    pass(600.0).await;
    assert_eq!(bench.host.oci.running().len(), 2);
    bench.set_link(true);
    pass(10.0).await;
    assert_eq!(bench.host.traces(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_record_is_damaged_is_not_run_again() {
    for (cuts_power, summary) in [(false, "Running up ready 0"), (true, "Failed ContainerStatusUnknown:137 0")] {
        let mut bench = Bench::new().await;
        let uid = bench.create("p", one("run", "Never")).await;
        bench.crash().await;
        bench.host.machine.damage_record(&uid);
        if cuts_power {
            bench.host.cut_power(true);
        }
        bench.start().await;
        pass(5.0).await;
        assert_eq!((&*bench.summary("p").await, bench.starts(&uid).len()), (summary, 1));
        let stored = crate::Machine::records(&*bench.host.machine).await.unwrap();
        assert!(crate::record::decode::<crate::record::PodRecord>(&stored[&uid]).is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_holds_back_only_the_pods_that_must_not_run_twice() {
    let bench = Bench::new().await;
    bench.host.machine.set_full(true);
    bench.create("once", one("run", "Never")).await;
    bench.create("daemon", one("run", "Always")).await;
    pass(25.0).await;
    assert_eq!(
        [bench.summary("once").await, bench.summary("daemon").await],
        ["Pending CreateContainerError 0", "Running up ready 0"]
    );
    bench.host.machine.set_full(false);
    pass(10.0).await;
    assert_eq!(bench.summary("once").await, "Running up ready 0");
}

#[tokio::test(start_paused = true)]
async fn a_step_of_the_clock_changes_no_delay() {
    let bench = Bench::new().await;
    let uid = bench.create("p", one("exit 1 0", "Always")).await;
    for hours in [-24, 48, -100] {
        pass(12.0).await;
        bench.clock.step(coracle_clock::SignedDuration::from_hours(hours));
    }
    pass(40.0).await;
    assert_eq!(gaps(bench.starts(&uid)), [0, 10, 20, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_does_not_bring_back_a_pod_that_was_deleted_by_force() {
    let mut bench = Bench::new().await;
    let uid = bench.create("p", one("run", "Always")).await;
    bench.delete("p", Some(0)).await;
    assert_eq!(bench.host.traces(), [""; 0]);
    bench.crash().await;
    bench.host.cut_power(false);
    bench.set_link(false);
    bench.start().await;
    pass(60.0).await;
    assert_eq!(bench.starts(&uid).len(), 1);
    bench.set_link(true);
    pass(10.0).await;
    assert_eq!(bench.host.traces(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_links_of_another_coracle_on_the_machine_are_left_alone() {
    use coracle_net::Network;
    let mut bench = Bench::new().await;
    bench.crash().await;
    bench.host.network.ensure_attached("theirs", "/net".as_ref(), "10.42.0.0/24".parse().unwrap()).await.unwrap();
    bench.start().await;
    pass(10.0).await;
    assert_eq!(bench.host.traces(), ["link theirs"]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_on_the_last_deletion_does_not_leave_a_pod_terminating() {
    let bench = Bench::new().await;
    bench.create("p", one("serve", "Always")).await;
    *bench.link.is_contended.lock() = true;
    bench.delete("p", None).await;
    pass(5.0).await;
    assert_eq!(bench.take_writes().iter().filter(|write| write.starts_with("DELETE")).count(), 2);
    assert!(bench.pod("p").await.is_none());
}

#[tokio::test(start_paused = true)]
async fn after_a_power_cut_each_pod_has_its_former_address() {
    let mut bench = Bench::new().await;
    let names = ["a", "b", "c", "d"];
    // The lowest address is free again, so no order of attaching gives the same addresses by chance.
    for name in ["gone"].into_iter().chain(names) {
        bench.create(name, one("run", "Always")).await;
    }
    bench.delete("gone", Some(0)).await;
    pass(5.0).await;
    bench.set_link(false);
    bench.crash().await;
    bench.host.cut_power(true);
    bench.start().await;
    bench.set_link(true);
    pass(20.0).await;
    for (name, host) in names.into_iter().zip(3..) {
        assert_eq!(bench.summary(name).await, "Running up ready 1");
        assert_eq!(bench.status(name).await["podIP"], format!("10.42.0.{host}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_is_served_from_the_first_moment_after_a_restart() {
    let mut bench = Bench::new().await;
    bench.create("p", one("run", "Always")).await;
    bench.crash().await;
    bench.spawn_node();
    assert_eq!(bench.log("p/main").await, (200, "run 0".into()));
}

#[tokio::test(start_paused = true)]
async fn a_slow_sandbox_holds_back_a_deletion_but_not_an_outcome() {
    let bench = Bench::new().await;
    *bench.host.network.detach_time.lock() = Duration::from_secs(30);
    bench.create("done", one("exit 0 1", "Never")).await;
    bench.create("deleted", one("run", "Always")).await;
    // Its deletion overtakes the report of its end.
    bench.create("both", one("exit 0 1", "Never")).await;
    *bench.link.slow_path.lock() = "/api/v1/namespaces/default/pods/both/status";
    pass(2.0).await;
    bench.delete("deleted", None).await;
    bench.delete("both", None).await;
    pass(27.0).await;
    assert_eq!(bench.summary("done").await, "Succeeded Completed:0 0");
    assert!(bench.pod("deleted").await.is_some() && bench.pod("both").await.is_some());
    pass(15.0).await;
    assert!(bench.pod("deleted").await.is_none() && bench.pod("both").await.is_none());
}
