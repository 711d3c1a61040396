//! The name of a controller, such as `acme.io/foo`, by which a Job or an IngressClass says who acts on it.

use crate::{names, validation::Field};

pub(super) fn validate(field: &Field) {
    if !field.need() {
        return;
    }
    let parts = field.str().split_once('/').filter(|(domain, path)| !domain.is_empty() && !path.is_empty());
    let Some((domain, path)) = parts else {
        return field.invalid("must be a domain-prefixed path (such as \"acme.io/foo\")");
    };
    field.check_text(domain, names::dns_subdomain);
    if !path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte)) {
        field.invalid_as(path, r"Invalid path (regex used for validation is '[A-Za-z0-9/\-._~%!$&'()*+,;=:]+')");
    }
}
