//! A pod's priority, which comes from its PriorityClass or from the one default class.

use coracle_client::ObjectKey;
use coracle_model::kinds::{POD, PRIORITY_CLASS};
use coracle_store::Watch;
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::refuse;
use crate::{
    Api, Failure,
    objects::{Pages, range},
    verbs::text,
};

pub(super) async fn resolve(api: &Api, pod: &mut Value) -> Result<(), Failure> {
    let class = match pod["spec"]["priorityClassName"].as_str() {
        None => {
            default_class(api).await?.unwrap_or_else(|| json!({"value": 0, "preemptionPolicy": "PreemptLowerPriority"}))
        }
        Some(name) => match api.objects.find_value(&PRIORITY_CLASS, &ObjectKey::cluster(name)).await? {
            Some(class) => class,
            None => return Err(refuse(&POD, pod, format_args!("no PriorityClass with name {name} was found"))),
        },
    };
    for (field, value) in [("priority", &class["value"]), ("preemptionPolicy", &class["preemptionPolicy"])] {
        let given = &pod["spec"][field];
        if !given.is_null() && given != value {
            return Err(refuse(
                &POD,
                pod,
                format_args!("spec.{field} is {given}, but the pod's PriorityClass gives {value}; leave it out"),
            ));
        }
        pod["spec"][field] = value.clone();
    }
    if let Some(name) = class["metadata"].get("name") {
        pod["spec"]["priorityClassName"] = name.clone();
    }
    Ok(())
}

pub(super) async fn require_one_default(api: &Api, class: &Value) -> Result<(), Failure> {
    if class["globalDefault"] == true
        && let Some(other) = default_class(api).await?
        && other["metadata"]["name"] != class["metadata"]["name"]
    {
        let other = text(&other["metadata"]["name"]);
        return Err(refuse(
            &PRIORITY_CLASS,
            class,
            format_args!("PriorityClass {other} is already marked as default. Only one default can exist"),
        ));
    }
    Ok(())
}

/// What was last found, with a watch from before that. Every new pod asks.
#[derive(Default)]
pub(crate) struct DefaultClass(Mutex<Option<Found>>);

type Found = (Box<dyn Watch>, Option<Value>);

impl DefaultClass {
    fn if_unchanged(&self) -> Option<Option<Value>> {
        let mut known = self.0.lock();
        known.take_if(|(changes, _)| changes.next().now_or_never().is_some());
        known.as_ref().map(|(_, class)| class.clone())
    }
}

async fn default_class(api: &Api) -> Result<Option<Value>, Failure> {
    if let Some(class) = api.default_class.if_unchanged() {
        return Ok(class);
    }
    let all = range(&PRIORITY_CLASS, &ObjectKey::default());
    let changes = api.objects.0.watch(&all, None).await?;
    let class = find_default(api.objects.pages(&PRIORITY_CLASS, all, None, None)).await?;
    *api.default_class.0.lock() = Some((changes, class.clone()));
    Ok(class)
}

async fn find_default(mut pages: Pages) -> Result<Option<Value>, Failure> {
    while let Some(page) = pages.next(Pages::SIZE).await? {
        for (_, stored) in page {
            let class = stored.value()?;
            if class["globalDefault"] == true {
                return Ok(Some(class));
            }
        }
    }
    Ok(None)
}
