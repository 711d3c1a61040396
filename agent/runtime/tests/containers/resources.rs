//! Limits, weights, usage and the device filter, against the kernel's real controllers.

use std::{
    fs,
    path::{Path, PathBuf},
};

use coracle_runtime::{ExitCause, Group, Limits};
use futures_util::future::join_all;

use crate::{
    fixture::{Fixture, LONG, entries},
    machine::CGROUPS,
};

const MIB: u64 = 1 << 20;

fn is_unified() -> bool {
    Path::new(CGROUPS).join("cgroup.controllers").exists()
}

fn hierarchy(controller: &str) -> PathBuf {
    Path::new(CGROUPS).join(if is_unified() { "" } else { controller })
}

/// The cgroup of the container `id`, directly inside `group`.
fn cgroup(controller: &str, group: &str, id: &str) -> PathBuf {
    let all = entries(&hierarchy(controller).join("coracle").join(group));
    all.into_iter().find(|folder| folder.to_str().unwrap().ends_with(&format!("-{id}"))).unwrap()
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap().trim().to_owned()
}

async fn start(f: &Fixture, id: &str, steps: &str, limits: Limits) {
    let mut spec = f.spec(id, steps).await;
    spec.limits = limits;
    f.runtime.start(&spec).await.unwrap();
    f.first_output(id).await;
}

pub async fn limits_reach_the_kernel_and_a_busy_program_is_throttled(f: Fixture) {
    let limits = Limits {
        cpu_request_millis: 250,
        cpu_limit_millis: Some(250),
        memory_limit_bytes: Some(64 * MIB),
        ..Default::default()
    };
    start(&f, "c", "spin 500 say spun pause", limits).await;
    let files: &[_] = match is_unified() {
        true => {
            &[("cpu.weight", "10"), ("cpu.max", "25000 100000"), ("memory.max", "67108864"), ("memory.oom.group", "1")]
        }
        false => &[
            ("cpu.shares", "256"),
            ("cpu.cfs_quota_us", "25000"),
            ("cpu.cfs_period_us", "100000"),
            ("memory.limit_in_bytes", "67108864"),
        ],
    };
    for (file, value) in files {
        assert_eq!(read(cgroup(file.split('.').next().unwrap(), "", "c").join(file)), *value, "{file}");
    }
    // A kernel that does not count swap has neither file.
    for (file, value) in [("memory.swap.max", "0"), ("memory.memsw.limit_in_bytes", "67108864")] {
        let path = cgroup("memory", "", "c").join(file);
        assert!(!path.exists() || read(path) == value, "{file}");
    }
    let counts = read(cgroup("cpu", "", "c").join("cpu.stat"));
    assert!(counts.contains("nr_throttled ") && !counts.contains("nr_throttled 0\n"), "{counts}");
    f.runtime.remove("c").await.unwrap();
    f.assert_nothing_is_left().await;
}

pub async fn best_effort_containers_share_the_least_weight(f: Fixture) {
    for id in ["a", "b"] {
        start(&f, id, "say up pause", Limits { group: Group::BestEffort, ..Default::default() }).await;
        assert_ne!(read(cgroup("cpu", "besteffort", id).join("cgroup.procs")), "");
    }
    let (file, least) = if is_unified() { ("cpu.weight", "1") } else { ("cpu.shares", "2") };
    assert_eq!(read(hierarchy("cpu").join("coracle/besteffort").join(file)), least);
    let membership = "cat /proc/self/cgroup";
    assert!(f.is_host() || f.run_in("a", membership).await.lines().all(|line| line.ends_with(":/")));
    for own in entries(Path::new(CGROUPS)).iter().filter(|it| it.join("tasks").exists() && !f.is_host()) {
        let controller = own.file_name().unwrap().to_str().unwrap();
        assert_ne!(read(cgroup(controller, "besteffort", "a").join("tasks")), "", "{controller}");
    }
    if let Ok(processors) = fs::read_to_string(format!("{CGROUPS}/cpuset/cpuset.cpus")) {
        assert_eq!(f.run_in("a", &format!("cat {CGROUPS}/cpuset/cpuset.cpus")).await, processors);
    }
    assert!(f.runtime.usage("a").await.unwrap().memory_bytes > 0);

    for id in ["a", "b"] {
        f.runtime.remove(id).await.unwrap();
    }
    // The tier itself stays, and can be deleted only if it is empty.
    for hierarchy in entries(Path::new(CGROUPS)).into_iter().chain([CGROUPS.into()]) {
        let _ = fs::remove_dir(hierarchy.join("coracle/besteffort"));
    }
    f.assert_nothing_is_left().await;
}

fn sharing(memory_bytes: u64) -> Limits {
    let group =
        Group::Sandbox { cpu_request_millis: 500, cpu_limit_millis: Some(900), memory_limit_bytes: Some(memory_bytes) };
    Limits { group, ..Default::default() }
}

pub async fn a_sandboxs_limit_binds_its_containers_together(f: Fixture) {
    // Either would fit alone.
    start(&f, "first", "hog say full pause", Limits { oom_score_adjustment: 1000, ..sharing(400 * MIB) }).await;
    let (file, quota) = if is_unified() { ("cpu.max", "90000 100000") } else { ("cpu.cfs_quota_us", "90000") };
    assert_eq!(read(hierarchy("cpu").join("coracle/pod-pod").join(file)), quota);
    start(&f, "second", "say up hog pause", sharing(400 * MIB)).await;
    let exit = f.runtime.wait("first").await.unwrap();
    assert_eq!((exit.code, exit.cause), (137, ExitCause::OutOfMemory));
    for id in ["first", "second"] {
        f.runtime.remove(id).await.unwrap();
    }
    f.assert_nothing_is_left().await;
}

pub async fn a_sandboxs_group_comes_and_goes_while_its_containers_do(f: Fixture) {
    let template = f.spec("c", "say ran").await;
    let lane = async |lane: u32| {
        let mut spec = template.clone();
        (spec.id, spec.limits) = (format!("c{lane}"), sharing(400 * MIB));
        for _ in 0..4 {
            assert_eq!(f.output_of(&spec).await, "ran");
        }
    };
    join_all((0..3).map(lane)).await;
    f.assert_nothing_is_left().await;
}

pub async fn running_out_of_memory_kills_every_process_only_on_version_2(f: Fixture) {
    start(&f, "c", "say up pause", Limits { memory_limit_bytes: Some(32 * MIB), ..Default::default() }).await;
    let command = f.runtime.run_in("c", &f.argv("hog"), LONG).await;
    if is_unified() {
        let exit = f.runtime.wait("c").await.unwrap();
        assert_eq!((exit.code, exit.cause), (137, ExitCause::OutOfMemory));
    } else {
        assert_eq!(command.unwrap().code, Some(137));
        assert_eq!(f.run_in("c", "say alive").await, "alive");
    }
    f.runtime.remove("c").await.unwrap();
    f.assert_nothing_is_left().await;
}

pub async fn usage_counts_every_process_of_one_container(f: Fixture) {
    start(&f, "idle", "say up pause", Limits::default()).await;
    start(&f, "busy", "spin 300 hog say full pause", Limits::default()).await;
    let (idle, busy) = (f.runtime.usage("idle").await.unwrap(), f.runtime.usage("busy").await.unwrap());
    assert!((1..64 * MIB).contains(&idle.memory_bytes), "{idle:?}");
    assert!((256 * MIB..320 * MIB).contains(&busy.memory_bytes), "{busy:?}");
    assert!((250_000_000..60_000_000_000).contains(&busy.cpu_nanos), "{busy:?}");

    f.run_in("idle", "spin 300").await;
    let later = f.runtime.usage("idle").await.unwrap();
    assert!(later.cpu_nanos >= idle.cpu_nanos + 250_000_000, "a process that has ended still counts: {later:?}");
    // It may have been on its way to the pause at the first look.
    let since = f.runtime.usage("busy").await.unwrap().cpu_nanos - busy.cpu_nanos;
    assert!(since < 100_000_000, "another container's work does not count: {since}");
    for id in ["idle", "busy"] {
        f.runtime.remove(id).await.unwrap();
        assert!(f.runtime.usage(id).await.is_err());
    }
}

pub async fn only_a_privileged_container_opens_every_device(f: Fixture) {
    // No driver has this number, so an open that passes the filter fails in another way.
    let mut spec = f.spec("c", "device 200").await;
    assert_eq!(f.output_of(&spec).await, "ok\nOperation not permitted\n");
    spec.security.privileged = true;
    assert_eq!(f.output_of(&spec).await, "ok\nNo such device or address\n");
}

/// As when coracle is the first process of a container.
pub async fn controllers_are_passed_on_from_a_root_that_has_processes(f: Fixture) {
    let root = Path::new(CGROUPS);
    fs::write(root.join("cgroup.procs"), "0").unwrap();
    start(&f, "c", "say up pause", Limits::default()).await;
    let wanted = |folder: &Path| {
        let offered = read(folder.join("cgroup.controllers"));
        ["cpu", "memory", "pids"].map(|name| offered.split(' ').any(|one| one == name))
    };
    assert_eq!(wanted(&cgroup("", "", "c")), wanted(root));
    assert_eq!(read(cgroup("", "", "c").join("cgroup.type")), "domain");
    f.runtime.remove("c").await.unwrap();
    f.assert_nothing_is_left().await;
}
