//! The part of a backup or a restore that talks to etcd. Its calls block.

use std::{fs, path::Path};

use coracle_model::kinds;
use coracle_server::pki::Key as SigningKey;
use coracle_store::{
    Key, Revision, Version,
    etcd::{Charter, Contents},
};
use tokio::runtime::Runtime;

use super::{format::Item, restore::Backup};
use crate::{
    Fatal,
    credentials::{AUTHORITY, TOKEN_KEY},
    data_dir::{self, SERVER_TOKEN},
    datastore::{Datastore, DatastoreOptions, Mark, ServerToken, seal, unseal},
};

/// Visits the entries of the cluster that the folder's server belongs to, and returns their revision.
pub fn export(data: &Path, visit: &mut dyn FnMut(Key, Version) -> Result<(), Fatal>) -> Result<Revision, Fatal> {
    let unnamed = || Fatal(format!("{} names no etcd; start its server once with --datastore", data.display()));
    let mark = Mark::read(data)?.ok_or_else(unnamed)?;
    let (datastore, runtime) = (mark.options.connect()?.ok_or_else(unnamed)?, runtime()?);
    let charter = match runtime.block_on(datastore.contents())? {
        Contents::Cluster(charter) if charter.cluster == mark.cluster => charter,
        Contents::Unusable(why) => return Err(Fatal(format!("cannot back up what etcd holds: {why}"))),
        _ => {
            return Err(Fatal(
                "etcd does not hold this server's cluster, so there is nothing to back up; restore an earlier backup"
                    .into(),
            ));
        }
    };
    let token = data.join(SERVER_TOKEN);
    if ServerToken::read(&token).and_then(|token| unseal(&token, &charter)).is_err() {
        tracing::warn!(
            "{} is missing or is not the cluster's server token, so a restore of this backup may change the token; \
             copy the right one from another server",
            token.display()
        );
    }
    runtime.block_on(datastore.export(&mark.cluster, visit))
}

/// An etcd whose contents may be replaced.
pub struct Destination {
    datastore: Datastore,
    runtime: Runtime,
    found: Contents,
}

impl Destination {
    /// Changes nothing.
    pub fn check(datastore: Datastore, force: bool) -> Result<Self, Fatal> {
        let runtime = runtime()?;
        let found = runtime.block_on(datastore.contents())?;
        let held = match &found {
            Contents::Nothing => None,
            Contents::Cluster(_) => Some("a cluster already".into()),
            Contents::Unusable(why) => Some(format!("data already ({why})")),
        };
        if let Some(held) = held.filter(|_| !force) {
            return Err(Fatal(format!("etcd holds {held}; to delete that for good and restore anyway, give --force")));
        }
        let living = runtime.block_on(datastore.members())?.join(", ");
        if !living.is_empty() {
            return Err(Fatal(format!(
                "these servers still use that etcd: {living}; stop them, and run this again 5 s after the last"
            )));
        }
        Ok(Self { datastore, runtime, found })
    }

    /// Makes the backup's files in `staging` those of a server on etcd. `data` still has the old state.
    ///
    /// Returns what to found the cluster with, and what the user must be told.
    pub fn enrol(&self, staging: &Path, data: &Path, options: &DatastoreOptions) -> Result<(Charter, String), Fatal> {
        let (authority, (key, is_key_new)) = (fs::read_to_string(staging.join(AUTHORITY))?, token_key(staging)?);
        let seal = |token| seal(token, &authority, &key);
        let fresh = ServerToken::generate()?;
        let cluster = seal(&fresh)?.cluster;
        // A backup from before the move has no token, but this server may know the one that the others have.
        let is_member = Mark::read(data).ok().flatten().is_some_and(|mark| mark.cluster == cluster);
        let read = |folder: &Path| ServerToken::read(&folder.join(SERVER_TOKEN)).ok();
        let known = read(staging).or_else(|| read(data).filter(|_| is_member));
        let token = known.as_ref().unwrap_or(&fresh);
        token.write(staging)?;
        Mark::new(cluster.clone(), options)?.write(staging)?;

        let former = match &self.found {
            Contents::Cluster(charter) if charter.cluster == cluster => Some(unseal(token, charter)),
            _ => None,
        };
        let mut remarks = String::new();
        if self.found != Contents::Nothing {
            remarks += "\nWhat etcd held is deleted.";
        }
        if known.is_none() || matches!(former, Some(Err(_))) {
            remarks += &format!(
                "\nThe cluster has a new server token, in {}. New servers need it. Copy it over the {SERVER_TOKEN} of \
                 any that had joined before.",
                data.join(SERVER_TOKEN).display()
            );
        }
        if is_key_new || matches!(&former, Some(Ok(keys)) if keys.token_key_pem != key) {
            remarks += &format!(
                "\nThe key for service account tokens has changed, so earlier tokens are void. Delete {TOKEN_KEY} on \
                 the other servers, which then fetch the new one."
            );
        }
        Ok((seal(token)?, remarks))
    }

    /// No server can use etcd from the first write until the last.
    pub fn fill(&self, backup: &Backup, charter: Charter, start: Revision) -> Result<(), Fatal> {
        let mut replacement = self.runtime.block_on(self.datastore.replace(charter, start))?;
        // An object that is newer than its definition is taken to fit that, and is served with no defaults or pruning.
        let definitions = kinds::CUSTOM_RESOURCE_DEFINITION.resource();
        for are_definitions in [false, true] {
            backup.read(&mut |item| match item {
                Item::Entry(key, version) if (*key.collection == *definitions) == are_definitions => {
                    Ok(self.runtime.block_on(replacement.add(&key, version.value))?)
                }
                _ => Ok(()),
            })?;
            self.runtime.block_on(replacement.flush())?;
        }
        Ok(self.runtime.block_on(replacement.finish())?)
    }
}

/// A server on SQLite replaces a lost key as it starts, but those on etcd must all have the same. Tells if it is new.
fn token_key(staging: &Path) -> Result<(String, bool), Fatal> {
    let path = staging.join(TOKEN_KEY);
    if let Some(text) = fs::read_to_string(&path).ok().filter(|text| SigningKey::from_pem(text).is_ok()) {
        return Ok((text, false));
    }
    let text = SigningKey::generate()?.to_pem();
    data_dir::write(&path, &text).map(|()| (text, true))
}

fn runtime() -> Result<Runtime, Fatal> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}
