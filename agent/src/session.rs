//! The API as the commands reach it: through `KUBECONFIG`, else `DATA/kubeconfig`.

use std::{io::Write, path::PathBuf, sync::Arc};

use coracle_client::{
    Client,
    remote::{Kubeconfig, Remote, ServerUrl, Trust},
};

use crate::{Fatal, cli::ClientOptions, data_dir, process};

pub struct Session {
    pub client: Client,
    pub server: ServerUrl,
    pub trust: Trust,
    /// That of the kubeconfig's context.
    pub namespace: String,
}

impl Session {
    pub fn open(options: &ClientOptions) -> Result<Self, Fatal> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let list = match listed {
            Some(list) => list,
            None => data_dir::path(options.data_dir.clone())?.join(data_dir::KUBECONFIG).into(),
        };
        let mut paths: Vec<PathBuf> = std::env::split_paths(&list).collect();
        if paths.iter().any(|path| path.exists()) {
            paths.retain(|path| path.exists());
        }
        let unusable = |why: String| {
            Fatal(format!(
                "cannot use the kubeconfig {}: {why}; run this on the server, as the user that coracle runs as, or set KUBECONFIG",
                list.display()
            ))
        };
        let Kubeconfig { server, trust, identity, token, namespace } =
            Kubeconfig::read(&paths.iter().map(PathBuf::as_path).collect::<Vec<_>>()).map_err(unusable)?;
        process::crypto_provider();
        let remote = Remote::new(server.clone(), trust.clone(), identity).and_then(|remote| match &token {
            Some(token) => remote.with_token(token),
            None => Ok(remote),
        });
        let remote = remote.map_err(|error| unusable(error.to_string()))?;
        Ok(Self {
            client: Client::new(Arc::new(remote)),
            server,
            trust,
            namespace: namespace.unwrap_or_else(|| "default".into()),
        })
    }
}

/// Writes a command's answer. A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Fatal> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Fatal(format!("cannot write the answer: {error}")))
        }
        _ => Ok(()),
    }
}
