//! The way to etcd, on a server that has one. Only reads are sent.

use std::path::Path;

use super::finding::Finding;
use crate::{Fatal, datastore::DatastoreOptions};

const CHECK: &str = "datastore";

#[cfg_attr(not(feature = "etcd"), expect(dead_code, reason = "such a build refuses the settings"))]
pub enum Facts {
    Unused,
    /// The settings are wrong, or etcd does not answer.
    Unusable(String),
    /// It is empty, or holds another cluster than the data folder's.
    Foreign,
    Usable {
        is_plain: bool,
        is_empty: bool,
        servers: Vec<String>,
    },
}

pub async fn gather(data: &Path, options: DatastoreOptions) -> Facts {
    ask(data, options).await.unwrap_or_else(|Fatal(why)| Facts::Unusable(why))
}

#[cfg(not(feature = "etcd"))]
async fn ask(_: &Path, options: DatastoreOptions) -> Result<Facts, Fatal> {
    options.connect().map(|_| Facts::Unused)
}

#[cfg(feature = "etcd")]
async fn ask(data: &Path, given: DatastoreOptions) -> Result<Facts, Fatal> {
    use coracle_store::etcd::Contents;

    // The disk's check reports a folder that this user cannot enter.
    let has_mark = data.join(crate::data_dir::DATASTORE_MARK).exists();
    let mark = if has_mark { crate::datastore::Mark::read(data)? } else { None };
    let options = mark.as_ref().filter(|_| !given.is_given()).map_or(&given, |mark| &mark.options);
    let Some(datastore) = options.connect()? else { return Ok(Facts::Unused) };
    let cluster = match datastore.contents().await? {
        Contents::Unusable(why) => return Err(Fatal(why)),
        Contents::Nothing => None,
        Contents::Cluster(charter) => Some(charter.cluster),
    };
    if mark.as_ref().is_some_and(|mark| Some(&mark.cluster) != cluster.as_ref()) {
        return Ok(Facts::Foreign);
    }
    let is_plain = options.endpoints.iter().any(|url| url.trim().starts_with("http:"));
    Ok(Facts::Usable { is_plain, is_empty: cluster.is_none(), servers: datastore.members().await? })
}

pub fn judge(facts: Facts) -> Vec<Finding> {
    vec![match facts {
        Facts::Unused => return Vec::new(),
        Facts::Unusable(why) => {
            let (message, remedy) = why.rsplit_once("; ").unwrap_or((&why, "check --datastore and etcd's log"));
            Finding::failure(CHECK, message, remedy)
        }
        Facts::Foreign => Finding::failure(
            CHECK,
            "etcd does not hold this server's cluster",
            "check --datastore, or fill etcd with `coracle restore`",
        ),
        Facts::Usable { is_plain, is_empty, servers } => {
            let message = match &servers[..] {
                _ if is_empty => "etcd has a quorum, and no cluster yet".to_owned(),
                [] => "etcd has a quorum, and no server is running".to_owned(),
                _ => format!("etcd has a quorum, and these servers are running: {}", servers.join(", ")),
            };
            if is_plain {
                let remedy = "use https:// with --datastore-ca, --datastore-cert and --datastore-key";
                Finding::warning(CHECK, &format!("{message}; but it is reached without TLS"), remedy)
            } else {
                Finding::ok(CHECK, &message)
            }
        }
    }]
}
