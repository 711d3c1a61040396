//! Power cuts at random moments. `CORACLE_TEST_CUTS` sets their number, and `CORACLE_TEST_SEED` the choices; what
//! coracle has reached at a chosen moment still varies with the machine.
//!
//! One cluster lives through each scene in turn, and then the disk is erased, and the device joins another.

use std::{
    env, fs,
    io::{self, Write},
    time::Instant,
};

use coracle_clock::Random;
use coracle_testkit::Registry;
use kube::{Client, config::Kubeconfig};

use super::{
    agents::Hub,
    device::{Boot, Device, Started, connect},
    ledger::Ledger,
    switch::{SCENES, Scene, Switch},
    workload::{Image, Pods, start_registry, wait_for},
};

#[tokio::test]
async fn no_cut_loses_a_write_spoils_an_image_repeats_a_pod_or_keeps_the_node_down() {
    let Some(device) = Device::new() else { return };
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (cuts, seed) = (setting("CORACLE_TEST_CUTS", 2 * SCENES.len()), setting("CORACLE_TEST_SEED", 1));
    let (mut switch, hub) = (Switch::new(seed as u64), Hub::new());
    let (began, mut writes, mut pods) = (Instant::now(), 0, 0);
    for first in (0..cuts).step_by(SCENES.len()) {
        let scenes = &SCENES[..SCENES.len().min(cuts - first)];
        let mut cluster = Cluster::cut_first_start(&device, &mut switch).await;
        for scene in scenes {
            cluster = match scene {
                Scene::Pull => cluster.cut_pull(&mut switch).await,
                Scene::Writes => cluster.cut_writes(&mut switch).await,
                Scene::Import => cluster.cut_import(&mut switch).await,
                Scene::PodStarts => cluster.cut_pod_starts(&mut switch).await,
                Scene::Restore => cluster.cut_restore(&mut switch).await,
                Scene::FirstStart | Scene::Join => cluster,
            };
        }
        writes += cluster.promises.ledger.acknowledgements();
        pods += cluster.promises.pods.count();
        drop(cluster);
        if scenes.contains(&Scene::Join) {
            hub.cut_join(&device, &mut switch).await;
        }
    }
    let seconds = began.elapsed().as_secs();
    let totals = format!("{cuts} cuts in {seconds} s, seed {seed}: {writes} acknowledged writes, {pods} pods");
    // Not captured by the harness.
    write!(io::stderr(), "{totals}\n{}", switch.tally()).unwrap();
}

/// What must hold after every boot.
struct Promises<'a> {
    device: &'a Device,
    /// The first that was handed out.
    kubeconfig: Kubeconfig,
    ledger: Ledger,
    pods: Pods<'a>,
    /// The newest that the node was seen to have.
    image: Image,
}

/// A server that is up, and has been checked.
struct Cluster<'a> {
    client: Client,
    registry: Registry,
    server: Started,
    boot: Boot<'a>,
    promises: Promises<'a>,
}

impl<'a> Cluster<'a> {
    async fn cut_first_start(device: &'a Device, switch: &mut Switch) -> Self {
        let mut boot = device.boot();
        boot.erase();
        drop(start_registry(device));
        let served = switch.race(Scene::FirstStart, boot.serve()).await;
        let kubeconfig = served.map(|outcome| outcome.map(|_| boot.kubeconfig()).unwrap());
        switch.cut(boot);

        let (mut boot, registry) = (device.boot(), start_registry(device));
        let server = boot.serve().await.unwrap();
        let kubeconfig = kubeconfig.unwrap_or_else(|| boot.kubeconfig());
        let (ledger, pods, image) = (Ledger::default(), Pods::new(device), Image::new("first"));
        let promises = Promises { device, kubeconfig, ledger, pods, image };
        let mut cluster = Self::check(boot, server, registry, promises, &[]).await;
        cluster.prove("IfNotPresent").await;
        cluster
    }

    async fn cut_pull(mut self, switch: &mut Switch) -> Self {
        self.promises.image = Image::new("pulled");
        let Promises { pods, image, .. } = &mut self.promises;
        image.push(&self.registry);
        let pull = async {
            let name = pods.create(&self.client, image, "IfNotPresent", "true").await.unwrap();
            wait_for(&self.client, &name, |pod| pod["status"]["phase"] != "Pending").await.unwrap();
        };
        let pulled = switch.race(Scene::Pull, pull).await.is_some();
        let mut cluster = self.cut_and_boot(switch).await;
        cluster.prove(if pulled { "Never" } else { "IfNotPresent" }).await;
        cluster
    }

    async fn cut_writes(mut self, switch: &mut Switch) -> Self {
        let random = Random::seeded(switch.random.u64());
        self.promises.ledger.write(&self.client, &random, 1).await;
        switch.race(Scene::Writes, self.promises.ledger.write(&self.client, &random, 20)).await;
        let mut cluster = self.cut_and_boot(switch).await;
        cluster.prove("Never").await;
        cluster
    }

    async fn cut_import(mut self, switch: &mut Switch) -> Self {
        let image = Image::new("imported");
        let import = ["image", "import", &image.save(self.promises.device)];
        let imported = switch.race(Scene::Import, self.boot.run(&import)).await.map(Result::unwrap).is_some();
        let mut cluster = self.cut_and_boot(switch).await;
        if !cluster.boot.run(&["image", "list"]).await.unwrap().contains(&image.reference()) {
            assert!(!imported, "an acknowledged import is lost");
            cluster.boot.run(&import).await.unwrap();
        }
        cluster.promises.image = image;
        cluster.prove("Never").await;
        cluster
    }

    async fn cut_pod_starts(mut self, switch: &mut Switch) -> Self {
        let Promises { pods, image, .. } = &mut self.promises;
        let start = async {
            let mut names = Vec::new();
            for then in ["true", "sleep 600", "false", "sleep 600"] {
                names.push(pods.create(&self.client, image, "Never", then).await.unwrap());
            }
            for name in names {
                wait_for(&self.client, &name, |pod| pod["status"]["phase"] != "Pending").await.unwrap();
            }
        };
        switch.race(Scene::PodStarts, start).await;
        let mut cluster = self.cut_and_boot(switch).await;
        cluster.prove("Never").await;
        cluster
    }

    /// Onto a blank disk or over the cluster itself. A restore that was cut may have to be run again, if coracle says so.
    async fn cut_restore(mut self, switch: &mut Switch) -> Self {
        let device = self.promises.device;
        let file = device.site.path("site.backup");
        let _ = fs::remove_file(&file);
        self.promises.pods.check_started(&self.client).await.unwrap();
        self.boot.run(&["backup", file.to_str().unwrap()]).await.unwrap();
        self.boot.terminate(self.server).await;
        let Self { boot, promises, .. } = self;
        drop(boot);

        let mut boot = device.boot();
        if switch.random.below(2) == 0 {
            boot.erase();
        }
        let restore = ["restore", "--force", file.to_str().unwrap()];
        let restored = switch.race(Scene::Restore, boot.run(&restore)).await.map(Result::unwrap).is_some();
        switch.cut(boot);

        let (mut boot, registry) = (device.boot(), start_registry(device));
        let is_blank = fs::read_dir(device.data()).into_iter().flatten().all(|it| it.unwrap().file_name() == "lock");
        let mut outcome = if is_blank { Err("nothing of the restore is left".into()) } else { boot.serve().await };
        if let Err(complaint) = &outcome {
            assert!(!restored && complaint.contains("restore") && complaint.lines().count() == 1, "{complaint}");
            boot.run(&restore).await.unwrap();
            outcome = boot.serve().await;
        }
        let earlier = promises.pods.have_run();
        let mut cluster = Self::check(boot, outcome.unwrap(), registry, promises, &earlier).await;
        cluster.prove("IfNotPresent").await;
        cluster
    }

    async fn cut_and_boot(self, switch: &Switch) -> Self {
        let Self { boot, promises, .. } = self;
        switch.cut(boot);
        let earlier = promises.pods.have_run();
        let (mut boot, registry) = (promises.device.boot(), start_registry(promises.device));
        promises.image.push(&registry);
        let server = boot.serve().await.unwrap();
        Self::check(boot, server, registry, promises, &earlier).await
    }

    async fn check(
        boot: Boot<'a>,
        server: Started,
        registry: Registry,
        mut promises: Promises<'a>,
        earlier: &[String],
    ) -> Self {
        let client = connect(&promises.kubeconfig).await;
        promises.ledger.check(&client).await.unwrap();
        promises.pods.check(&client, earlier).await.unwrap();
        Self { client, registry, server, boot, promises }
    }

    async fn prove(&mut self, pull: &str) {
        let Promises { pods, image, .. } = &mut self.promises;
        image.push(&self.registry);
        pods.prove(&self.client, image, pull).await.unwrap();
    }
}
