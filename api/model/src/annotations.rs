//! The `coracle/` annotations: which kind may carry which, and what their values mean.
//!
//! A key is listed only once something acts on it, so that a typo or a wish is refused instead of ignored.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Kind, duration::nanoseconds, kinds};

pub const PREFIX: &str = "coracle/";
/// On a DaemonSet: how long an updated pod may stay unavailable before the update is undone. See [`parse_duration`].
pub const ROLLBACK_AFTER: &str = "coracle/rollback-after";
/// On a ControllerRevision, written by its controller: the number that it had when it last rolled out whole.
pub const ROLLED_OUT: &str = "coracle/rolled-out";
/// On an object of any kind: the file of the manifests folder that it came from. As a label, it marks such a file's record.
pub const MANIFEST: &str = "coracle/manifest";

struct Annotation {
    kind: &'static Kind,
    key: &'static str,
    check: fn(&str) -> Result<(), String>,
}

static ANNOTATIONS: &[Annotation] = &[
    Annotation { kind: &kinds::JOB, key: FailureRun::KEY, check: |value| FailureRun::parse(value).map(drop) },
    Annotation {
        kind: &kinds::DAEMON_SET,
        key: OfflineNodes::KEY,
        check: |value| OfflineNodes::parse(value).map(drop),
    },
    Annotation { kind: &kinds::DAEMON_SET, key: ROLLBACK_AFTER, check: |value| parse_duration(value).map(drop) },
    Annotation { kind: &kinds::DAEMON_SET, key: Rollback::KEY, check: |value| Rollback::parse(value).map(drop) },
];

/// Judges one `coracle/` annotation of an object. The error is the detail of a field error.
pub fn check(kind: &Kind, key: &str, value: &str) -> Result<(), String> {
    if key == MANIFEST {
        return Ok(());
    }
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

/// What a DaemonSet's rollout does about nodes that went offline before their update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OfflineNodes {
    /// They use up the budget, as in Kubernetes. This is the default.
    Wait,
    Skip,
}

impl OfflineNodes {
    pub const KEY: &str = "coracle/offline-nodes";

    pub fn parse(value: &str) -> Result<Self, String> {
        match value {
            "wait" => Ok(Self::Wait),
            "skip" => Ok(Self::Skip),
            _ => Err(r#"must be "skip" or "wait""#.to_owned()),
        }
    }
}

/// A DaemonSet's last automatic rollback. The controller writes it together with the template; users need not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    /// The DaemonSet's UID. A copy of the annotation means nothing to another DaemonSet.
    pub daemon_set: String,
    /// That of the restored template. Any later change of the template makes this record history.
    pub template_generation: i64,
    /// The numbers that the two revisions had at the time.
    pub from: i64,
    pub to: i64,
    /// Where the pod stayed unavailable.
    pub node: String,
    /// The limit that it passed, as the user wrote it.
    pub after: String,
    /// What was wrong with the pod, which is gone by the time that anyone looks.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
}

impl Rollback {
    pub const KEY: &str = "coracle/rolled-back";

    pub fn parse(value: &str) -> Result<Self, String> {
        serde_json::from_str(value).map_err(|error| {
            format!("not a record of a rollback ({error}); coracle writes this annotation, so leave it out")
        })
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers serialize")
    }
}

/// Reads a duration above zero in Go's notation, such as `90s`, `1.5m` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    nanoseconds(text)
        .ok()
        .filter(|&nanos| nanos > 0)
        .map(|nanos| Duration::from_nanos(nanos.unsigned_abs()))
        .ok_or_else(|| "must be a duration above zero and below 292 years, such as 90s, 10m or 1h30m".to_owned())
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
            (&kinds::DAEMON_SET, OfflineNodes::KEY, "Skip", r#""skip" or "wait""#),
            (&kinds::DAEMON_SET, ROLLBACK_AFTER, "10", "such as 90s"),
            (&kinds::DAEMON_SET, Rollback::KEY, "yes", "leave it out"),
            (&kinds::JOB, ROLLBACK_AFTER, "10s", "unknown annotation"),
            (&kinds::JOB, FailureRun::KEY, "", "leave it out"),
            (&kinds::JOB, FailureRun::KEY, &RUN.replace(":2,", ":-2,"), "not a run of failures"),
            (&kinds::JOB, FailureRun::KEY, &RUN.replace("-01T", "-32T"), "not a run of failures"),
        ] {
            let error = check(kind, key, value).unwrap_err();
            assert!(error.contains(complaint), "{key}={value}: {error}");
        }
    }

    #[test]
    fn a_duration_is_read_as_go_writes_it_and_must_be_positive() {
        for (text, millis) in
            [("90s", 90_000), ("1h30m", 5_400_000), ("1.5m", 90_000), ("+.25s", 250), ("2.s", 2000), ("1ms2000µs", 3)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in
            ["", "0", "0s", "-5s", "5", "s", ".s", "1d", "1 s", " 1s", "1.2.3s", "1h-5m", "1e3s", "0.1ns", "2562048h"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_parts_of_a_duration_add_up(hours: u16, minutes: u16, seconds in 1..99u64, millis in 0..1000u64) {
            let whole = u64::from(hours) * 3600 + u64::from(minutes) * 60 + seconds;
            let parsed = parse_duration(&format!("{hours}h{minutes}m{seconds}.{millis:03}s"));
            prop_assert_eq!(parsed, Ok(Duration::from_millis(whole * 1000 + millis)));
        }

        #[test]
        fn no_text_gives_a_duration_of_zero_or_a_panic(text in "([0-9.]{0,22}[hmsµn+é]{0,2}){0,3}") {
            prop_assert_ne!(parse_duration(&text), Ok(Duration::ZERO));
        }

        #[test]
        fn a_run_is_read_back_to_the_nanosecond(job in "\\PC{0,9}", failures: u32, nanos: i64, ignored: Vec<String>) {
            let run = FailureRun { job, failures, finished_at: Timestamp::from_nanosecond(nanos.into()).unwrap(), ignored };
            prop_assert_eq!(FailureRun::parse(&run.to_annotation()), Ok(run));
        }
    }
}
