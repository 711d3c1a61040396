use std::time::Duration;

use coracle_client::{Object, ObjectKey};
use coracle_clock::Instant;
use coracle_model::kinds;
use coracle_runtime::{Room, Runtime};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, from_value, json};

use super::{
    Pressure,
    Resource::{self, *},
    gauge::Gauge,
    plan::{self, Holder},
};
use crate::{
    admission::pressure_refusal,
    fake::Script,
    machine::{Level, Levels},
    tests::{Bench, condition, container, one, pass, with},
};

const MI: u64 = 1 << 20;
const CRITICAL: i32 = 2_000_000_000;

/// Its threshold is 20 MiB.
fn disk(available: u64) -> Levels {
    Levels { disk: Level::new(400 * MI, available * MI), ..Levels::default() }
}

fn pod(name: &str, priority: i32, request: u64) -> Pod {
    let requests = json!({"memory": format!("{request}Mi"), "ephemeral-storage": format!("{request}Mi")});
    let spec = json!({"priority": priority, "containers": [{"name": "main", "resources": {"requests": requests}}]});
    from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

#[test]
fn thresholds_fit_small_machines_and_large_ones() {
    let mebibytes = |resource: Resource, capacity: u64| resource.threshold(capacity * MI) / MI;
    assert_eq!([mebibytes(Memory, 256), mebibytes(Memory, 8192)], [25, 100]);
    assert_eq!([mebibytes(Disk, 512), mebibytes(Disk, 500_000)], [25, 1024]);
    let unknown = Gauge::default().observe(&Levels::default(), Instant::now());
    assert_eq!(unknown, Pressure::default(), "such as the inodes of btrfs");
}

#[test]
fn a_condition_ends_at_once_with_ample_room_and_after_five_minutes_with_just_enough() {
    let (mut gauge, start) = (Gauge::default(), Instant::now());
    for (second, available, holds) in [
        (0, 20, false),
        (10, 19, true),
        (20, 29, true),
        (30, 30, false),
        (40, 21, false),
        (50, 0, true),
        (349, 21, true),
        (350, 21, false),
    ] {
        assert_eq!(gauge.observe(&disk(available), start + Duration::from_secs(second)).disk, holds, "{second}");
    }
    assert!(gauge.observe(&Levels { inodes: Level::new(1000, 49), ..disk(400) }, start).disk);
}

#[test]
fn pods_go_in_kubernetes_order_but_for_a_disk_only_if_that_helps() {
    // Each pod is its priority, its request and its use. 20 MiB of the disk must be freed.
    for (case, resource, pods, expected) in [
        ("above the request first", Memory, vec![(0, 90, 80), (9, 10, 11)], Some(1)),
        ("then by priority", Memory, vec![(5, 0, 80), (1, 0, 2)], Some(1)),
        ("then by excess", Memory, vec![(0, 70, 80), (0, 0, 20)], Some(1)),
        ("within requests, too", Memory, vec![(0, 90, 10), (0, 90, 80)], Some(1)),
        ("never a critical one", Memory, vec![(CRITICAL, 0, 80)], None),
        ("nor one that uses nothing", Memory, vec![(0, 0, 0), (9, 0, 1)], Some(1)),
        ("ids have no requests", Processes, vec![(0, 0, 5), (0, 90, 6), (1, 0, 70)], Some(1)),
        ("something else filled it", Disk, vec![(0, 0, 9), (0, 0, 10)], None),
        ("a critical pod did", Disk, vec![(CRITICAL, 0, 300), (0, 0, 1)], None),
        ("together they are enough", Disk, vec![(1, 0, 11), (0, 0, 9)], Some(1)),
        ("a small one makes no difference", Disk, vec![(0, 0, 1), (9, 0, 300)], Some(1)),
        ("a sufficient one goes by priority", Disk, vec![(9, 0, 300), (0, 0, 20)], Some(1)),
        ("of two small ones the lower", Disk, vec![(1, 0, 5), (0, 0, 5), (9, 0, 15)], Some(1)),
    ] {
        let objects: Vec<_> = pods.iter().enumerate().map(|(n, it)| pod(&n.to_string(), it.0, it.1)).collect();
        let holder = |(pod, it): (_, &(_, _, u64))| Holder { pod, containers: vec![("main", it.2 * MI)], volumes: 0 };
        let holders: Vec<_> = objects.iter().zip(&pods).map(holder).collect();
        let victim = plan::victim(resource, disk(0).disk, &holders);
        assert_eq!(victim.map(|victim| victim.pod.name().parse().unwrap()), expected, "{case}");
    }
}

#[test]
fn a_disk_needs_more_than_a_trifle_and_also_what_root_has_overdrawn() {
    assert_eq!(plan::need(Disk, disk(19).disk), 5 * MI);
    assert_eq!(plan::need(Disk, Level { overdrawn: 7 * MI, ..disk(0).disk }), 27 * MI);
}

#[test]
fn each_pressure_refuses_whom_kubernetes_refuses() {
    let calm = Pressure::default();
    let (memory, tolerant) = (Pressure { memory: true, ..calm }, json!({"tolerations": [{"operator": "Exists"}]}));
    for (pressure, class, spec, conditions) in [
        (calm, "BestEffort", json!({}), None),
        (memory, "BestEffort", json!({}), Some("MemoryPressure")),
        (memory, "BestEffort", tolerant.clone(), None),
        (memory, "Burstable", json!({}), None),
        (Pressure { disk: true, ..memory }, "Guaranteed", tolerant, Some("MemoryPressure DiskPressure")),
        (Pressure { processes: true, ..calm }, "Guaranteed", json!({}), Some("PIDPressure")),
        (Pressure { disk: true, ..calm }, "BestEffort", json!({"priority": CRITICAL}), None),
    ] {
        let pod = json!({"spec": with(spec, json!({"containers": []})), "status": {"qosClass": class}});
        let message = pressure_refusal(&from_value(pod).unwrap(), pressure).and_then(|verdict| verdict.message);
        assert_eq!(message, conditions.map(|names| format!("Pod was rejected: The node had condition: [{names}]. ")));
    }
}

async fn node_condition(bench: &Bench, kind: &str) -> Value {
    let node = bench.client.get_as::<Value>(&kinds::NODE, &ObjectKey::cluster("n1")).await.unwrap().unwrap();
    condition(&node["status"], kind)["reason"].clone()
}

fn fill(bench: &Bench, uid: &str, container: &str, mebibytes: u64) {
    let folder = bench.host.oci.folder(&format!("{uid}_{container}_0"));
    bench.host.machine.set_room_taken(folder, Room { bytes: mebibytes * MI, inodes: 1 });
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_something_else_filled_refuses_new_pods_evicts_none_and_recovers_promptly() {
    let mut bench = Bench::new().await;
    let uid = bench.create("steady", one("run", "Always")).await;
    bench.create("done", one("exit 0 0", "Never")).await;
    fill(&bench, &uid, "main", 1);
    bench.host.machine.set_levels(disk(0));
    pass(12.0).await;
    assert_eq!(node_condition(&bench, "DiskPressure").await, "KubeletHasDiskPressure");
    bench.create("late", one("run", "Always")).await;
    bench.crash().await;
    bench.start().await;
    pass(600.0).await;
    assert_eq!(bench.status("late").await["reason"], "Evicted");
    assert_eq!(bench.summary("steady").await, "Running up ready 0");
    assert_eq!(bench.log("done/main").await.1, "run 0");

    bench.host.machine.set_levels(disk(300));
    pass(1.0).await;
    assert_eq!(node_condition(&bench, "DiskPressure").await, "KubeletHasNoDiskPressure");
    let events = bench.reasons("n1").await;
    for reason in ["NodeHasDiskPressure", "EvictionThresholdMet", "NodeHasNoDiskPressure"] {
        assert!(events.iter().any(|event| event == reason), "{reason}: {events:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_logs_of_ended_containers_go_before_any_pod() {
    let bench = Bench::new().await;
    let uid = bench.create("writer", one("run", "Always")).await;
    fill(&bench, &uid, "main", 300);
    bench.host.oci.script(|_| Script { log: "x".repeat(6 << 20), ..Script::exit(0, Duration::ZERO) });
    bench.create("done", one("run", "Never")).await;
    bench.host.machine.set_levels(disk(19));
    pass(12.0).await;
    assert_eq!(bench.log("done/main").await, (200, String::new()));
    assert_eq!(bench.summary("writer").await, "Running up ready 0");
    pass(10.0).await;
    let status = bench.status("writer").await;
    assert_eq!(
        status["message"],
        "The node was low on resource: ephemeral-storage. Threshold quantity: 20Mi, available: 19Mi. \
         Container main was using 300Mi, request is 0, has larger consumption of ephemeral-storage. "
    );
    assert_eq!(condition(&status, "DisruptionTarget")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn memory_is_freed_one_pod_at_a_time_with_no_server() {
    let bench = Bench::new().await;
    let small = bench.create("small", one("run", "Always")).await;
    bench.host.oci.script(|_| Script { memory_bytes: 200 * MI, ..Script::default() });
    bench.create("large", one("run", "Always")).await;
    bench.set_link(false);
    bench.host.machine.set_levels(Levels { memory: Level::new(256 * MI, MI), ..Levels::default() });
    for _ in 0..120 {
        if bench.host.oci.running().len() == 2 {
            pass(0.1).await;
        }
    }
    bench.host.machine.set_levels(Levels::default());
    pass(60.0).await;
    assert_eq!(bench.host.oci.running(), [format!("{small}_main_0")]);
    bench.set_link(true);
    pass(60.0).await;
    assert_eq!(bench.status("large").await["reason"], "Evicted");
}

#[tokio::test(start_paused = true)]
async fn storage_limits_hold_for_each_container_and_for_the_pod_with_its_volumes() {
    let bench = Bench::new().await;
    let limited = |name| with(container(name, "run"), json!({"resources": {"limits": {"ephemeral-storage": "10Mi"}}}));
    let spec = json!({"containers": [limited("a"), limited("b")], "volumes": [{"name": "v", "emptyDir": {}}]});
    let cases = [
        ("within", 10, 10, Value::Null),
        ("container", 11, 0, "Container a exceeded its local ephemeral storage limit \"10Mi\". ".into()),
        ("pod", 10, 11, "Pod ephemeral local storage usage exceeds the total limit of containers 20Mi. ".into()),
    ];
    for (name, layer, volume, message) in cases {
        let uid = bench.create(name, spec.clone()).await;
        fill(&bench, &uid, "a", layer);
        bench.host.machine.set_volume_bytes(&uid, "v", volume * MI);
        pass(25.0).await;
        assert_eq!(bench.status(name).await["message"], message, "{name}");
    }
}
