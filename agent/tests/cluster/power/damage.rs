//! Each file of a stopped server's data folder is damaged in turn, in a copy that is otherwise whole.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use coracle_clock::Random;
use kube::config::Kubeconfig;

use super::{
    device::{Boot, Device, Started, connect},
    ledger::Ledger,
    workload::{Image, Pods, start_registry, wait_for},
};

/// Only containers read the files in here, so coracle cannot notice their damage.
const LAYERS: &str = "image-store/layers";
const REMEDIES: [&str; 3] = ["restore", "delete", "remove"];

#[tokio::test]
async fn an_emptied_file_is_rebuilt_or_named_with_the_remedy() {
    damage_each_file(Vec::clear).await;
}

#[tokio::test]
async fn a_garbled_file_is_rebuilt_or_named_with_the_remedy() {
    damage_each_file(|content| garble(content)).await;
}

#[tokio::test]
async fn a_file_garbled_from_its_middle_is_rebuilt_or_named_with_the_remedy() {
    damage_each_file(|content| {
        // Zeros at the end are room that is kept for later.
        let half = content.iter().rposition(|byte| *byte != 0).unwrap_or(0) / 2;
        garble(&mut content[half..]);
    })
    .await;
}

fn garble(bytes: &mut [u8]) {
    let random = Random::seeded(1);
    bytes.fill_with(|| random.u64() as u8);
}

/// What the cluster held when it was stopped.
struct Whole<'a> {
    kubeconfig: Kubeconfig,
    join_token: Vec<u8>,
    ledger: Ledger,
    pods: Pods<'a>,
    image: Image,
}

async fn damage_each_file(damage: fn(&mut Vec<u8>)) {
    let Some(device) = Device::new() else { return };
    let (data, original) = (device.data(), device.site.path("disk/original"));
    let mut whole = Whole::make(&device).await;
    let files = {
        let _boot = device.boot();
        fs::rename(&data, &original).unwrap();
        files_in(&original, "".as_ref())
    };
    assert!(["state.db", "pki/ca.pem"].iter().all(|name| files.contains(&name.into())), "{files:?}");

    let (mut faults, mut refusals, pods) = (Vec::new(), 0, whole.pods.count());
    for file in &files {
        let (mut boot, registry) = (device.boot(), start_registry(&device));
        whole.image.push(&registry);
        whole.pods.rewind(pods);
        coracle_files::remove_tree(&data).unwrap();
        assert!(Command::new("cp").arg("-a").args([&original, &data]).status().unwrap().success());
        let path = data.join(file);
        let mut content = fs::read(&path).unwrap();
        damage(&mut content);
        fs::write(&path, content).unwrap();

        let verdict = match boot.serve().await {
            Ok(server) => match (whole.check(&boot).await, boot.status(server)) {
                (Err(_), Some(_)) => Err(format!("it served, and then ended: {}", boot.log(server))),
                (verdict, _) => verdict,
            },
            Err(complaint) => {
                refusals += 1;
                println!("{}: {}", file.display(), complaint.trim_end());
                check_refusal(&path, complaint, boot.serve().await)
            }
        };
        faults.extend(verdict.err().map(|fault| format!("{}: {fault}", file.display())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let _ = writeln!(io::stderr(), "{} files damaged: {refusals} named, the others made good", files.len());
}

/// A service manager starts coracle again, and the first attempt must not have cleared the way for an empty cluster.
pub fn check_refusal(path: &Path, complaint: String, second_start: Result<Started, String>) -> Result<(), String> {
    let has_remedy = complaint.split_once("; ").is_some_and(|(_, rest)| REMEDIES.iter().any(|it| rest.contains(it)));
    if complaint.lines().count() != 1 || !complaint.contains(path.to_str().unwrap()) || !has_remedy {
        return Err(format!("this is not one line with the file and a remedy: {complaint}"));
    }
    match second_start {
        Err(again) if again == complaint => Ok(()),
        Err(again) => Err(format!("the second start says something else: {again}")),
        Ok(_) => Err("the second start is not refused".into()),
    }
}

impl<'a> Whole<'a> {
    async fn make(device: &'a Device) -> Self {
        let (mut boot, registry) = (device.boot(), start_registry(device));
        let (mut ledger, mut pods, image) = (Ledger::default(), Pods::new(device), Image::new("kept"));
        image.push(&registry);
        let server = boot.serve().await.unwrap();
        let client = connect(&boot.kubeconfig()).await;
        let name = pods.create(&client, &image, "IfNotPresent", "sleep 600").await.unwrap();
        wait_for(&client, &name, |pod| pod["status"]["phase"] == "Running").await.unwrap();
        pods.check(&client, &[]).await.unwrap();
        ledger.write(&client, &Random::seeded(1), 1).await;
        boot.terminate(server).await;
        let join_token = fs::read(device.data().join("join-token")).unwrap();
        Self { kubeconfig: boot.kubeconfig(), join_token, ledger, pods, image }
    }

    async fn check(&mut self, boot: &Boot<'_>) -> Result<(), String> {
        self.ledger.check(&connect(&self.kubeconfig).await).await?;
        let client = connect(&boot.kubeconfig()).await;
        self.pods.check(&client, &self.pods.have_run()).await?;
        self.pods.prove(&client, &self.image, "IfNotPresent").await?;
        // A token whose secret is lost can only be replaced.
        let token = fs::read(boot.device.data().join("join-token")).unwrap();
        let is_token = token.len() == self.join_token.len() && token.trim_ascii_end().iter().all(u8::is_ascii_graphic);
        if is_token { Ok(()) } else { Err("join-token holds no token".into()) }
    }
}

/// The files that hold something, relative to `top` and in order.
pub fn files_in(top: &Path, folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(top.join(folder)).unwrap().map(Result::unwrap) {
        let (path, facts) = (folder.join(entry.file_name()), entry.metadata().unwrap());
        if facts.is_dir() && path != Path::new(LAYERS) {
            files.extend(files_in(top, &path));
        } else if facts.is_file() && facts.len() > 0 {
            files.push(path);
        }
    }
    files.sort();
    files
}
