//! Who owns what: an owner adopts the orphans that its selector matches, and lets go of what it no longer matches.

use coracle_client::{
    Error, Object, ObjectKey, Typed, Write,
    cache::{Change, Target, View},
};
use coracle_model::{Kind, selector::LabelSelector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde_json::json;

use super::pods::write_all;
use crate::{as_seen, driver::Turn};

/// A kind that owns objects by a label selector.
pub(crate) trait Owner: Typed {
    /// What it puts on each object that it adopts.
    const FINALIZER: Option<&'static str> = None;

    fn selector(&self) -> Option<&meta::LabelSelector>;

    /// Whether an object of this name can be its own, whatever its labels.
    fn may_own(&self, _kind: &Kind, _name: &str) -> bool {
        true
    }
}

/// None for a selector that would take everything or cannot be read. Validation admits neither.
pub(crate) fn selector_of(owner: &impl Owner) -> Option<LabelSelector> {
    LabelSelector::from_typed(owner.selector()?).ok().filter(|selector| !selector.is_empty())
}

/// What one sync of an owner comes to.
pub(crate) enum Work<Plan> {
    Claim(Claims),
    Apply(Box<Plan>),
}

/// The changes of ownership that are due. An owner plans nothing else until there are none.
#[derive(Default)]
pub(crate) struct Claims {
    adopt: Vec<Write>,
    release: Vec<Write>,
}

impl Claims {
    /// Looks at the objects of kind `K` around `owner`. One that is being deleted claims nothing.
    pub(crate) fn among<K: Typed, O: Owner>(mut self, owner: &O, view: &View) -> Self {
        let Some(selector) = selector_of(owner).filter(|_| !owner.is_deleting()) else { return self };
        let suits = |object: &K| selector.matches(object.labels()) && owner.may_own(K::kind(), object.name());
        for object in view.in_namespace::<K>(owner.namespace()) {
            match object.controller() {
                None if !object.is_deleting() && suits(&object) => {
                    let mut metadata = json!({"ownerReferences": [owner.as_controller()]});
                    if let Some(finalizer) = O::FINALIZER {
                        metadata["finalizers"] = json!([finalizer]);
                    }
                    self.adopt.push(as_seen::strategic_metadata(&*object, metadata));
                }
                Some(reference) if reference.uid == owner.uid() && !suits(&object) => {
                    let metadata = json!({"ownerReferences": [{"$patch": "delete", "uid": owner.uid()}]});
                    self.release.push(as_seen::strategic_metadata(&*object, metadata));
                }
                _ => {}
            }
        }
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.adopt.is_empty() && self.release.is_empty()
    }

    /// Makes the changes, each of which brings another sync.
    pub(crate) async fn settle<O: Owner>(mut self, turn: &Turn<'_>, owner: &O) -> Result<(), Error> {
        // The cache may not yet show that the owner was deleted, and what it adopted then would be collected with it.
        if !self.adopt.is_empty() {
            let live = turn.context.client.get_metadata(O::kind(), &owner.key()).await?;
            if live.is_some_and(|live| live.uid() == owner.uid() && !live.is_deleting()) {
                self.release.append(&mut self.adopt);
            }
        }
        write_all(turn, &self.release).await
    }
}

/// The key of the object's controller, if that is of this kind.
pub(crate) fn controller_key(object: &dyn Object, kind: &Kind) -> Option<ObjectKey> {
    let reference =
        object.controller().filter(|owner| owner.kind == kind.name && owner.api_version == kind.api_version())?;
    Some(ObjectKey::new(object.namespace(), &reference.name))
}

/// Names the owners of kind `O` that a dependent's change concerns: its controllers, or those that might adopt it.
pub(crate) fn enqueue_owners<O: Owner>(change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
    change.sides().filter_map(|side| controller_key(side, O::kind())).for_each(|key| enqueue(Target::of::<O>(key)));

    let is_orphan = |object: &&dyn Object| object.controller().is_none();
    let (old, new) = (change.old.as_deref().filter(is_orphan), change.new.as_deref().filter(is_orphan));
    let same_claim =
        old.zip(new).is_some_and(|(old, new)| (old.labels(), old.is_deleting()) == (new.labels(), new.is_deleting()));
    if same_claim {
        return;
    }
    // An owner that was about to adopt the old one waits for this sync, too.
    for orphan in old.into_iter().chain(new) {
        for owner in view.in_namespace::<O>(orphan.namespace()) {
            if selector_of(&*owner).is_some_and(|selector| selector.matches(orphan.labels())) {
                enqueue(Target::of::<O>(owner.key()));
            }
        }
    }
}
