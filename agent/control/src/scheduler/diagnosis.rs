//! Why no node would do, in the words that Kubernetes' users and tools search for.

use std::{borrow::Cow, collections::BTreeMap};

pub type Reason = Cow<'static, str>;

/// How many nodes gave each reason.
#[derive(Default)]
pub struct Tally(BTreeMap<Reason, usize>);

impl Tally {
    pub fn count(&mut self, reasons: impl IntoIterator<Item = Reason>) {
        reasons.into_iter().for_each(|reason| *self.0.entry(reason).or_default() += 1);
    }

    pub fn message(&self, nodes: usize) -> String {
        let mut entries: Vec<_> = self.0.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        // As text, so 10 comes before 2.
        entries.sort();
        unavailable(nodes, &entries.join(", "))
    }
}

pub fn unavailable(nodes: usize, why: &str) -> String {
    format!("0/{nodes} nodes are available: {why}.")
}
