//! The `coracle/` annotations: which kind may carry which, and what their values mean.
//!
//! A key is listed only once something acts on it, so that a typo or a wish is refused instead of ignored.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Kind, kinds};

pub const PREFIX: &str = "coracle/";

struct Annotation {
    kind: &'static Kind,
    key: &'static str,
    check: fn(&str) -> Result<(), String>,
}

static ANNOTATIONS: &[Annotation] =
    &[Annotation { kind: &kinds::JOB, key: FailureRun::KEY, check: |value| FailureRun::parse(value).map(drop) }];

/// Judges one `coracle/` annotation of an object. The error is the detail of a field error.
pub fn check(kind: &Kind, key: &str, value: &str) -> Result<(), String> {
    let known = || ANNOTATIONS.iter().filter(|annotation| annotation.kind == kind);
    if let Some(annotation) = known().find(|annotation| annotation.key == key) {
        return (annotation.check)(value);
    }
    let keys = known().map(|annotation| annotation.key).collect::<Vec<_>>().join(", ");
    Err(format!(
        "unknown annotation; those known for a {} are: {}",
        kind.name,
        if keys.is_empty() { "none" } else { &keys }
    ))
}

/// A Job's pod failures since its last success, from which the delay before its next pod follows.
/// The Job controller writes it; users need not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureRun {
    /// The Job's UID. A copy of the annotation means nothing to another Job.
    pub job: String,
    pub failures: u32,
    /// When the last failed pod finished, at the latest.
    pub finished_at: Timestamp,
    /// Pods in `failures` that a failure policy keeps out of the Job's status. Listing them here until they have
    /// lost their finalizer keeps them from lengthening the run twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}

impl FailureRun {
    pub const KEY: &str = "coracle/failure-run";

    pub fn parse(value: &str) -> Result<Self, String> {
        serde_json::from_str(value).map_err(|error| {
            format!("not a run of failures ({error}); coracle writes this annotation, so leave it out")
        })
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers serialize")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const RUN: &str = r#"{"job":"u","failures":2,"finishedAt":"2026-01-01T00:00:00.25Z"}"#;

    #[test]
    fn only_a_known_key_with_a_sound_value_passes() {
        assert_eq!(check(&kinds::JOB, FailureRun::KEY, RUN), Ok(()));
        for (kind, key, value, complaint) in [
            (&kinds::JOB, "coracle/failure-runs", RUN, "for a Job are: coracle/failure-run"),
            (&kinds::DAEMON_SET, FailureRun::KEY, RUN, "unknown annotation"),
            (&kinds::JOB, FailureRun::KEY, "", "leave it out"),
            (&kinds::JOB, FailureRun::KEY, &RUN.replace(":2,", ":-2,"), "not a run of failures"),
            (&kinds::JOB, FailureRun::KEY, &RUN.replace("-01T", "-32T"), "not a run of failures"),
        ] {
            let error = check(kind, key, value).unwrap_err();
            assert!(error.contains(complaint), "{key}={value}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_run_is_read_back_to_the_nanosecond(job in "\\PC{0,9}", failures: u32, nanos: i64, ignored: Vec<String>) {
            let run = FailureRun { job, failures, finished_at: Timestamp::from_nanosecond(nanos.into()).unwrap(), ignored };
            prop_assert_eq!(FailureRun::parse(&run.to_annotation()), Ok(run));
        }
    }
}
