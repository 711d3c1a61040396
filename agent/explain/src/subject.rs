//! What a user asks about: `KIND/NAME`, spelled as for kubectl.

use std::{fmt, str::FromStr};

use coracle_model::{Kind, kinds};
use serde::Serialize;

use crate::{Error, text::clean};

/// The kinds that can be explained, with those whose trouble reaches furthest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Topic {
    Node,
    DaemonSet,
    StatefulSet,
    Deployment,
    ReplicaSet,
    CronJob,
    Job,
    #[default]
    Pod,
}

impl Topic {
    const ALL: [Self; 8] = [
        Self::Pod,
        Self::Job,
        Self::DaemonSet,
        Self::Node,
        Self::Deployment,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::CronJob,
    ];

    pub(crate) fn kind(self) -> &'static Kind {
        match self {
            Self::Node => &kinds::NODE,
            Self::DaemonSet => &kinds::DAEMON_SET,
            Self::StatefulSet => &kinds::STATEFUL_SET,
            Self::Deployment => &kinds::DEPLOYMENT,
            Self::ReplicaSet => &kinds::REPLICA_SET,
            Self::CronJob => &kinds::CRON_JOB,
            Self::Job => &kinds::JOB,
            Self::Pod => &kinds::POD,
        }
    }

    /// As for kubectl: singular, plural or short, with or without the group.
    fn is_spelled(self, word: &str) -> bool {
        let (kind, word) = (self.kind(), word.to_ascii_lowercase());
        let bare = word.strip_suffix(kind.group).and_then(|rest| rest.strip_suffix('.')).unwrap_or(&word);
        bare == self.to_string() || bare == kind.plural || kind.short_names.contains(&bare)
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind().name.to_ascii_lowercase())
    }
}

/// An object to explain, such as `job/sync`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub(crate) topic: Topic,
    pub(crate) name: String,
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |problem| Error::Subject {
            text: clean(text),
            problem,
            kinds: Topic::ALL.map(|topic| topic.to_string()).join(", "),
        };
        let (kind, name) = text.split_once('/').ok_or_else(|| refuse("it has no slash"))?;
        let is_meant = |topic: &Topic| topic.is_spelled(kind);
        let topic = Topic::ALL.into_iter().find(is_meant).ok_or_else(|| refuse("its kind is not known"))?;
        let is_name = name.len() <= 253
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        if !is_name {
            return Err(refuse("a name has only letters, digits, dashes and dots"));
        }
        Ok(Self { topic, name: name.to_owned() })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_spelled_as_for_kubectl() {
        for (text, meant) in [
            ("job/sync", "job/sync"),
            ("job.batch/sync", "job/sync"),
            ("PO/a.b", "pod/a.b"),
            ("DaemonSets/x", "daemonset/x"),
            ("ds/x", "daemonset/x"),
            ("deploy/x", "deployment/x"),
            ("sts.apps/x", "statefulset/x"),
            ("no/n1", "node/n1"),
        ] {
            assert_eq!(text.parse::<Subject>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_refusal_lists_the_kinds() {
        for text in ["", "sync", "job/", "/x", "secret/x", "job/a/b", "job/..", "job/a,b=c", "job/\x1b[2J"] {
            let message = text.parse::<Subject>().unwrap_err().to_string();
            assert!(message.contains("pod, job, daemonset, node") && !message.contains('\x1b'), "{message}");
        }
    }
}
