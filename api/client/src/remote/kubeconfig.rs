//! The current context of a kubeconfig that has a client certificate or a token, as coracle's own have.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Identity, ServerUrl, Trust};

pub struct Kubeconfig {
    pub server: ServerUrl,
    pub trust: Trust,
    pub identity: Option<Identity>,
    pub token: Option<String>,
    pub namespace: Option<String>,
}

impl Kubeconfig {
    /// Of several files the first that has an entry gives it, as with `KUBECONFIG`. An error quotes no value.
    pub fn read(paths: &[&Path]) -> Result<Self, String> {
        let mut files = Vec::new();
        for &path in paths {
            let text = fs::read(path).map_err(|error| error.to_string())?;
            let documents = coracle_model::wire::yaml_documents(&text).map_err(|_| "it is not valid YAML")?;
            files.extend(documents.into_iter().map(|document| (path, document)));
        }
        let entry = |what: &str, name: &Value| {
            let found = files.iter().find_map(|(path, file)| {
                Some((*path, &file[format!("{what}s")].as_array()?.iter().find(|entry| entry["name"] == *name)?[what]))
            });
            found.ok_or_else(|| format!("its current {what} is not defined"))
        };
        let current = files
            .iter()
            .map(|(_, file)| &file["current-context"])
            .find(|name| name.as_str().is_some_and(|name| !name.is_empty()));
        let (_, context) = entry("context", current.unwrap_or(&Value::Null))?;
        let (cluster, user) = (entry("cluster", &context["cluster"])?, entry("user", &context["user"])?);
        let token = token(user)?;
        let has_certificate =
            ["client-certificate", "client-certificate-data"].iter().any(|key| user.1[key].is_string());
        let identity = match (has_certificate, &token) {
            (true, _) => {
                Some(Identity { certificate: content(user, "client-certificate")?, key: content(user, "client-key")? })
            }
            (false, Some(_)) => None,
            (false, None) => return Err("its user has neither a client-certificate nor a token".into()),
        };
        Ok(Self {
            server: cluster.1["server"]
                .as_str()
                .unwrap_or_default()
                .parse()
                .map_err(|why| format!("its server is wrong: {why}"))?,
            trust: Trust::Authorities(content(cluster, "certificate-authority")?),
            identity,
            token,
            namespace: context["namespace"].as_str().map(str::to_owned),
        })
    }
}

fn token(user: (&Path, &Value)) -> Result<Option<String>, String> {
    if user.1["tokenFile"].is_string() {
        return Ok(Some(String::from_utf8_lossy(&content(user, "tokenFile")?).trim().to_owned()));
    }
    Ok(user.1["token"].as_str().filter(|token| !token.is_empty()).map(str::to_owned))
}

/// What `KEY-data` holds, or else the file that `KEY` names.
fn content((file, entry): (&Path, &Value), key: &str) -> Result<Vec<u8>, String> {
    match (entry[format!("{key}-data")].as_str(), entry[key].as_str()) {
        (Some(data), _) => BASE64_STANDARD.decode(data).map_err(|_| format!("its {key}-data is not base64")),
        (None, Some(path)) => {
            fs::read(file.with_file_name("").join(path)).map_err(|error| format!("its {key} cannot be read: {error}"))
        }
        (None, None) => Err(format!("it has no {key}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_context_may_span_files_and_name_files_beside_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
        fs::write(
            &first,
            "current-context: b\ncontexts: [{name: a}, {name: b, context: {cluster: c, user: u, namespace: shop}}]",
        )
        .unwrap();
        assert_eq!(Kubeconfig::read(&[&first]).err().unwrap(), "its current cluster is not defined");

        let cluster = "{name: c, cluster: {server: 'https://x:1', certificate-authority-data: Y2E=}}";
        fs::write(
            &second,
            format!("clusters: [{cluster}]\nusers: [{{name: u, user: {{client-certificate: pem, client-key: pem}}}}]"),
        )
        .unwrap();
        fs::write(folder.path().join("pem"), "key").unwrap();
        let config = Kubeconfig::read(&[&first, &second]).unwrap();
        assert_eq!(
            (config.server.to_string(), config.namespace.unwrap(), config.identity.unwrap().key),
            ("https://x:1".into(), "shop".into(), b"key".to_vec())
        );
    }
}
