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
    Job,
    #[default]
    Pod,
}

impl Topic {
    const ALL: [Self; 4] = [Self::Pod, Self::Job, Self::DaemonSet, Self::Node];

    pub(crate) fn kind(self) -> &'static Kind {
        match self {
            Self::Node => &kinds::NODE,
            Self::DaemonSet => &kinds::DAEMON_SET,
            Self::Job => &kinds::JOB,
            Self::Pod => &kinds::POD,
        }
    }

    /// The usual spelling first.
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Node => &["node", "nodes", "no"],
            Self::DaemonSet => &["daemonset", "daemonsets", "ds", "daemonset.apps", "daemonsets.apps", "ds.apps"],
            Self::Job => &["job", "jobs", "job.batch", "jobs.batch"],
            Self::Pod => &["pod", "pods", "po"],
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spellings()[0])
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
            kinds: Topic::ALL.map(|topic| topic.spellings()[0]).join(", "),
        };
        let (kind, name) = text.split_once('/').ok_or_else(|| refuse("it has no slash"))?;
        let is_meant = |topic: &Topic| topic.spellings().iter().any(|word| word.eq_ignore_ascii_case(kind));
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
