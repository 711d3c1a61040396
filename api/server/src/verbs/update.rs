//! Replacing, patching and applying to an object, or its status.

use coracle_model::{
    FieldError, Part,
    fields::Managers,
    kinds::{NODE, PERSISTENT_VOLUME, Subresource, date_phase},
    support,
};
use http::StatusCode;
use serde_json::Value;

use super::{
    Call, body, create,
    edit::{Change, Edit},
    modify::{self, Current},
    take_metadata, text,
};
use crate::{
    Failure,
    access::{self, keep_key, require_verb, restrict},
    admission,
    objects::Stored,
    route::Resource,
};

pub(super) async fn put(
    call: &Call<'_>,
    part: Part,
    warnings: &mut Vec<String>,
) -> Result<(StatusCode, Stored), Failure> {
    let edit = Edit::replacement(call, call.resource.kind, warnings)?;
    serve(call, &edit, part, warnings).await
}

pub(super) async fn patch(
    call: &Call<'_>,
    part: Part,
    warnings: &mut Vec<String>,
) -> Result<(StatusCode, Stored), Failure> {
    let edit = Edit::patch(call, call.resource.kind, warnings)?;
    serve(call, &edit, part, warnings).await
}

async fn serve(
    call: &Call<'_>,
    edit: &Edit<'_>,
    part: Part,
    warnings: &mut Vec<String>,
) -> Result<(StatusCode, Stored), Failure> {
    let Resource { kind, key, .. } = &call.resource;
    let said = warnings.len();
    loop {
        warnings.truncate(said);
        let Some(mut current) = Current::find(call.api, kind, key).await? else {
            let change = if part == Part::Main { edit.on_nothing(warnings)? } else { None };
            let change = change.ok_or_else(|| Failure::not_found(kind, &key.name))?;
            require_verb(call.api, call.user, &call.resource, "create").await?;
            match create::for_user(call, change, edit.dry_run, warnings).await {
                // Somebody else has just made it, so this is a change after all.
                Err(failure) if failure.code() == StatusCode::CONFLICT => {
                    call.api.objects.find(kind, key).await?.ok_or(failure)?;
                    continue;
                }
                outcome => return Ok((StatusCode::CREATED, outcome?)),
            }
        };
        current.require(edit.required_uid(), "")?;
        let change = edit.on(&mut current.value, current.stored.revision, warnings)?;
        if let Some(stored) = replace(call, &current, change, part, edit.dry_run, warnings).await? {
            return Ok((StatusCode::OK, stored));
        }
    }
}

/// Returns None if another writer came first. The value of `current` is without its managers.
pub(super) async fn replace(
    call: &Call<'_>,
    current: &Current<'_>,
    Change { object: mut new, mut managers }: Change,
    part: Part,
    dry_run: bool,
    warnings: &mut Vec<String>,
) -> Result<Option<Stored>, Failure> {
    let Resource { kind, key, .. } = &call.resource;
    check_version(call, current, take_metadata(&mut new, "resourceVersion"))?;
    call.hold(&[&current.value, &new])?;
    warnings.extend(body::repeated_owners(&new));
    let (old, turn) = (&current.value, admission::turn(call.api, kind).await?);
    if part == Part::Main {
        admission::update(call.api, kind, &mut new, old).await?;
        call.api.allocate(kind, &mut new, Some(old), dry_run).await?;
    }
    if **kind == NODE {
        keep_key(&mut new, old);
    }
    kind.prepare_update(&mut new, old, part);
    if **kind == PERSISTENT_VOLUME && part == Part::Status {
        date_phase(&mut new, old, call.api.clock.now());
    }
    restrict(call.api, call.user, kind, access::Edit::Update { old, new: &new }).await?;
    Failure::check(kind.group, kind.name, &key.name, &kind.validate_update(&new, old, part))?;

    let is_unchanged = new == *old;
    if is_unchanged && !managers.were_edited() {
        // A manager's time alone is no reason to write.
        let held = Managers::take(&mut current.stored.value()?);
        if held.own_the_same(&managers) {
            managers = held;
        }
    }
    let is_heartbeat = !is_unchanged && !managers.were_edited() && kind.is_heartbeat(&new, old);
    let encoded = modify::encode(kind, &mut new, &mut managers)?;
    let Some(committed) = current.write(&new, encoded, is_heartbeat, turn.as_deref(), dry_run).await? else {
        return Ok(None);
    };
    if matches!(call.resource.subresource, None | Some(Subresource::EphemeralContainers)) {
        let known = |object| kind.warnings(object).into_iter().chain(support::warnings(kind, object));
        // As in Kubernetes, an edit that leaves the spec alone does not repeat what was said about it.
        let said: Vec<_> = if new["spec"] == old["spec"] { known(old).collect() } else { Vec::new() };
        warnings.extend(known(&new).filter(|warning| !said.contains(warning)));
    }
    Ok(Some(committed.object))
}

fn check_version(call: &Call, current: &Current, version: Option<Value>) -> Result<(), Failure> {
    let Resource { kind, key, subresource, .. } = &call.resource;
    let version = version.as_ref().map_or("0", text);
    let is_scale = *subresource == Some(Subresource::Scale);
    match version.parse::<u64>() {
        Err(_) => {
            let message = format!("strconv.ParseUint: parsing {version:?}: invalid syntax");
            Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message).without_reason())
        }
        Ok(0) if is_scale || kind.policy().unconditional_update => Ok(()),
        Ok(0) => {
            let error = FieldError::invalid("metadata.resourceVersion", &0.into(), "must be specified for an update");
            Failure::check(kind.group, kind.name, &key.name, &[error])
        }
        Ok(revision) if revision == current.stored.revision.0 => Ok(()),
        Ok(_) => Err(current
            .conflict("the object has been modified; please apply your changes to the latest version and try again")),
    }
}
