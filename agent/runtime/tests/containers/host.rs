//! What only host processes promise, and what is easiest to show with them.

use std::fs;

use coracle_runtime::{ContainerSpec, Error, ExitCause, SandboxSpec, check_kernel};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::{
    fixture::{Fixture, eventually, field, sigkill},
    machine::{CGROUPS, mount_fresh},
};

pub async fn a_full_disk_costs_only_output(f: Fixture) {
    mount_fresh("tmpfs", &f.folders.data, "size=256k");
    let filler = f.folders.data.join("filler");
    f.start("c", &format!("say kept flood 4 await {}/go exit 6", f.folder.display())).await;
    f.first_output("c").await;
    let refused = fs::write(&filler, vec![0; 1 << 20]).unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::StorageFull);
    fs::write(f.folder.join("go"), "").unwrap();
    let exit = f.runtime.wait("c").await.unwrap();
    assert_eq!((exit.code, exit.cause), (6, ExitCause::Exited));
    assert!(f.log("c").await.starts_with("kept"));

    // Once there is room, the exit is made to survive a boot.
    mount(None::<&str>, &f.folders.data, None::<&str>, MsFlags::MS_REMOUNT, Some("size=1m")).unwrap();
    f.runtime.containers().await.unwrap();
    fs::remove_dir_all(&f.folders.run).unwrap();
    assert_eq!(f.runtime.wait("c").await, Ok(exit));
}

pub async fn a_lost_container_is_listed_even_if_no_folder_takes_its_record(f: Fixture) {
    let folders = [&f.folders.data, &f.folders.run];
    folders.iter().for_each(|folder| mount_fresh("tmpfs", folder, ""));
    f.start("c", "pause").await;
    sigkill(f.processes("coracle-monitor")[0]);
    eventually(|| f.processes("coracle-monitor").is_empty()).await;
    for folder in folders {
        mount(None::<&str>, folder, None::<&str>, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, None::<&str>).unwrap();
    }
    assert_eq!(f.runtime.containers().await.unwrap()[0].exit.as_ref().unwrap().cause, ExitCause::Lost);
    assert_eq!(f.processes("probe"), [0; 0]);
}

pub async fn a_run_folder_that_survives_a_boot_is_cleared_of_environments(f: Fixture) {
    f.start("c", "pause").await;
    let (monitor, probe) = (f.processes("coracle-monitor")[0], f.processes("probe")[0]);
    [monitor, probe].into_iter().for_each(sigkill);
    eventually(|| f.processes("probe").is_empty()).await;
    // What a start leaves that had not come as far as its record.
    let (run, early) = (f.folders.run.join("host/c"), f.folders.run.join("host/early"));
    fs::create_dir_all(early.join("bundle")).unwrap();
    assert!(run.join("monitor.sock").exists() && run.join("bundle/plan.json").exists());

    let found = f.runtime.containers().await.unwrap();
    assert_eq!((found.len(), found[0].exit.as_ref().unwrap().cause), (1, ExitCause::Lost));
    assert!(!run.join("bundle").exists() && !early.exists());
    f.runtime.remove("c").await.unwrap();
    f.assert_nothing_is_left().await;
}

pub async fn root_may_choose_the_user(f: Fixture) {
    let mut spec = f.spec("c", "create /dev/stdout cat /proc/self/status").await;
    (spec.security.user, spec.security.group) = (Some(4321), Some(4322));
    spec.security.supplementary_groups = vec![7];
    let output = f.output_of(&spec).await;
    assert!(output.starts_with("ok\n"), "{output}");
    let expected = ["4321 4321 4321 4321", "4322 4322 4322 4322", "7 4322", "0000000000000000"];
    assert_eq!(["Uid", "Gid", "Groups", "CapEff"].map(|name| field(&output, name)), expected);
}

pub async fn missing_cgroups_are_named(f: Fixture) {
    assert_eq!(check_kernel(), Ok(()));
    umount2(CGROUPS, MntFlags::MNT_DETACH).unwrap();
    assert!(check_kernel().unwrap_err().to_string().contains("no cgroups are mounted"));
    assert_eq!(f.output_of(&f.spec("c", "say runs").await).await, "runs");
}

pub async fn what_cannot_be_honoured_is_refused_by_name(f: Fixture) {
    type Change = fn(&mut ContainerSpec);
    let changes: [(&str, Change); 7] = [
        ("mount", |spec| spec.mounts.push(Default::default())),
        ("capabilities.add", |spec| spec.security.add_capabilities.push("KILL".into())),
        ("capabilities.drop", |spec| spec.security.drop_capabilities.push("ALL".into())),
        ("readOnlyRootFilesystem", |spec| spec.security.read_only_root = true),
        ("seccompProfile", |spec| spec.security.seccomp = coracle_runtime::Profile::Default),
        ("runAsUser", |spec| spec.security.user = Some(0)),
        ("memory limit", |spec| spec.limits.memory_limit_bytes = Some(1 << 30)),
    ];
    for (name, change) in changes {
        let mut spec = f.spec("c", "exit 0").await;
        change(&mut spec);
        assert!(
            matches!(f.runtime.start(&spec).await, Err(Error::Config(message)) if message.contains(name)),
            "{name}"
        );
    }

    let tuned = SandboxSpec { sysctls: vec![("kernel.shm_rmid_forced".into(), "1".into())], ..Default::default() };
    assert!(
        matches!(f.runtime.ensure_sandbox(&tuned).await, Err(Error::Config(message)) if message.contains("sysctls"))
    );

    let oci = &f.runtimes.oci;
    let sandbox = oci.ensure_sandbox(&SandboxSpec { id: "pod".into(), ..Default::default() }).await;
    for error in [sandbox.unwrap_err(), oci.start(&f.spec("c", "exit 0").await).await.unwrap_err()] {
        assert!(error.to_string().contains("run coracle as root"), "{error}");
    }
    assert_eq!((oci.containers().await, oci.sandboxes().await), (Ok(Vec::new()), Ok(Vec::new())));
    f.assert_nothing_is_left().await;
}
