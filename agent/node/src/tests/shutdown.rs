//! The machine goes down in good order.

use super::*;

async fn shut_down(bench: &Bench) -> u64 {
    let began = Instant::now();
    bench.node.as_ref().unwrap().0.shut_down().await;
    began.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn pods_stop_within_a_bound_and_all_that_may_start_again_after_the_boot() {
    let mut bench = Bench::new().await;
    // Each ends with 0 when it is asked to, but for the one that never does.
    bench.host.oci.script(|spec| Script {
        obeys: (spec.argv[0] == "run").then_some((Duration::from_secs(3), 0)),
        ..Script::default()
    });
    let names = ["Always", "OnFailure", "Never"].map(|policy| (policy.to_lowercase(), policy));
    for (name, policy) in &names {
        bench.create(name, one("run", policy)).await;
    }
    bench.create("stubborn", with(one("stubborn", "Always"), json!({"terminationGracePeriodSeconds": 3600}))).await;
    assert_eq!(shut_down(&bench).await, 30);
    let late = bench.create("late", one("run", "Always")).await;
    pass(600.0).await;
    for (name, code) in [("always", 0), ("onfailure", 0), ("stubborn", 137)] {
        assert_eq!(bench.summary(name).await, "Running NodeShutdown 0");
        assert_eq!(bench.status(name).await["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], code);
    }
    assert_eq!(bench.starts(&late), []);
    let never = bench.status("never").await;
    assert_eq!((&never["phase"], &never["reason"]), (&json!("Failed"), &json!("Terminated")));
    assert_eq!(condition(&never, "DisruptionTarget")["reason"], "TerminationByKubelet");

    bench.crash().await;
    bench.host.cut_power(false);
    bench.start().await;
    pass(1.0).await;
    for (name, summary) in [("always", 1), ("onfailure", 1), ("stubborn", 1), ("late", 0)] {
        assert_eq!(bench.summary(name).await, format!("Running up ready {summary}"), "{name}");
    }
    assert_eq!(bench.summary("never").await, "Failed Completed:0 0");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_takes_as_long_as_the_pods_do_and_hardly_waits_for_a_server() {
    for (has_link, seconds) in [(true, 3), (false, 5)] {
        let bench = Bench::new().await;
        bench.host.oci.script(|_| Script { obeys: Some((Duration::from_secs(3), 0)), ..Script::default() });
        bench.create("p", one("run", "Always")).await;
        bench.set_link(has_link);
        assert_eq!(shut_down(&bench).await, seconds);
    }
}
