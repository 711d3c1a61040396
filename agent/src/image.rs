//! `coracle image`. It works on the node's image store directly, so coracle may be running or not.

mod meter;

use std::{
    convert::Infallible,
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::{Args, Subcommand};
use coracle_node::Node;
use coracle_runtime::image::{ImageStore, Images, Keyring, StoredImage};
use serde_json::json;

use self::meter::{Meter, size};
use crate::{
    Fatal,
    cli::{Format, Output},
    config,
    data_dir::{self, DataDir, IMAGE_INBOX, IMAGE_STORE, NODE_FOLDER},
    logging, process,
};

#[derive(Args)]
pub struct ImageArgs {
    /// The node's data folder [default: /var/lib/coracle; for other users than root, $XDG_STATE_HOME/coracle]
    #[arg(long, global = true, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,

    #[command(subcommand)]
    command: ImageCommand,
}

#[derive(Subcommand)]
enum ImageCommand {
    /// Add the images in OCI or `docker save` archives. They are never collected
    Import {
        /// Tar files, plain or compressed with gzip or zstd; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The name for an image that has none in its archive
        #[arg(long, value_name = "REF")]
        image_name: Option<String>,
    },
    /// List the images
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Remove images that no pod here uses, and free their layers
    Remove {
        /// A tag, or NAME@DIGEST for an image with all its tags
        #[arg(required = true, value_name = "REF")]
        references: Vec<String>,
    },
    /// Pull an image, with the node's mirrors and credentials
    Pull {
        /// Such as registry.example/app:1
        #[arg(value_name = "REF")]
        reference: String,
        /// Mirrors, CAs and credentials for registries, in k3s's format [default: /etc/coracle/registries.yaml]
        #[arg(long, value_name = "FILE")]
        registries: Option<PathBuf>,
    },
}

pub fn run(ImageArgs { data_dir, command }: ImageArgs) -> Result<(), Fatal> {
    let data = data_dir::path(data_dir)?;
    process::run_briefly(async {
        match command {
            ImageCommand::Import { files, image_name } => import(&open(&data)?.into(), &files, image_name.as_deref()),
            ImageCommand::List { format } if !data.try_exists().unwrap_or(true) => list(&[], format.output),
            ImageCommand::List { format } => list(&open(&data)?.list().await?, format.output),
            ImageCommand::Remove { references } => remove(&open(&data)?, &data, &references).await,
            ImageCommand::Pull { reference, registries } => {
                process::crypto_provider();
                let store = Arc::new(open(&data)?.with_registries(config::registries(registries.as_deref())?));
                let meter = Meter::start(&reference, &store);
                let image = store.pull(&reference, &Keyring::default()).await;
                drop(meter);
                say(&format!("pulled {}", image?.id))
            }
        }
    })
}

/// Runs beside the node.
pub async fn tend(data: &DataDir, store: &Arc<ImageStore>) -> Infallible {
    store.tend(data.join(IMAGE_INBOX)).await
}

fn open(data: &Path) -> Result<ImageStore, Fatal> {
    // What root made in another user's folder would keep that user's coracle from starting.
    if data_dir::is_another_users(data) {
        return Err(Fatal(format!(
            "the data folder {} belongs to another user; run this as that user",
            data.display()
        )));
    }
    let store = ImageStore::open(data.join(IMAGE_STORE))?;
    Ok(store.with_containers(data_dir::run_dir(&data.canonicalize().unwrap_or_else(|_| data.into()))))
}

/// A reader that has gone, such as `head`, must not stop the work.
fn say(line: &str) -> Result<(), Fatal> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// One failure does not hold up the rest. The last is the command's own, and the others are printed here.
fn note(last: &mut Result<(), Fatal>, outcome: Result<(), Fatal>) {
    if outcome.is_err()
        && let Err(Fatal(earlier)) = std::mem::replace(last, outcome)
    {
        logging::write_line(&format!("coracle: {}", logging::printable(&earlier)));
    }
}

fn import(store: &Arc<ImageStore>, files: &[PathBuf], name: Option<&str>) -> Result<(), Fatal> {
    if name.is_some() && files.len() > 1 {
        return Err(Fatal("--image-name names the image of one archive; import them one at a time".into()));
    }
    let mut outcome = Ok(());
    for path in files {
        note(&mut outcome, import_one(store, path, name));
    }
    outcome
}

fn import_one(store: &Arc<ImageStore>, path: &Path, name: Option<&str>) -> Result<(), Fatal> {
    let (shown, file) = if path == Path::new("-") {
        ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
    } else {
        (path.display().to_string(), File::open(path))
    };
    let failed = |cause: &dyn std::fmt::Display| Fatal(format!("cannot import {shown}: {cause}"));
    let file = file.map_err(|cause| failed(&cause))?;
    if io::IsTerminal::is_terminal(&file) {
        return Err(failed(&"it is a terminal; pipe an archive into this command"));
    }
    if path.is_dir() {
        return Err(failed(
            &"it is a folder; name the archives in it, or pack an OCI layout with `tar -C FOLDER -c .`",
        ));
    }
    let meter = Meter::start(&shown, store);
    let names = store.import(&file, name);
    drop(meter);
    let names = names.map_err(|cause| failed(&cause))?;
    let has_tags = names.iter().any(|name| !name.contains('@'));
    for name in names.iter().filter(|name| !has_tags || !name.contains('@')) {
        say(&format!("imported {name}"))?;
        if name.ends_with(":latest") {
            logging::write_line("a pod pulls the tag latest anew unless its imagePullPolicy is IfNotPresent or Never");
        }
    }
    Ok(())
}

fn list(images: &[StoredImage], output: Output) -> Result<(), Fatal> {
    if let Output::Json = output {
        let item =
            |it: &StoredImage| json!({"id": it.id, "tags": it.tags, "size": it.size, "imported": it.is_imported});
        return say(&format!("{:#}", images.iter().map(item).collect::<serde_json::Value>()));
    }
    // An image without a tag is shown by the name that removes it.
    let mut rows: Vec<_> = images
        .iter()
        .flat_map(|image| {
            image.tags.iter().chain(image.tags.is_empty().then_some(&image.id)).map(move |name| (name, image))
        })
        .collect();
    rows.sort_by_key(|(name, _)| *name);
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0).max("NAME".len());
    say(&format!("{:width$}  {:12}  {:>10}  SOURCE", "NAME", "DIGEST", "SIZE"))?;
    rows.into_iter().try_for_each(|(name, image)| {
        let digest = image.id.rsplit(':').next().unwrap_or_default();
        let source = if image.is_imported { "imported" } else { "pulled" };
        say(&format!("{name:width$}  {digest:.12}  {:>10}  {source}", size(image.size)))
    })
}

async fn remove(store: &ImageStore, data: &Path, references: &[String]) -> Result<(), Fatal> {
    let mut outcome = Ok(());
    for reference in references {
        note(&mut outcome, remove_one(store, data, reference).await);
    }
    outcome
}

async fn remove_one(store: &ImageStore, data: &Path, reference: &str) -> Result<(), Fatal> {
    if let Some(id) = store.find(reference).await?.map(|image| image.id) {
        let users = Node::images_in_use(&data.join(NODE_FOLDER))
            .map_err(|cause| Fatal(format!("cannot tell which images the pods in {} use: {cause}", data.display())))?;
        if let Some(pod) = users.get(&id) {
            return Err(Fatal(format!("image {reference} is used by the pod {pod}; delete that first")));
        }
    }
    let names = store.remove(reference).await?;
    if names.is_empty() {
        return Err(Fatal(format!("this node has no image {reference}; `coracle image list` shows those that it has")));
    }
    names.iter().try_for_each(|name| say(&format!("removed {name}")))
}
