//! What the folder's files hold now, and which of their objects are due. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_model::names::stable_hash;
use serde_json::Value;

use crate::{
    parse::{Id, Parsed, parse},
    read::{Content, Folder},
};

/// By file: the hash of the text that last parsed, and the objects of it that the server has yet to accept.
pub type Applied = BTreeMap<String, (u64, BTreeSet<Id>)>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Next {
    /// Something failed that may succeed later without a change of the files.
    pub must_retry: bool,
    pub look_again_in: Option<Duration>,
}

#[derive(Default)]
pub struct Survey {
    pub identity: u64,
    pub present: BTreeSet<String>,
    /// Of the files that parse.
    pub holds: BTreeMap<String, BTreeSet<Id>>,
    /// What the other files held when they last did.
    pub last_held: Vec<Id>,
    /// The texts of the files that do not parse, or not wholly.
    pub broken: Vec<Vec<u8>>,
    pub being_written: BTreeSet<String>,
    pub problems: BTreeMap<String, Vec<String>>,
    /// These are reported too, but hold nothing back.
    pub rivals: BTreeMap<String, String>,
    pub due: Vec<(String, Id, Value)>,
    pub next: Next,
}

impl Survey {
    /// Notes in `applied` the objects of each changed file as yet to be sent.
    pub fn of(Folder { identity, files }: Folder, applied: &mut Applied) -> Self {
        let mut survey = Self { identity, present: files.keys().cloned().collect(), ..Self::default() };
        applied.retain(|file, _| files.contains_key(file));
        for (file, content) in files {
            match content {
                Content::Text(text) => survey.add_text(file, text, applied),
                Content::Unreadable(why) => survey.fail(&file, format!("cannot read it: {why}")),
                Content::BeingWritten => {
                    survey.being_written.insert(file);
                    survey.next.must_retry = true;
                }
            }
        }
        survey.note_rivals();
        survey
    }

    fn add_text(&mut self, file: String, text: Vec<u8>, applied: &mut Applied) {
        let problems = match parse(&text) {
            Err(why) => vec![why],
            Ok(Parsed { objects, problems }) => {
                let (ids, hash): (BTreeSet<_>, _) =
                    (objects.iter().map(|(id, _)| id.clone()).collect(), stable_hash(&[&text]));
                let (last, unsent) = applied.entry(file.clone()).or_default();
                if std::mem::replace(last, hash) != hash {
                    unsent.clone_from(&ids);
                }
                let due = objects.into_iter().filter(|(id, _)| unsent.contains(id));
                self.due.extend(due.map(|(id, object)| (file.clone(), id, object)));
                self.holds.insert(file.clone(), ids);
                problems
            }
        };
        if !problems.is_empty() {
            self.problems.insert(file, problems);
            self.broken.push(text);
        }
    }

    /// Each of two files that hold one object undoes the other whenever it is applied.
    fn note_rivals(&mut self) {
        let mut holders = BTreeMap::new();
        for (file, id) in self.holds.iter().flat_map(|(file, ids)| ids.iter().map(move |id| (file, id))) {
            if let Some(rival) = holders.insert(id, file) {
                self.rivals.insert(file.clone(), format!("{id} is also in {rival}; keep it in one file"));
            }
        }
    }

    pub fn fail(&mut self, file: &str, problem: String) {
        self.problems.entry(file.to_owned()).or_default().push(problem);
        self.next.must_retry = true;
    }
}
