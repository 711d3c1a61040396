//! `coracle doctor`: what stands between this machine and a working node.
//!
//! Each part gathers `Facts`, and judges them in a pure function. Gathering takes no lock and leaves no trace, so it
//! is safe beside a running coracle.

mod clock;
mod datastore;
mod disk;
mod finding;
mod firewall;
mod kernel;
mod server;

use finding::{Report, Verdict};

use crate::{
    Fatal,
    cli::{FolderOptions, Format, JoinOptions, Output},
    data_dir,
    datastore::DatastoreOptions,
    process,
    session::print,
};

#[derive(clap::Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    folder: FolderOptions,
    #[command(flatten)]
    join: JoinOptions,
    #[command(flatten)]
    datastore: DatastoreOptions,
    #[command(flatten)]
    format: Format,
}

pub fn run(options: DoctorArgs) -> Result<(), Fatal> {
    let data = std::path::absolute(data_dir::path(options.folder.data_dir)?)?;
    let is_root = nix::unistd::geteuid().is_root();
    process::run_briefly(async {
        let way = server::gather(&data, options.join.server, options.join.token_file.as_deref()).await;
        let findings = [
            kernel::judge(&kernel::gather(), is_root),
            firewall::judge(firewall::gather(is_root).as_ref()),
            clock::judge(&clock::gather(way.seconds_ahead())),
            disk::judge(&disk::gather(&data), is_root),
            datastore::judge(datastore::gather(&data, options.datastore).await),
            server::judge(&way),
        ];
        let report = Report { checks: findings.into_iter().flatten().collect() };
        print(&match options.format.output {
            Output::Text => report.to_string(),
            Output::Json => serde_json::to_string_pretty(&report)?,
        })?;
        let failed = report.checks.iter().filter(|finding| finding.verdict == Verdict::Failure);
        match failed.map(|finding| finding.check).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => Ok(()),
            checks => Err(Fatal(format!("these checks failed: {checks}"))),
        }
    })
}
