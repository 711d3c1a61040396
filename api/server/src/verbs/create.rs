//! Creating an object.

use coracle_client::ObjectKey;
use coracle_model::{
    Kind,
    fields::{Managers, Writer},
    names, support,
};
use coracle_store::{Guard, Hold, Revision, Write};
use http::StatusCode;
use serde_json::Value;

use super::{Call, body, edit::Change, modify, stamp, take_metadata, text};
use crate::{
    Api, Failure,
    access::{Edit, restrict},
    admission,
    objects::Stored,
    route::Resource,
};

/// How many generated names are tried before a clash is reported.
const NAME_TRIES: usize = 8;

pub(super) async fn serve(call: &Call<'_>, warnings: &mut Vec<String>) -> Result<Stored, Failure> {
    let Resource { kind, key, .. } = &call.resource;
    let (dry_run, writer) = (call.parameters.dry_run("CreateOptions")?, call.writer(kind, "CreateOptions")?);
    let mut object = call.object("CreateOptions", warnings)?;
    body::place(kind, &key.namespace, &mut object)?;
    for_user(call, track(kind, &writer, object)?, dry_run, warnings).await
}

/// The object already has the URL's namespace.
pub(super) async fn for_user(
    call: &Call<'_>,
    change: Change,
    dry_run: bool,
    warnings: &mut Vec<String>,
) -> Result<Stored, Failure> {
    let kind = call.resource.kind;
    restrict(call.api, call.user, kind, Edit::Create(&change.object)).await?;
    warnings.extend(body::repeated_owners(&change.object));
    admit_and_write(call.api, kind, change, dry_run, warnings).await
}

/// Creates an object of the server's own making.
pub(crate) async fn built_in(api: &Api, kind: &'static Kind, mut object: Value) -> Result<Stored, Failure> {
    kind.set_defaults(&mut object);
    kind.normalize(&mut object).map_err(Failure::bad_request)?;
    let change = track(kind, &Writer::new(kind, None, "coracle", api.clock.now()), object)?;
    admit_and_write(api, kind, change, false, &mut Vec::new()).await
}

/// Gives the fields of a new object to its writer.
pub(super) fn track(kind: &Kind, writer: &Writer, mut object: Value) -> Result<Change, Failure> {
    drop_deletion(&mut object);
    let managers = writer.create(&mut object);
    Failure::check(kind.group, kind.name, text(&object["metadata"]["name"]), &managers.validate())?;
    Ok(Change { object, managers })
}

fn drop_deletion(object: &mut Value) {
    for field in ["deletionTimestamp", "deletionGracePeriodSeconds"] {
        take_metadata(object, field);
    }
}

async fn admit_and_write(
    api: &Api,
    kind: &'static Kind,
    Change { mut object, mut managers }: Change,
    dry_run: bool,
    warnings: &mut Vec<String>,
) -> Result<Stored, Failure> {
    let version = take_metadata(&mut object, "resourceVersion").and_then(|version| text(&version).parse::<u64>().ok());
    let namespace = text(&object["metadata"]["namespace"]).to_owned();
    drop_deletion(&mut object);
    let turn = admission::turn(api, kind).await?;
    let mut containers = admission::containers(api, kind, &object).await?;
    let objection = admission::create(api, kind, &mut object).await?;
    api.allocate(kind, &mut object, None, dry_run).await?;

    let prefix = text(&object["metadata"]["generateName"]).to_owned();
    let generates = text(&object["metadata"]["name"]).is_empty() && !prefix.is_empty();
    let mut tries_left = if generates { NAME_TRIES } else { 1 };
    loop {
        tries_left -= 1;
        let mut named = if tries_left > 0 { object.clone() } else { object.take() };
        if generates {
            named["metadata"]["name"] = names::generated(&prefix, api.random.u64()).into();
        }
        let key = ObjectKey::new(&namespace, text(&named["metadata"]["name"]));
        let stored = complete(api, kind, &key, named, &mut managers, warnings)?;
        if let Some(why) = objection {
            return Err(Failure::forbidden(kind, &key.name, why));
        }
        if !dry_run && version.is_some_and(|version| version != 0) {
            return Err(Failure::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "resourceVersion should not be set on objects to be created",
            ));
        }
        if !dry_run && let Some(revision) = write(api, &key, &stored, turn.as_deref(), &mut containers).await? {
            return Ok(stored.at(revision));
        }
        match api.objects.find_value(kind, &key).await? {
            None if dry_run => return Ok(stored),
            taken if tries_left == 0 => {
                let being_deleted = taken.is_some_and(|taken| taken["metadata"]["deletionTimestamp"].is_string());
                return Err(Failure::already_exists(kind, &key.name, being_deleted));
            }
            _ => {}
        }
    }
}

/// None if the name is taken.
async fn write(
    api: &Api,
    key: &ObjectKey,
    stored: &Stored,
    turn: Option<&dyn Hold>,
    containers: &mut Vec<Guard>,
) -> Result<Option<Revision>, Failure> {
    loop {
        let guards = containers.iter().cloned().chain(turn.and_then(Hold::guard)).collect();
        let revision = api.objects.write_if(stored.kind, key, Write::Create(stored.bytes.clone()), guards).await?;
        if revision.is_some() {
            return Ok(revision);
        }
        api.objects.0.catch_up().await?;
        let present = admission::containers(api, stored.kind, &stored.value()?).await?;
        if std::mem::replace(containers, present) == *containers {
            return Ok(None);
        }
    }
}

/// Fills in what the server owns, and validates the result.
fn complete(
    api: &Api,
    kind: &'static Kind,
    key: &ObjectKey,
    mut object: Value,
    managers: &mut Managers,
    warnings: &mut Vec<String>,
) -> Result<Stored, Failure> {
    let now = api.clock.now();
    object["metadata"]["uid"] = api.random.uuid().into();
    object["metadata"]["creationTimestamp"] = stamp(now);
    kind.prepare_create(&mut object, now);
    Failure::check(kind.group, kind.name, &key.name, &kind.validate_create(&object))?;
    warnings.extend(kind.warnings(&object).into_iter().chain(support::warnings(kind, &object)));
    modify::encode(kind, &mut object, managers)
}
