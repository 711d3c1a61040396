//! What a request asks to do, in the terms that rules and reviews use.

use std::fmt;

use coracle_model::{Kind, names, selector::FieldSelector};
use http::{Method, StatusCode, request::Parts};
use percent_encoding::percent_decode_str;

use super::{User, rule::Target};
use crate::{
    Failure,
    parameters::Parameters,
    route::{Resource, Route},
};

#[derive(Default)]
pub(crate) struct Action {
    pub verb: String,
    /// Set for what is not a resource. The fields below are then empty.
    pub path: Option<String>,
    pub group: String,
    /// Such as `pods` or `pods/log`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// The node that the field selector of a list or a watch confines it to.
    pub node: Option<String>,
    /// The label selector of a list or a watch, as it was written.
    pub labels: String,
}

impl Action {
    pub(crate) fn new(verb: &str, group: &str, resource: &str, namespace: &str, name: &str) -> Self {
        let [verb, group, resource, namespace, name] = [verb, group, resource, namespace, name].map(str::to_owned);
        Self { verb, group, resource, namespace, name, ..Self::default() }
    }

    pub(crate) fn below(mut self, subresource: &str) -> Self {
        if !subresource.is_empty() {
            self.resource = format!("{}/{subresource}", self.resource);
        }
        self
    }

    pub(super) fn on(verb: &str, Resource { kind, key, subresource, .. }: &Resource) -> Self {
        // A namespace counts as lying in itself, so that a RoleBinding there can grant it.
        let namespace = if (kind.group, kind.plural) == ("", "namespaces") { &key.name } else { &key.namespace };
        Self::new(verb, kind.group, kind.plural, namespace, &key.name).below(subresource.map_or("", |it| it.name()))
    }

    /// What will be served is judged by its route and never by a second reading of the path, so the two cannot differ.
    pub(super) fn of_request(route: Option<&Route>, head: &Parts) -> Self {
        let verb = match head.method {
            Method::GET | Method::HEAD => "get",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "",
        };
        let mut action = match route {
            Some(Route::Resource(resource)) => Self::on(if resource.watch { "watch" } else { verb }, resource),
            _ => {
                let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
                let Some(unserved) = Self::of_path(verb, &path).filter(|_| route.is_none()) else {
                    let verb = head.method.as_str().to_ascii_lowercase();
                    return Self { verb, path: Some(path.into_owned()), ..Self::default() };
                };
                unserved
            }
        };
        if action.name.is_empty() && action.verb == "delete" {
            action.verb = "deletecollection".into();
        } else if action.name.is_empty() && ["get", "watch"].contains(&&*action.verb) {
            action.narrow(&Parameters::parse(head.uri.query()));
        }
        action
    }

    fn narrow(&mut self, parameters: &Parameters) {
        let watches = self.verb == "watch" || parameters.flag("watch") == Some(true);
        self.verb = if watches { "watch" } else { "list" }.into();
        let fields = FieldSelector::parse(parameters.text("fieldSelector").unwrap_or_default()).unwrap_or_default();
        let name = fields.exact("metadata.name").filter(|name| names::path_segment(name).is_empty());
        self.name = name.unwrap_or_default().to_owned();
        self.node = fields.exact("spec.nodeName").map(str::to_owned);
        self.labels = parameters.text("labelSelector").unwrap_or_default().to_owned();
    }

    /// Reads a path that has the shape of a resource's, whether or not there is such a kind.
    fn of_path(verb: &str, path: &str) -> Option<Self> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let (group, rest) = match &segments[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (verb, rest) = match rest {
            [verb @ ("watch" | "proxy"), rest @ ..] => (*verb, rest),
            _ => (verb, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace] | ["namespaces", namespace, "status" | "finalize", ..] => (*namespace, rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |index| rest.get(index).copied().unwrap_or_default();
        Some(Self::new(verb, group, rest.first()?, namespace, part(1)).below(if verb == "proxy" {
            ""
        } else {
            part(2)
        }))
    }

    pub(super) fn target(&self) -> Target<'_> {
        let resource = Target::Resource { group: &self.group, resource: &self.resource, name: Some(&self.name) };
        self.path.as_deref().map_or(resource, Target::Url)
    }

    pub(super) fn is_on(&self, kind: &Kind) -> bool {
        self.group == kind.group && self.parts().0 == kind.plural
    }

    /// The resource's plural, and the subresource or the empty string.
    pub(super) fn parts(&self) -> (&str, &str) {
        self.resource.split_once('/').unwrap_or((&self.resource, ""))
    }

    /// The 403 for a user who may not do this. `reason` may be empty.
    pub(super) fn refusal(&self, user: &User, reason: &str) -> Failure {
        let colon = if reason.is_empty() { "" } else { ": " };
        let why = format!("User {:?} cannot {self}{colon}{reason}", user.name);
        forbidden(&self.group, self.parts().0, &self.name, &why)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, group, resource, namespace, .. } = self;
        if let Some(path) = &self.path {
            return write!(f, "{verb} path {path:?}");
        }
        write!(f, "{verb} resource {resource:?} in API group {group:?} ")?;
        if namespace.is_empty() {
            f.write_str("at the cluster scope")
        } else {
            write!(f, "in the namespace {namespace:?}")
        }
    }
}

pub(super) fn forbidden(group: &str, plural: &str, name: &str, why: &str) -> Failure {
    let dot = if group.is_empty() { "" } else { "." };
    let subject = match (plural, name) {
        ("", _) => String::new(),
        (_, "") => format!("{plural}{dot}{group} is "),
        _ => format!("{plural}{dot}{group} {name:?} is "),
    };
    Failure::new(StatusCode::FORBIDDEN, format_args!("{subject}forbidden: {why}")).naming(group, plural, name)
}
