//! What is found out about one object, and how it reads. The JSON form is a promise: add fields, never rename one.
//!
//! All prose enters through the methods here, which make it safe to print.

use std::{collections::BTreeMap, fmt, time::Duration};

use coracle_client::Object;
use serde::Serialize;

use crate::{
    subject::Topic,
    text::{clean, count, span, wrap},
};

/// How many pods are explained under their owner or node.
const MAX_PODS: usize = 3;

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Health {
    #[default]
    Ok,
    /// It will get there by itself.
    Progressing,
    /// Nothing is broken, but somebody should know.
    Notice,
    /// Somebody asked it to wait.
    Paused,
    /// It went wrong, and that is over.
    Failed,
    /// It waits for something that may never come.
    Blocked,
    /// It is going wrong now.
    Failing,
}

impl Health {
    pub(crate) fn is_trouble(self) -> bool {
        self > Self::Progressing
    }

    pub(crate) fn word(self) -> &'static str {
        ["ok", "progressing", "notice", "paused", "failed", "blocked", "failing"][self as usize]
    }
}

/// The state of an object, its causes and what to do. Its text ends with a newline.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub(crate) kind: Topic,
    pub(crate) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    pub(crate) health: Health,
    pub(crate) reason: String,
    pub(crate) summary: String,
    /// Its rollout is complete, whatever else is found.
    #[serde(skip)]
    pub(crate) is_rolled_out: bool,
    #[serde(flatten)]
    pub(crate) facts: Facts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) details: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) output: Vec<Output>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) pods: Vec<Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) more_pods: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) advice: Vec<String>,
}

/// What the prose says, for programs.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Facts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_try_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exits: Vec<Exit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tries: Option<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completions: Option<Completions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_age_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cordoned: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub room: BTreeMap<String, Share>,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Share {
    pub used: i64,
    pub allowed: i64,
}

#[derive(Serialize)]
pub(crate) struct Completions {
    pub done: i32,
    pub wanted: i32,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Rollout {
    pub wanted: i32,
    pub updated: i32,
    pub available: i32,
}

/// How a container's last finished run ended.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exit {
    pub container: String,
    pub code: i32,
    pub out_of_memory: bool,
    pub restarts: i32,
}

/// The end of a container's log. Explaining names the runs that matter, and gathering then fills in their lines.
#[derive(Serialize)]
pub(crate) struct Output {
    pub container: String,
    pub previous: bool,
    pub lines: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

impl Explanation {
    pub(crate) fn of(kind: Topic, object: &dyn Object) -> Self {
        Self { kind, name: clean(object.name()), namespace: clean(object.namespace()), ..Self::default() }
    }

    /// Adds a finding. The first of the worst is the summary, and the others become details.
    pub(crate) fn find(&mut self, health: Health, reason: &str, text: impl AsRef<str>) {
        let mut text = clean(text.as_ref());
        if self.summary.is_empty() || health > self.health {
            (self.health, self.reason) = (health, clean(reason));
            std::mem::swap(&mut self.summary, &mut text);
        }
        self.note(text);
    }

    pub(crate) fn note(&mut self, text: impl AsRef<str>) {
        add(&mut self.details, text.as_ref());
    }

    pub(crate) fn advise(&mut self, text: impl AsRef<str>) {
        add(&mut self.advice, text.as_ref());
    }

    /// Records a wait, and returns the words for it.
    pub(crate) fn next_try(&mut self, wait: Duration) -> String {
        let seconds = wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into());
        self.facts.next_try_seconds = Some(self.facts.next_try_seconds.map_or(seconds, |other| other.min(seconds)));
        if seconds == 0 { "the next try is due now".to_owned() } else { format!("next try in {}", span(seconds)) }
    }

    /// Keeps the worst few of these pods, one for each reason, since fifty pods mostly fail for one.
    pub(crate) fn include(&mut self, mut pods: Vec<Self>) {
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.health));
        for pod in pods {
            if self.pods.len() < MAX_PODS && self.pods.iter().all(|kept| kept.reason != pod.reason) {
                self.pods.push(pod);
            } else {
                *self.more_pods.get_or_insert(0) += 1;
            }
        }
    }

    /// How kubectl and `coracle why` name the object.
    pub(crate) fn target(&self) -> String {
        let Self { kind, name, namespace, .. } = self;
        if namespace.is_empty() { format!("{kind}/{name}") } else { format!("{kind}/{name} -n {namespace}") }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, indent: &str) -> fmt::Result {
        let (inner, deeper) = (format!("{indent}  "), format!("{indent}    "));
        let place = self.facts.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        // A summary that quotes a pod need not, where the pod follows.
        let own = self.pods.iter().find_map(|pod| self.summary.strip_suffix(&pod.summary)).unwrap_or(&self.summary);
        wrap(f, indent, &deeper, &format!("{}/{}{place}: {own}", self.kind, self.name))?;
        self.details.iter().try_for_each(|detail| wrap(f, &inner, &deeper, detail))?;
        for Output { container, previous, lines, unavailable } in &self.output {
            let title = format!("Last output of {container}{}", if *previous { ", previous run" } else { "" });
            match unavailable {
                Some(why) => wrap(f, &inner, &deeper, &format!("{title}: not available, because {why}"))?,
                None if lines.is_empty() => writeln!(f, "{inner}{title}: none")?,
                None => writeln!(f, "{inner}{title}:")?,
            }
            lines.iter().try_for_each(|line| writeln!(f, "{deeper}| {line}"))?;
        }
        for pod in &self.pods {
            writeln!(f)?;
            pod.write(f, &inner)?;
        }
        self.more_pods.map_or(Ok(()), |more| writeln!(f, "{inner}and {} in trouble", count(more, "more pod")))
    }
}

fn add(list: &mut Vec<String>, text: &str) {
    let text = clean(text);
    if !text.is_empty() && !list.contains(&text) {
        list.push(text);
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, "")?;
        let mut advice = Vec::new();
        self.pods.iter().flat_map(|pod| &pod.advice).chain(&self.advice).for_each(|text| add(&mut advice, text));
        if !advice.is_empty() {
            writeln!(f, "\nWhat to do:")?;
        }
        advice.iter().try_for_each(|text| wrap(f, "  - ", "    ", text))
    }
}
