//! Who is asking, and whether they may.
//!
//! Rights only add up. The group `system:masters` has all, a node has those that its pods call for, and anyone has
//! those of the roles that they are bound to.

mod action;
mod built_in;
mod escalation;
mod identity;
mod node;
mod policy;
mod rule;

use coracle_model::{Kind, kinds::ROLE};
use http::request::Parts;
use serde_json::Value;

pub use self::node::KEY_ANNOTATION;
use self::policy::{Grant, Grants, Policy};
pub(crate) use self::{
    action::Action,
    built_in::ensure_built_ins,
    identity::{AUTHENTICATED, account_groups, account_user, authenticate, authenticated},
    node::{keep_key, key_of, require_enrolled},
};
use crate::{
    Api, Failure,
    route::{Resource, Route},
};

/// The group whose members may do anything.
pub(crate) const MASTERS: &str = "system:masters";
pub(crate) const NODES: &str = "system:nodes";
pub(crate) const NODE_PREFIX: &str = "system:node:";
/// The group of the certificates that servers show each other. It has no rights in the API.
pub(crate) const SERVERS: &str = "coracle:servers";
pub(crate) const SERVER_PREFIX: &str = "coracle:server:";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Default)]
pub(crate) struct State {
    policy: Policy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: std::collections::BTreeMap<String, Vec<String>>,
    /// The fingerprint of the public key that the user has shown to hold.
    pub key: Option<String>,
}

impl User {
    /// A part of coracle itself.
    pub fn system(component: &str) -> Self {
        Self { name: format!("system:{component}"), groups: vec![MASTERS.to_owned()], ..Self::default() }
    }

    /// A node, which has its rights while [`Api::enroll`] has bound its name to this key.
    pub fn node(name: &str, key: &str) -> Self {
        Self {
            name: format!("{NODE_PREFIX}{name}"),
            groups: vec![NODES.to_owned()],
            key: Some(key.to_owned()),
            ..Self::default()
        }
    }

    pub(crate) fn node_name(&self) -> Option<&str> {
        self.name.strip_prefix(NODE_PREFIX).filter(|_| self.is_in(NODES))
    }

    /// Only a certificate makes a server: a token or impersonation gives no key.
    pub(crate) fn server_name(&self) -> Option<&str> {
        self.name.strip_prefix(SERVER_PREFIX).filter(|_| self.is_in(SERVERS) && self.key.is_some())
    }

    fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}

pub(crate) struct Decision(Verdict);

enum Verdict {
    /// The user needs no role for it.
    Innate,
    Granted(Grant),
    Refused(String),
}

impl Decision {
    pub(crate) fn allows(&self) -> bool {
        !matches!(self.0, Verdict::Refused(_))
    }

    /// It may be empty.
    pub(crate) fn reason(self) -> String {
        match self.0 {
            Verdict::Innate => String::new(),
            Verdict::Granted(grant) => format!("RBAC: allowed by {grant}"),
            Verdict::Refused(reason) => reason,
        }
    }
}

pub(crate) async fn decide(api: &Api, user: &User, action: &Action) -> Result<Decision, Failure> {
    if user.is_in(MASTERS) || node::may(api, user, action).await? {
        return Ok(Decision(Verdict::Innate));
    }
    let grants = grants(api, user, &action.namespace).await?;
    Ok(Decision(match grants.find(|rule| rule.allows(&action.verb, action.target())) {
        Ok(grant) => Verdict::Granted(grant),
        Err(_) if user.node_name().is_some() => Verdict::Refused(node::SUMMARY.to_owned()),
        Err(grants) => Verdict::Refused(grants.complaint().map(|it| format!("RBAC: {it}")).unwrap_or_default()),
    }))
}

/// What the user's bindings grant in a namespace or, with the empty one, cluster-wide.
pub(crate) async fn grants(api: &Api, user: &User, namespace: &str) -> Result<Grants, Failure> {
    api.access.policy.grants(api, user, namespace).await
}

pub(crate) async fn require(api: &Api, user: &User, action: &Action) -> Result<(), Failure> {
    let decision = decide(api, user, action).await?;
    if decision.allows() { Ok(()) } else { Err(action.refusal(user, &decision.reason())) }
}

/// Decides by what the URL and the method say. There is no `route` for a path that names nothing.
pub(crate) async fn authorize(api: &Api, user: &User, route: Option<&Route>, head: &Parts) -> Result<(), Failure> {
    if user.is_in(MASTERS) {
        return Ok(());
    }
    require(api, user, &Action::of_request(route, head)).await
}

/// Demands one more verb of an authorized request, as a PUT or an apply that creates needs `create`.
pub(crate) async fn require_verb(api: &Api, user: &User, resource: &Resource, verb: &str) -> Result<(), Failure> {
    require(api, user, &Action::on(verb, resource)).await
}

/// What a write would do to an object, which already has its namespace.
#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    Create(&'a Value),
    Update { old: &'a Value, new: &'a Value },
    Delete(&'a Value),
}

/// Decides by the content of an authorized write.
pub(crate) async fn restrict(api: &Api, user: &User, kind: &'static Kind, edit: Edit<'_>) -> Result<(), Failure> {
    if kind.group == ROLE.group && !user.is_in(MASTERS) {
        return escalation::check(api, user, kind, edit).await;
    }
    let Some(name) = user.node_name() else { return Ok(()) };
    let Some(why) = node::objection(api, name, kind, edit).await? else { return Ok(()) };
    let (Edit::Create(object) | Edit::Update { old: object, .. } | Edit::Delete(object)) = edit;
    Err(action::forbidden(kind.group, kind.plural, crate::verbs::text(&object["metadata"]["name"]), why))
}

/// Whether two maps agree in all keys but these. An absent map is an empty one.
fn same_but_for(a: &Value, b: &Value, ignored: &[&str]) -> bool {
    let mut keys = [a, b].into_iter().filter_map(Value::as_object).flat_map(serde_json::Map::keys);
    keys.all(|key| ignored.contains(&key.as_str()) || a[key] == b[key])
}
