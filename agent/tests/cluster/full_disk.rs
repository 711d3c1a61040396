//! A server whose disk is kept full by a program that takes every block that is freed.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::mpsc,
    thread,
    time::Duration,
};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace},
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::json;

use crate::harness::{Server, Site, eventually, object};

/// The kubeconfig cannot be rewritten on a full disk. The network is the test's own.
const SAME_PORT: [&str; 2] = ["--listen", "127.0.0.1:6443"];

struct Disk(PathBuf);

impl Disk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), Some("size=32m,mode=0700")).unwrap();
        Self(path)
    }

    /// Keeps the disk full until the result is dropped.
    fn fill(&self) -> mpsc::Sender<()> {
        let (mut file, (sender, stop)) = (File::create(self.0.join("filler")).unwrap(), mpsc::channel());
        let mut fill = move || while file.write_all(&[0; 4096]).is_ok() {};
        fill();
        thread::spawn(move || {
            while stop.recv_timeout(Duration::from_millis(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
                fill();
            }
        });
        sender
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

async fn create(maps: &Api<ConfigMap>, name: &str, size: usize) -> kube::Result<ConfigMap> {
    maps.create(&Default::default(), &object(json!({"metadata": {"name": name}, "data": {"a": "x".repeat(size)}})))
        .await
}

async fn create_until_refused(maps: &Api<ConfigMap>, prefix: &str) {
    for index in 0..100 {
        if let Err(error) = create(maps, &format!("{prefix}{index}"), 100_000).await {
            let kube::Error::Api(status) = error else { panic!("{error}") };
            return assert!(status.code == 507 && status.message.contains("disk"), "{status:?}");
        }
    }
    panic!("growth was never refused");
}

#[tokio::test]
async fn a_full_disk_stops_only_growth_even_across_a_restart_and_the_reserve_comes_back() {
    let Some(site) = Site::privileged() else { return };
    let disk = Disk::mount(site.path("data"));
    let mut server = Server::start(&site, &SAME_PORT).await;
    let leases = |server: &Server| Api::<Lease>::namespaced(server.client.clone(), "kube-node-lease");
    eventually("the node has a Lease", async || leases(&server).get_opt("till").await.unwrap()).await;

    for round in ["first", "second"] {
        let namespaces = Api::<Namespace>::all(server.client.clone());
        namespaces.create(&Default::default(), &object(json!({"metadata": {"name": round}}))).await.unwrap();
        let maps = Api::namespaced(server.client.clone(), round);
        create(&maps, "held", 900_000).await.unwrap();
        let finalizers = |list| Patch::Merge(json!({"metadata": {"finalizers": list}}));
        maps.patch("held", &PatchParams::default(), &finalizers(vec!["example.com/hold"])).await.unwrap();

        let filler = disk.fill();
        create_until_refused(&maps, "before").await;
        // Several times what the log holds.
        for letter in "abcdefgh".chars() {
            let same_size = Patch::Merge(json!({"data": {"a": letter.to_string().repeat(900_000)}}));
            maps.patch("held", &PatchParams::default(), &same_size).await.unwrap();
        }
        server.kill();
        let before = site.path("data/state.db").metadata().unwrap().len();
        if round == "second" {
            // As if the filler had won the race for the blocks that SQLite frees at a start.
            fs::rename(site.path("data/state.db-shm"), site.path("data/taken")).unwrap();
        }
        server = Server::start(&site, &SAME_PORT).await;
        assert!(round == "first" || site.log().contains("too full to share"), "{}", site.log());
        let maps = Api::namespaced(server.client.clone(), round);
        create_until_refused(&maps, "after").await;

        let renewal = async || leases(&server).get("till").await.unwrap().spec.unwrap().renew_time;
        let first = renewal().await;
        let namespaces = Api::<Namespace>::all(server.client.clone());
        namespaces.delete(round, &Default::default()).await.unwrap();
        eventually("the deletion is marked", async || maps.get("held").await.unwrap().metadata.deletion_timestamp)
            .await;
        maps.patch("held", &PatchParams::default(), &finalizers(vec![])).await.unwrap();
        eventually("the namespace is gone", async || namespaces.get_opt(round).await.unwrap().is_none().then_some(()))
            .await;
        if round == "first" {
            eventually("the Lease is renewed", async || (renewal().await != first).then_some(())).await;
        }

        drop(filler);
        fs::remove_file(disk.0.join("filler")).unwrap();
        let maps = server.api();
        for index in 0..3 {
            eventually("growth resumes", async || create(&maps, &format!("{round}{index}"), 900_000).await.ok()).await;
        }
        assert!(site.path("data/state.db").metadata().unwrap().len() > before);
    }
}

#[tokio::test]
async fn a_server_without_its_reserve_starts_on_a_full_disk_and_takes_it_when_there_is_room() {
    let Some(site) = Site::privileged() else { return };
    let (disk, log) = (Disk::mount(site.path("data")), site.path("data/state.db-wal"));
    let mut server = Server::start(&site, &SAME_PORT).await;
    create(&server.api(), "old", 1).await.unwrap();
    nix::sys::signal::kill(server.pid(), nix::sys::signal::SIGTERM).unwrap();
    eventually("the log is void", async || fs::read(&log).unwrap().starts_with(&[0; 32]).then_some(())).await;
    server.kill();
    fs::remove_file(&log).unwrap();

    let filler = disk.fill();
    let server = Server::start(&site, &SAME_PORT).await;
    server.api::<ConfigMap>().get("old").await.unwrap();
    create_until_refused(&server.api(), "refused").await;
    drop(filler);
    fs::remove_file(disk.0.join("filler")).unwrap();
    eventually("growth resumes", async || create(&server.api(), "new", 1).await.ok()).await;
    assert!(log.metadata().unwrap().len() >= 3 << 20);
}
