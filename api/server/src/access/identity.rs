//! Who a request is from: the holder of a certificate or a token, or whom that one may act as.

use coracle_model::names;
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use percent_encoding::percent_decode_str;

use super::{ACCOUNT_PREFIX, Action, MASTERS, User, grants, require, require_enrolled};
use crate::{Api, Failure, tokens};

pub(crate) const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATION: &str = "authentication.k8s.io";

pub(crate) fn authenticated(user: Option<&User>) -> Result<&User, Failure> {
    user.ok_or_else(unauthorized)
}

fn unauthorized() -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized")
}

/// `certified` is the user that the request's connection has shown to be. It counts before any token.
pub(crate) async fn authenticate(api: &Api, certified: Option<&User>, headers: &HeaderMap) -> Result<User, Failure> {
    let mut user = match certified {
        Some(user) => user.clone(),
        None => {
            let token = bearer(headers).ok_or_else(unauthorized)?;
            tokens::verify(api, token, &[]).await?.map_err(|_| unauthorized())?.0
        }
    };
    if user.node_name().is_some() {
        require_enrolled(api, &user).await?;
    }
    add_implied_group(&mut user);
    impersonate(api, user, headers).await
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split(' ');
    words.next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer")).and_then(|_| words.next())
}

fn add_implied_group(user: &mut User) {
    let group = if user.name == ANONYMOUS { UNAUTHENTICATED } else { AUTHENTICATED };
    if !user.is_in(group) && !user.is_in(UNAUTHENTICATED) {
        user.groups.push(group.to_owned());
    }
}

/// The user that the headers ask for. It has nothing of the caller's, and so no key.
fn requested(headers: &HeaderMap) -> User {
    let mut user = User::default();
    for (header, value) in headers {
        let Some(part) = header.as_str().strip_prefix("impersonate-") else { continue };
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        match (part, part.strip_prefix("extra-")) {
            ("user", _) if user.name.is_empty() => user.name = value,
            ("uid", _) if user.uid.is_empty() => user.uid = value,
            ("group", _) => user.groups.push(value),
            (_, Some(key)) => {
                user.extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(value);
            }
            _ => {}
        }
    }
    user
}

async fn impersonate(api: &Api, caller: User, headers: &HeaderMap) -> Result<User, Failure> {
    let mut user = requested(headers);
    if user == User::default() {
        return Ok(caller);
    }
    if user.name.is_empty() {
        return Err(Failure::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "requested groups, a uid or extras without impersonating a user; add Impersonate-User",
        ));
    }
    let leave = |group, resource, namespace, name: &str| Action::new("impersonate", group, resource, namespace, name);
    let account = service_account(&user.name);
    let mut needed = vec![match account {
        Some((namespace, name)) => leave("", "serviceaccounts", namespace, name),
        None => leave("", "users", "", &user.name),
    }];
    needed.extend(user.groups.iter().map(|group| leave("", "groups", "", group)));
    for (key, values) in &user.extra {
        needed.extend(values.iter().map(|value| leave(AUTHENTICATION, "userextras", "", value).below(key)));
    }
    needed.extend((!user.uid.is_empty()).then(|| leave(AUTHENTICATION, "uids", "", &user.uid)));
    if !caller.is_in(MASTERS) {
        // The rights are followed by watches, and another server may just have changed them.
        api.objects.0.catch_up().await?;
        // One look at the bindings settles most, however many groups and extras are asked for.
        let grants = grants(api, &caller, "").await?;
        let rules: Vec<_> = grants.rules().collect();
        needed.retain(|action| !rules.iter().any(|rule| rule.allows(&action.verb, action.target())));
    }
    for action in &needed {
        require(api, &caller, action).await?;
    }
    if let Some((namespace, _)) = account.filter(|_| user.groups.is_empty()) {
        user.groups = account_groups(namespace).into();
    }
    add_implied_group(&mut user);
    Ok(user)
}

/// The user name of a service account.
pub(crate) fn account_user(namespace: &str, name: &str) -> String {
    format!("{ACCOUNT_PREFIX}{namespace}:{name}")
}

/// The groups of every service account in a namespace.
pub(crate) fn account_groups(namespace: &str) -> [String; 2] {
    ["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]
}

/// The namespace and name of the service account that has this user name.
fn service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')?;
    (names::dns_label(namespace).is_empty() && names::dns_subdomain(name).is_empty()).then_some((namespace, name))
}
