//! One look at the folder: record, apply, prune, report.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use coracle_client::{Client, Error};
use coracle_clock::Instant;
use coracle_model::annotations::MANIFEST;
use serde_json::Value;

use crate::{
    MANAGER,
    parse::{Id, mentions},
    prune::prune,
    read,
    record::{Record, Records},
    survey::{Applied, Next, Survey},
};

/// Editors and copying tools remove a file just before they put the new one in its place.
const ABSENCE: Duration = Duration::from_secs(2);
/// The name under which a problem of the whole folder is recorded.
const FOLDER: &str = ".";
const MAX_PROBLEM: usize = 1000;

pub struct Keeper {
    folder: PathBuf,
    node: String,
    client: Client,
    applied: Applied,
    missing_since: BTreeMap<String, Instant>,
    /// The problems that the log has had.
    logged: BTreeMap<String, String>,
}

/// A refusal may quote a whole spec between the field and what is wrong with it.
fn abridged(why: &str) -> String {
    let (head, tail) = (why.floor_char_boundary(110), why.floor_char_boundary(why.len().saturating_sub(110)));
    let text = if head < tail { format!("{} ... {}", &why[..head], &why[tail..]) } else { why.to_owned() };
    if why.ends_with("field is immutable") { format!("{text}; rename it, or delete it first") } else { text }
}

impl Keeper {
    pub fn new(folder: PathBuf, node: String, client: Client) -> Self {
        let (applied, missing_since, logged) = Default::default();
        Self { folder, node, client, applied, missing_since, logged }
    }

    pub async fn pass(&mut self, written: BTreeSet<String>) -> Next {
        let (path, node, client) = (self.folder.clone(), self.node.clone(), self.client.clone());
        let folder = tokio::task::spawn_blocking(move || read::folder(&path, &written)).await;
        let outcome = async {
            let mut records = Records::load(&client, &node).await?;
            match folder.unwrap_or_else(|ended| Err(ended.into())) {
                Ok(folder) => Ok::<_, Error>(self.follow(folder, &mut records).await),
                Err(error) => {
                    let problem = format!("cannot read the folder: {error}; nothing changes until it is mended");
                    self.report(&mut records, FOLDER, Record::default(), &[problem]).await?;
                    Ok(Next { must_retry: true, look_again_in: None })
                }
            }
        };
        outcome.await.unwrap_or_else(|error| {
            self.log("", &format!("cannot record what is applied, and will try again: {error}"));
            Next { must_retry: true, look_again_in: None }
        })
    }

    async fn follow(&mut self, folder: read::Folder, records: &mut Records<'_>) -> Next {
        let mut survey = Survey::of(folder, &mut self.applied);
        let unread = survey.present.iter().filter(|file| !survey.holds.contains_key(*file));
        survey.last_held = unread.flat_map(|file| records.get(file).objects).collect();
        self.list_due(&mut survey, records).await;
        self.apply_due(&mut survey).await;
        let files: BTreeSet<_> = records.files().chain(&survey.present).cloned().collect();
        for file in &files - &survey.being_written {
            let mut record = records.get(&file);
            if self.may_prune(&file, &record, &mut survey) {
                self.prune_file(&file, &mut record, &mut survey, records).await;
            }
            // On a full disk the other files must still have their turn, since pruning makes room.
            let problems = survey.problems.get(&file).into_iter().flatten().chain(survey.rivals.get(&file));
            let problems = &problems.cloned().collect::<Vec<_>>();
            survey.next.must_retry |= self.report(records, &file, record, problems).await.is_err();
        }
        self.missing_since.retain(|file, _| !survey.present.contains(file) && records.files().any(|it| it == file));
        self.logged.retain(|file, _| files.contains(file));
        survey.next
    }

    /// An object that was applied but not listed could never be pruned, so a file that cannot be listed must wait.
    async fn list_due(&self, survey: &mut Survey, records: &mut Records<'_>) {
        for (file, ids) in survey.holds.clone() {
            let mut record = Record { path: self.path(&file), folder: survey.identity, ..records.get(&file) };
            record.objects.extend(ids);
            if let Err(error) = records.put(&file, record).await {
                survey.due.retain(|(of, ..)| *of != file);
                survey.fail(&file, format!("cannot record its objects, so they are not applied: {error}"));
            }
        }
    }

    async fn apply_due(&mut self, survey: &mut Survey) {
        let mut due = std::mem::take(&mut survey.due);
        due.sort_by_key(|(_, id, _)| id.rank());
        for (file, id, object) in due {
            match self.apply(&file, &id, object).await {
                Ok(()) => drop(self.applied.get_mut(&file).map(|(_, unsent)| unsent.remove(&id))),
                Err(why) => survey.fail(&file, format!("{id} is not applied: {}", abridged(&why))),
            }
        }
    }

    async fn apply(&self, file: &str, id: &Id, mut object: Value) -> Result<(), String> {
        let Id { api_version, kind, .. } = id;
        let collection = self.client.discover(api_version, kind).await.map_err(|error| error.to_string())?;
        let collection = collection.ok_or_else(|| {
            format!("coracle does not serve {kind} in {api_version}; check the spelling, or add its CustomResourceDefinition")
        })?;
        // Annotations of any other shape are the server's to refuse.
        if let annotations @ (Value::Null | Value::Object(_)) = &mut object["metadata"]["annotations"] {
            annotations[MANIFEST] = file.into();
        }
        let key = id.key(&collection);
        let applied =
            self.client.apply(&collection, &key, MANAGER, &object).await.map_err(|error| error.to_string())?;
        let subject = format!("{}: {kind} {key}", self.path(file));
        tracing::info!("{subject} {}", applied.outcome);
        applied.warnings.iter().for_each(|warning| tracing::warn!("{subject}: {warning}"));
        Ok(())
    }

    fn may_prune(&mut self, file: &str, record: &Record, survey: &mut Survey) -> bool {
        // The objects may be on their way into a file that is not whole yet.
        if !survey.being_written.is_empty() || record.objects.is_empty() {
            return false;
        }
        if survey.present.contains(file) {
            return !survey.problems.contains_key(file);
        }
        if survey.present.is_empty() && record.folder != survey.identity {
            let problem = "it is missing from a folder that is new and empty, so its objects are kept; \
                           bring it back, or add any manifest to have them pruned";
            survey.fail(file, problem.into());
            return false;
        }
        let left = ABSENCE.saturating_sub(self.missing_since.entry(file.into()).or_insert_with(Instant::now).elapsed());
        if !left.is_zero() {
            survey.next.look_again_in = Some(left);
        }
        left.is_zero()
    }

    async fn prune_file(&mut self, file: &str, record: &mut Record, survey: &mut Survey, records: &mut Records<'_>) {
        let mut dropped = Vec::from_iter(&record.objects - survey.holds.get(file).unwrap_or(&BTreeSet::new()));
        dropped.sort_by_key(|id| std::cmp::Reverse(id.rank()));
        for id in dropped {
            match self.drop_object(file, &id, survey, records).await {
                Ok(true) => drop(record.objects.remove(&id)),
                Ok(false) => {}
                Err(error) => survey.fail(file, format!("{id} is not pruned: {error}")),
            }
        }
    }

    /// Whether the file is rid of the object.
    async fn drop_object(
        &mut self,
        file: &str,
        id: &Id,
        survey: &mut Survey,
        records: &mut Records<'_>,
    ) -> Result<bool, Error> {
        let Some(collection) = self.client.discover(&id.api_version, &id.kind).await? else { return Ok(true) };
        let heir = survey
            .holds
            .iter()
            .find_map(|(heir, ids)| Some(heir).zip(ids.iter().find(|it| it.is_same(id, &collection))));
        if let Some((heir, its_id)) = heir {
            // If two files held it, the cluster may still have this one's version.
            self.applied.get_mut(heir).map(|(_, unsent)| unsent.insert(its_id.clone()));
            survey.next.look_again_in = Some(Duration::ZERO);
            return Ok(true);
        }
        if survey.last_held.iter().any(|it| it.is_same(id, &collection))
            || survey.broken.iter().any(|text| mentions(text, id))
        {
            return Ok(false);
        }
        if records.other_holder(id, &collection).await?.is_some() {
            // Servers that drop it at once must not each leave it to another, so each lets go and then looks again.
            let mut record = records.get(file);
            record.objects.remove(id);
            records.put(file, record).await?;
            if let Some(holder) = records.other_holder(id, &collection).await? {
                let (path, key) = (self.path(file), id.key(&collection));
                tracing::info!("{path}: {} {key} stays, as a manifest of the server {holder} has it", id.kind);
                return Ok(true);
            }
        }
        if let Some(outcome) = prune(&self.client, &collection, id).await? {
            tracing::info!("{}: {} {} {outcome}", self.path(file), id.kind, id.key(&collection));
        }
        Ok(true)
    }

    async fn report(
        &mut self,
        records: &mut Records<'_>,
        file: &str,
        record: Record,
        problems: &[String],
    ) -> Result<(), Error> {
        let all = problems.join("; ");
        let problem = all[..all.floor_char_boundary(MAX_PROBLEM)].to_owned();
        self.log(file, &problem);
        records.put(file, Record { path: self.path(file), problem, ..record }).await
    }

    fn log(&mut self, file: &str, problem: &str) {
        if self.logged.insert(file.to_owned(), problem.to_owned()).as_deref() != Some(problem) && !problem.is_empty() {
            tracing::error!("{}: {problem}", self.path(file));
        }
    }

    fn path(&self, file: &str) -> String {
        self.folder.join(file).components().as_path().display().to_string()
    }
}
