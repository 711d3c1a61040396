//! Strategic merge of lists, and the order that their elements end up in.
//!
//! The order matters: init containers run in it, and variables may refer only to those before them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Object, PatchError,
    directive::{PATCH, identity},
    strategic::{Merger, is_list_replacement, strip, unmergeable},
};
use crate::{schema::Field, wire::Path};

/// An element with its identity.
type Keyed = (String, Value);

impl Merger {
    /// Merges `change`, if there is one, into the list `name`, and sorts it by a `$setElementOrder` directive.
    pub fn merge_in_order(
        &mut self,
        field: Option<&Field>,
        target: &mut Object,
        name: &str,
        change: Option<Value>,
        order: &Value,
        path: &Path,
    ) -> Result<(), PatchError> {
        let Some(field) = field else { return Err(unmergeable("$setElementOrder names no known list", path)) };
        let merge_key = field.fact("mergekey");
        let not_a_list = || unmergeable("$setElementOrder and the field that it orders must be lists", path);
        let order = identities(order.as_array().ok_or_else(not_a_list)?, merge_key, path)?;
        let changes = match change {
            None => None,
            Some(Value::Array(changes)) => Some(changes),
            Some(_) => return Err(not_a_list()),
        };
        let mut rest = order.iter();
        for change in changes.iter().flatten().filter(|change| change.get(PATCH).is_none()) {
            let id = identify(change, merge_key, path)?;
            if !order.is_empty() && !rest.any(|next| *next == id) {
                return Err(unmergeable("the order in the patch's list doesn't match its $setElementOrder list", path));
            }
        }

        let before = match (target.get_mut(name), changes) {
            (Some(Value::Array(items)), Some(changes)) if field.patched_by("merge") => {
                return self.merge_list(field, items, changes, Some(&order), path);
            }
            (old, changes) => {
                let before = identities(old.and_then(|old| old.as_array()).map_or(&[], |old| old), merge_key, path)?;
                if let Some(changes) = changes {
                    self.merge_member(Some(field), target, name, Value::Array(changes), path)?;
                }
                before
            }
        };
        if let Some(Value::Array(items)) = target.get_mut(name) {
            self.visit_list(items, merge_key)?;
            let keyed = keyed(std::mem::take(items), merge_key, path)?;
            *items = arrange(keyed, &order, &before).into_iter().map(|(_, item)| item).collect();
        }
        Ok(())
    }

    pub fn merge_list(
        &mut self,
        field: &Field,
        items: &mut Vec<Value>,
        changes: Vec<Value>,
        order: Option<&[String]>,
        path: &Path,
    ) -> Result<(), PatchError> {
        let merge_key = field.fact("mergekey");
        self.visit_list(items, merge_key)?;
        let original_length = items.len();
        let (directives, changes): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.get(PATCH).is_some());
        let mut deleted = BTreeSet::new();
        for directive in directives.iter().filter(|directive| !is_list_replacement(directive)) {
            if directive[PATCH] != "delete" {
                let why = format!("unknown patch type: {}: use replace or delete", directive[PATCH]);
                return Err(unmergeable(&why, path));
            }
            deleted.insert(identify(directive, merge_key, path)?);
        }
        if directives.iter().any(is_list_replacement) {
            *items = changes;
            return Ok(());
        }

        let mut merged = keyed(std::mem::take(items), merge_key, path)?;
        let mut seen = BTreeSet::new();
        merged.retain(|(id, _)| !deleted.contains(id) && (merge_key.is_some() || seen.insert(id.clone())));
        let survivors: Vec<String> = merged.iter().map(|(id, _)| id.clone()).collect();
        let mut places: BTreeMap<String, usize> = survivors.iter().cloned().zip(0..survivors.len()).rev().collect();
        let mut mentioned = Vec::new();
        for (id, change) in keyed(changes, merge_key, path)? {
            mentioned.push(id.clone());
            match (places.get(&id), change) {
                (Some(&place), Value::Object(change)) => {
                    self.merge(field.shape.struct_type(), &mut merged[place].1, change, &Path::Index(path, place))?;
                }
                (Some(_), _) => {}
                (None, mut change) => {
                    strip(&mut change, &|order| order == "delete");
                    places.insert(id.clone(), merged.len());
                    merged.push((id, change));
                }
            }
        }

        // To an explicit order, new elements count as old ones as far as they fill the places of deleted ones.
        let before: Vec<String> = merged.iter().take(original_length).map(|(id, _)| id.clone()).collect();
        merged = arrange(merged, &mentioned, &survivors);
        if let Some(order) = order {
            merged = arrange(merged, order, &before);
        }
        *items = merged.into_iter().map(|(_, item)| item).collect();
        Ok(())
    }

    pub fn delete_scalars(&mut self, items: &mut Vec<Value>, unwanted: &[Value]) -> Result<(), PatchError> {
        self.visit_list(items, None)?;
        let unwanted: BTreeSet<String> = unwanted.iter().filter_map(|item| identity(item, None)).collect();
        items.retain(|item| identity(item, None).is_none_or(|id| !unwanted.contains(&id)));
        Ok(())
    }
}

fn identify(element: &Value, merge_key: Option<&str>, path: &Path) -> Result<String, PatchError> {
    identity(element, merge_key).ok_or_else(|| match merge_key {
        Some(key) => unmergeable(&format!("an element does not contain declared merge key: {key}"), path),
        None => unmergeable("a list without a merge key can merge only scalars", path),
    })
}

fn identities(elements: &[Value], merge_key: Option<&str>, path: &Path) -> Result<Vec<String>, PatchError> {
    elements.iter().map(|element| identify(element, merge_key, path)).collect()
}

fn keyed(elements: Vec<Value>, merge_key: Option<&str>, path: &Path) -> Result<Vec<Keyed>, PatchError> {
    Ok(identities(&elements, merge_key, path)?.into_iter().zip(elements).collect())
}

/// The first place of each identity.
fn ranks(ids: &[String]) -> BTreeMap<&str, usize> {
    ids.iter().enumerate().rev().map(|(rank, id)| (id.as_str(), rank)).collect()
}

/// Puts the elements that `order` names in that order. Each of the others goes ahead of the first of those
/// that it was ahead of `before`, or else to the end.
fn arrange(elements: Vec<Keyed>, order: &[String], before: &[String]) -> Vec<Keyed> {
    let (order, before) = (ranks(order), ranks(before));
    let (mut named, mut others): (Vec<_>, Vec<_>) = elements.into_iter().partition(|(id, _)| order.contains_key(&**id));
    let old_rank = |(id, _): &Keyed| before.get(&**id).copied();
    named.sort_by_key(|(id, _)| order[&**id]);
    others.sort_by_key(|other| old_rank(other).unwrap_or(usize::MAX));

    let mut others = others.into_iter().peekable();
    let mut arranged = Vec::new();
    for element in named {
        while let Some(other) =
            others.next_if(|other| old_rank(other).is_some_and(|rank| Some(rank) < old_rank(&element)))
        {
            arranged.push(other);
        }
        arranged.push(element);
    }
    arranged.extend(others);
    arranged
}
