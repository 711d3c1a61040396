//! The small entries that were last read or written. Most reads are of these, and so need no trip to another thread.

use std::collections::BTreeMap;

use crate::{Key, Version};

const LARGEST: usize = 16 << 10;
const GENERATION_BYTES: usize = 256 << 10;
/// An entry's key, its slot and the allocator's headers.
const OVERHEAD: usize = 192;

/// When the young generation is full it becomes the old one, whose entries are forgotten.
#[derive(Default)]
pub(super) struct Recent {
    young: BTreeMap<Key, Version>,
    old: BTreeMap<Key, Version>,
    young_bytes: usize,
}

impl Recent {
    pub fn get(&self, key: &Key) -> Option<&Version> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// It must be told of every change to a key that it may hold.
    pub fn set(&mut self, key: Key, version: Option<Version>) {
        self.old.remove(&key);
        let Some(version) = version.filter(|version| version.value.len() <= LARGEST) else {
            self.young.remove(&key);
            return;
        };
        let cost = |version: &Version| OVERHEAD + version.value.len();
        self.young_bytes += cost(&version);
        self.young_bytes -= self.young.insert(key, version).as_ref().map_or(0, cost);
        if self.young_bytes > GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Revision;

    #[test]
    fn it_gives_the_latest_version_or_nothing_and_stays_within_its_bound() {
        let (mut recent, mut truth) = (Recent::default(), BTreeMap::new());
        for turn in 0..5000_usize {
            let key = Key { collection: "c".into(), name: (turn * turn % 97).to_string() };
            let value = vec![0; turn * 31 % (LARGEST + 3000)].into();
            let version = (turn % 7 != 0).then_some(Version { value, revision: Revision(turn as u64) });
            recent.set(key.clone(), version.clone());
            assert_eq!(recent.get(&key), version.as_ref().filter(|version| version.value.len() <= LARGEST));
            truth.insert(key, version);
            let held = || recent.young.iter().chain(&recent.old);
            assert!(held().all(|(key, version)| truth[key].as_ref() == Some(version)));
            assert!(held().map(|(_, version)| version.value.len()).sum::<usize>() <= 2 * GENERATION_BYTES + LARGEST);
        }
    }
}
