//! The completion indexes of an Indexed Job: sets of them, and what a pod says about its own.

use std::fmt;

use coracle_client::Object;
use k8s_openapi::api::core::v1::Pod;

/// Both an annotation and a label.
pub(super) const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

/// The pod's index, if it has one below `completions`.
pub(super) fn index_of(pod: &Pod, completions: usize) -> Option<usize> {
    pod.annotation(INDEX)?.parse().ok().filter(|index| *index < completions)
}

/// How often an index had failed before one of its pods began.
#[derive(Clone, Copy, Default)]
pub(super) struct Earlier {
    pub(super) counted: u32,
    pub(super) ignored: u32,
}

impl Earlier {
    pub(super) fn of(pod: &Pod) -> Self {
        let read = |key| pod.annotation(key).and_then(|text| text.parse().ok()).unwrap_or(0);
        Self { counted: read(FAILURES), ignored: read(IGNORED) }
    }

    pub(super) fn total(self) -> u32 {
        self.counted.saturating_add(self.ignored)
    }

    pub(super) fn annotations(self) -> impl Iterator<Item = (&'static str, u32)> {
        [(FAILURES, self.counted)].into_iter().chain((self.ignored > 0).then_some((IGNORED, self.ignored)))
    }
}

/// Half-open runs, ascending, no two of which touch. A Job may have billions of indexes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct IndexSet(Vec<(usize, usize)>);

impl IndexSet {
    /// Reads text such as `0,1,4-7`, leaving out what is malformed or not below `completions`.
    pub(super) fn parse(text: Option<&str>, completions: usize) -> Self {
        let runs = text.unwrap_or_default().split(',').filter_map(|run| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            Some((first.parse().ok()?, last.parse::<usize>().ok()?.saturating_add(1).min(completions)))
        });
        Self::from_runs(runs.collect())
    }

    fn from_runs(mut runs: Vec<(usize, usize)>) -> Self {
        runs.retain(|(start, end)| start < end);
        runs.sort_unstable();
        runs.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(runs)
    }

    pub(super) fn with(&self, indexes: impl IntoIterator<Item = usize>) -> Self {
        Self::from_runs(self.0.iter().copied().chain(indexes.into_iter().map(|index| (index, index + 1))).collect())
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        Self::from_runs([self.0.as_slice(), &other.0].concat())
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    /// How many indexes are in both sets.
    pub(super) fn overlap(&self, other: &Self) -> usize {
        self.len() + other.len() - self.union(other).len()
    }

    pub(super) fn contains(&self, index: usize) -> bool {
        self.0.get(self.0.partition_point(|(_, end)| *end <= index)).is_some_and(|(start, _)| *start <= index)
    }

    /// The indexes below `completions` that are not in the set, lowest first.
    pub(super) fn missing(&self, completions: usize) -> impl Iterator<Item = usize> {
        let starts = [0].into_iter().chain(self.0.iter().map(|run| run.1));
        let ends = self.0.iter().map(|run| run.0).chain([completions]);
        starts.zip(ends).flat_map(|(start, end)| start..end)
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, &(start, end)) in self.0.iter().enumerate() {
            write!(f, "{}{start}", if position == 0 { "" } else { "," })?;
            match end - start {
                1 => {}
                2 => write!(f, ",{}", end - 1)?,
                _ => write!(f, "-{}", end - 1)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_dash_needs_three_indexes_and_nonsense_is_left_out() {
        for (text, written) in
            [("0-1,4,5,6,7", "0,1,4-7"), ("", ""), ("x,3,5-2,-,1-", "3"), ("8-18446744073709551615", "8,9")]
        {
            assert_eq!(IndexSet::parse(Some(text), 10).to_string(), written, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn runs_behave_as_a_plain_set(a in btree_set(0..30usize, 0..30), b in btree_set(0..30usize, 0..30)) {
            let [set, other] = [&a, &b].map(|plain| IndexSet::default().with(plain.iter().copied()));
            prop_assert_eq!(&IndexSet::parse(Some(&set.to_string()), 30), &set);
            prop_assert_eq!((set.len(), set.overlap(&other)), (a.len(), a.intersection(&b).count()));
            prop_assert!((0..31).all(|index| set.contains(index) == a.contains(&index)));
            prop_assert!(set.missing(30).eq((0..30).filter(|index| !a.contains(index))));
        }
    }
}
