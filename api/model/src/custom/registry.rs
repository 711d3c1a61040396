//! The rows of custom kinds. A row is `'static` like a built-in one, so it is never freed: it holds only names, is
//! reused when the same names come again, and all rows together have a budget. What is large sits in a slot that one
//! catalog at a time may fill, and is freed with its [`Binding`].

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, Ordering},
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Model,
    outline::{Names, Outline, Version},
};
use crate::{Kind, kinds::Subresource, version::rank};

/// The bytes that one process ever spends on rows: some 4,000 of usual size.
const BUDGET: usize = 2 << 20;
/// A row's own fields, its slot and the allocator's headers.
const ROW_BYTES: usize = 384;
const NAME_BYTES: usize = 16;

static ROWS: Mutex<Rows> = Mutex::new(Rows { kinds: Vec::new(), spent: 0 });
/// The slot of clients' kinds, which nobody fills.
static VACANT: Slot = Slot { claimed: AtomicBool::new(true), model: Mutex::new(None) };

struct Rows {
    kinds: Vec<&'static Kind>,
    spent: usize,
}

/// Shared by the rows of one resource and version in one catalog, so a request outlives a change of names.
struct Slot {
    claimed: AtomicBool,
    model: Mutex<Option<Arc<Model>>>,
}

/// What a custom kind's row has beyond a built-in one's.
pub(crate) struct Custom {
    slot: &'static Slot,
    pub singular: &'static str,
    pub list_name: &'static str,
    pub selectable: &'static [&'static str],
    pub advertised: bool,
    pub has_status: bool,
}

impl Custom {
    /// None before the kind is first used, and after its definition has gone.
    pub fn model(&self) -> Option<Arc<Model>> {
        locked(&self.slot.model).clone()
    }
}

/// One version of a definition, as one catalog serves it.
pub struct Binding {
    kind: &'static Kind,
    slot: &'static Slot,
}

/// The budget for rows is spent.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this server has seen too many different names of custom kinds since it started; restart it to add more")]
pub struct Exhausted;

impl Binding {
    /// Makes `bindings` those of the versions that `outline` serves, the preferred one first. A version that stays
    /// keeps its model. After an error, the versions that found no room are missing or have their former names.
    pub fn renew(bindings: &mut Vec<Self>, outline: &Outline) -> Result<(), Exhausted> {
        let (mut former, mut outcome) = (std::mem::take(bindings), Ok(()));
        let Some(names) = outline.established_names() else { return outcome };
        for version in outline.reachable_versions() {
            let mut kept = former.iter().position(|it| it.kind.version == version.name).map(|at| former.remove(at));
            let wanted = Wanted::served(outline, names, version);
            match (locked(&ROWS).row(&wanted, kept.as_ref().map(|kept| kept.slot)), &mut kept) {
                (Ok((kind, _)), Some(kept)) => kept.kind = kind,
                (Ok((kind, slot)), None) => kept = Some(Self { kind, slot }),
                (Err(error), _) => outcome = Err(error),
            }
            bindings.extend(kept);
        }
        bindings.sort_by_key(|binding| std::cmp::Reverse(rank(binding.kind.version)));
        outcome
    }

    pub fn kind(&self) -> &'static Kind {
        self.kind
    }

    pub fn is_loaded(&self) -> bool {
        locked(&self.slot.model).is_some()
    }

    pub fn load(&self, model: Model) {
        *locked(&self.slot.model) = Some(Arc::new(model));
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        *locked(&self.slot.model) = None;
        self.slot.claimed.store(false, Ordering::Release);
    }
}

/// Refuses a definition whose rows, with the one for clients, might not fit the budget.
pub fn require_room(outline: &Outline) -> Result<(), Exhausted> {
    let cost = |version| Wanted::served(outline, &outline.spec.names, version).cost();
    let needed: usize = outline.spec.versions.iter().chain(outline.spec.versions.first()).map(cost).sum();
    if locked(&ROWS).spent + needed <= BUDGET { Ok(()) } else { Err(Exhausted) }
}

/// A kind without a schema, with which a client reaches the objects of an established definition: a served version,
/// the storage version if that is served or none is. The same names give the same pointer.
pub fn reference(definition: &Value) -> Option<&'static Kind> {
    let outline = Outline::deserialize(definition).ok()?;
    let version = outline.spec.versions.iter().max_by_key(|version| (version.served, version.storage))?;
    let served = Wanted::served(&outline, outline.established_names()?, version);
    let wanted = Wanted { subresources: &[], selectable: Vec::new(), advertised: false, ..served };
    Some(locked(&ROWS).row(&wanted, Some(&VACANT)).ok()?.0)
}

struct Wanted<'a> {
    group: &'a str,
    version: &'a str,
    names: &'a Names,
    namespaced: bool,
    subresources: &'static [Subresource],
    selectable: Vec<&'a str>,
    advertised: bool,
}

impl<'a> Wanted<'a> {
    fn served(outline: &'a Outline, names: &'a Names, version: &'a Version) -> Self {
        Self {
            group: &outline.spec.group,
            version: &version.name,
            names,
            namespaced: outline.spec.scope == "Namespaced",
            subresources: match (version.subresources.status.is_some(), version.subresources.scale.is_some()) {
                (true, true) => &[Subresource::Status, Subresource::Scale],
                (true, false) => &[Subresource::Status],
                (false, true) => &[Subresource::Scale],
                (false, false) => &[],
            },
            selectable: version.selectable_fields.iter().map(|field| field.json_path.trim_start_matches('.')).collect(),
            advertised: version.served,
        }
    }

    fn cost(&self) -> usize {
        let Names { plural, singular, kind, list_kind, short_names, categories } = self.names;
        let names = [plural, singular, kind, list_kind].into_iter().chain(short_names).chain(categories);
        let all = names.map(String::as_str).chain([self.group, self.version]).chain(self.selectable.iter().copied());
        ROW_BYTES + all.map(|name| name.len() + NAME_BYTES).sum::<usize>()
    }

    fn has_url_of(&self, kind: &Kind) -> bool {
        (kind.plural, kind.group, kind.version) == (&*self.names.plural, self.group, self.version)
    }

    fn is(&self, kind: &Kind, custom: &Custom) -> bool {
        let names = self.names;
        (kind.name, custom.singular, custom.list_name) == (&*names.kind, &*names.singular, &*names.list_kind)
            && (kind.namespaced, kind.subresources) == (self.namespaced, self.subresources)
            && (kind.short_names == names.short_names && kind.categories == names.categories)
            && (custom.selectable == self.selectable && custom.advertised == self.advertised)
    }

    fn leak(&self, slot: &'static Slot) -> &'static Kind {
        fn text(text: &str) -> &'static str {
            Box::leak(text.into())
        }
        fn list(items: &[impl AsRef<str>]) -> &'static [&'static str] {
            Box::leak(items.iter().map(|item| text(item.as_ref())).collect())
        }
        let custom = Box::leak(Box::new(Custom {
            slot,
            singular: text(&self.names.singular),
            list_name: text(&self.names.list_kind),
            selectable: list(&self.selectable),
            advertised: self.advertised,
            has_status: self.subresources.contains(&Subresource::Status),
        }));
        let mut kind = Kind::defined(text(self.group), text(&self.names.kind), text(&self.names.plural), custom);
        (kind.version, kind.namespaced, kind.subresources) = (text(self.version), self.namespaced, self.subresources);
        (kind.short_names, kind.categories) = (list(&self.names.short_names), list(&self.names.categories));
        Box::leak(Box::new(kind))
    }
}

impl Rows {
    /// The row with these names on the slot `own`, or else on a slot that it claims.
    fn row(
        &mut self,
        wanted: &Wanted,
        own: Option<&'static Slot>,
    ) -> Result<(&'static Kind, &'static Slot), Exhausted> {
        let usable = |slot: &Slot| own.map_or(!slot.claimed.load(Ordering::Acquire), |own| std::ptr::eq(own, slot));
        let related = self.kinds.iter().filter(|kind| wanted.has_url_of(kind));
        let candidates = related.filter_map(|&kind| Some((kind, kind.custom()?))).filter(|(_, it)| usable(it.slot));
        let (kind, slot) = match candidates.max_by_key(|(kind, custom)| wanted.is(kind, custom)) {
            Some((kind, custom)) if wanted.is(kind, custom) => (kind, custom.slot),
            near => {
                self.spent = Some(self.spent + wanted.cost()).filter(|&spent| spent <= BUDGET).ok_or(Exhausted)?;
                let fresh = || &*Box::leak(Box::new(Slot { claimed: AtomicBool::new(true), model: Mutex::new(None) }));
                let slot = own.or(near.map(|(_, custom)| custom.slot)).unwrap_or_else(fresh);
                let kind = wanted.leak(slot);
                self.kinds.push(kind);
                (kind, slot)
            }
        };
        slot.claimed.store(true, Ordering::Release);
        Ok((kind, slot))
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn definition(group: &str, plural: &str, kind: &str) -> Value {
        let names = json!({"plural": plural, "kind": kind});
        json!({
            "spec": {"group": group, "scope": "Cluster", "names": names, "versions": [
                {"name": "v1beta1", "served": true}, {"name": "v1", "served": true, "storage": true}, {"name": "v2"},
            ]},
            "status": {"acceptedNames": names, "conditions": [{"type": "Established", "status": "True"}]},
        })
    }

    fn bound(definition: &Value) -> Vec<Binding> {
        let mut bindings = Vec::new();
        Binding::renew(&mut bindings, &Outline::deserialize(definition).unwrap()).unwrap();
        bindings
    }

    #[test]
    fn a_row_serves_one_catalog_at_a_time_and_is_then_reused() {
        let definition = definition("reuse.example", "as", "A");
        let (first, second) = (bound(&definition), bound(&definition));
        assert_eq!(first.iter().map(|it| it.kind.version).collect::<Vec<_>>(), ["v1", "v1beta1"]);
        assert!(!std::ptr::eq(first[0].slot, second[0].slot));
        let row = first[0].kind;
        drop(first);
        assert!(std::ptr::eq(bound(&definition)[0].kind, row));
    }

    #[test]
    fn a_reference_is_stable_prefers_the_storage_version_and_shadows_nothing() {
        let mut plain = definition("reference.example", "as", "A");
        assert!(std::ptr::eq(reference(&plain).unwrap(), reference(&plain).unwrap()));
        for (unserved, expected) in [(2, "v1"), (1, "v1beta1"), (0, "v1")] {
            plain["spec"]["versions"][unserved]["served"] = false.into();
            assert_eq!(reference(&plain).unwrap().version, expected);
        }
        plain["status"]["conditions"][0]["status"] = "False".into();
        assert_eq!(reference(&plain), None);
        assert_eq!(reference(&definition("rbac.authorization.k8s.io", "roles", "Other")), None);
        assert_eq!(reference(&definition("rbac.authorization.k8s.io", "others", "Role")), None);
    }

    #[test]
    fn past_the_budget_only_known_rows_are_found() {
        let mut rows = Rows { kinds: Vec::new(), spent: BUDGET - 2 * ROW_BYTES };
        let outline = Outline::deserialize(&definition("budget.example", "as", "A")).unwrap();
        let wanted = |at: usize| Wanted::served(&outline, &outline.spec.names, &outline.spec.versions[at]);
        let found = [0, 1, 0].map(|at| rows.row(&wanted(at), Some(&VACANT)).is_ok());
        assert_eq!(found, [true, false, true]);
    }
}
