//! The files of the manifests folder that are not wholly applied, as their records in `kube-system` tell.

use coracle_client::{Client, Error, Query};
use coracle_model::annotations::MANIFEST;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::Serialize;

use crate::{gather, text::clean};

#[derive(Serialize)]
pub struct Problem {
    /// The server that has the file.
    pub node: String,
    pub path: String,
    pub problem: String,
}

/// Empty for a user who may not read the records.
pub async fn problems(client: &Client) -> Result<Vec<Problem>, crate::Error> {
    let query = Query { labels: MANIFEST.into(), ..Query::in_namespace("kube-system") };
    let records = match gather::list::<ConfigMap>(client, &query).await {
        Err(crate::Error::Read(Error::Api(refusal))) if refusal.code == 403 => Vec::new(),
        listed => listed?,
    };
    let problem = |record: &ConfigMap| {
        let text = |key| Some(clean(record.data.as_ref()?.get(key)?)).filter(|text| !text.is_empty());
        let node = clean(record.metadata.labels.as_ref()?.get(MANIFEST)?);
        Some(Problem { node, path: text("path")?, problem: text("problem")? })
    };
    let mut problems: Vec<_> = records.iter().filter_map(problem).collect();
    problems.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(problems)
}
