//! `coracle cleanup`: takes off the machine all that a data folder's node has put there.

use std::{collections::BTreeSet, fs, io, path::Path};

use coracle_net::{Bridge, Network};
use coracle_node::{LinuxMachine, Machine};
use coracle_runtime::{Runtime, Runtimes, Stop};

use crate::{
    Fatal,
    cli::FolderOptions,
    data_dir::{self, DataDir},
    node, process, session,
};

#[derive(clap::Args)]
pub struct CleanupArgs {
    #[command(flatten)]
    folder: FolderOptions,

    /// Also delete the data: every object, key, image and manifest, but not what persistent volumes hold
    #[arg(long)]
    purge: bool,
}

pub fn run(CleanupArgs { folder, purge }: CleanupArgs) -> Result<(), Fatal> {
    let path = data_dir::path(folder.data_dir)?;
    let is_foreign = |entry: io::Result<fs::DirEntry>| entry.map_or(true, |it| it.file_name() != LinuxMachine::VOLUMES);
    if path.exists() && !data_dir::has_lock(&path) && fs::read_dir(&path)?.any(is_foreign) {
        return Err(Fatal(format!("{} is not a data folder of coracle; name that with --data-dir", path.display())));
    }
    // Pods can outlive their data folder, and are then found by what they have in /run.
    if !path.exists() && !data_dir::run_dir(&std::path::absolute(&path)?).exists() {
        return session::print(&format!("There is no data folder {}, and nothing of one to remove.", path.display()));
    }
    let purge = purge || !path.exists();
    let data = DataDir::hold(&path)?;
    process::run_briefly(remove_pods(&data))?;
    remove_unless_mounted(&data.run_dir())?;
    if nix::unistd::geteuid().is_root() {
        coracle_net::remove_if_unused()?;
        coracle_runtime::remove_unused_cgroups();
    }
    let volumes = path.join(LinuxMachine::VOLUMES);
    if purge {
        data.own_entries()?.iter().try_for_each(|entry| remove_unless_mounted(entry))?;
        // These succeed only on empty folders.
        let _ = fs::remove_dir(&volumes);
        let _ = fs::remove_dir(&path);
    }
    let fate = if purge { "So is coracle's data" } else { "The data stays" };
    let mut report = format!("The pods and their mounts, links and rules are gone. {fate} in {}.", path.display());
    if purge && volumes.exists() {
        report += &format!("\nThe persistent volumes are kept in {}; delete that yourself.", volumes.display());
    }
    session::print(&report)
}

/// The pods' records and logs stay, so a later start knows what has run.
async fn remove_pods(data: &DataDir) -> Result<(), Fatal> {
    let Runtimes { oci, host } = node::runtimes(data)?;
    kill_all(&*oci, &data.run_dir().join("oci")).await?;
    kill_all(&*host, &data.run_dir().join("host")).await?;
    let network = Bridge::new();
    for id in oci.sandboxes().await? {
        network.detach(&id).await?;
        oci.remove_sandbox(&id).await?;
    }
    let machine = node::machine(data);
    for uid in machine.pod_folders().await? {
        machine.remove_pod_folder(&uid).await?;
    }
    Ok(())
}

async fn kill_all(runtime: &dyn Runtime, run: &Path) -> Result<(), Fatal> {
    let names = fs::read_dir(run).into_iter().flatten().flatten();
    let mut unrecorded: BTreeSet<_> = names.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    for container in runtime.containers().await? {
        unrecorded.remove(&container.id);
        runtime.stop(&container.id, Stop::Kill).await?;
        let stuck = || format!("container {} does not die; look for a process that is stuck on a disk", container.id);
        let ending = tokio::time::timeout(std::time::Duration::from_secs(30), runtime.wait(&container.id));
        ending.await.map_err(|_| Fatal(stuck()))??;
    }
    for id in unrecorded {
        runtime.remove(&id).await?;
    }
    Ok(())
}

fn remove_unless_mounted(path: &Path) -> Result<(), Fatal> {
    if let Some(point) = LinuxMachine::mount_points()?.iter().find(|point| point.starts_with(path)) {
        return Err(Fatal(format!(
            "{} is a mount, and not coracle's; unmount it, and run this again",
            point.display()
        )));
    }
    coracle_files::remove_tree(path).map_err(|error| Fatal(format!("cannot delete {}: {error}", path.display())))
}
