//! Probes and lifecycle hooks.

use crate::{
    tree::Tree,
    validation::{Field, formats},
};

pub(super) fn validate(container: &Field, grace_seconds: i64) {
    for path in ["lifecycle.postStart", "lifecycle.preStop"] {
        if let Some(hook) = container.opt(path) {
            handler(&hook, grace_seconds);
        }
    }
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let Some(probe) = container.opt(name) else { continue };
        handler(&probe, grace_seconds);
        probe.all_non_negative(&[
            "initialDelaySeconds",
            "timeoutSeconds",
            "periodSeconds",
            "successThreshold",
            "failureThreshold",
        ]);
        let grace = probe.at("terminationGracePeriodSeconds");
        grace.at_least(1, "must be greater than 0");
        if name == "readinessProbe" {
            if !grace.is_null() {
                grace.invalid("must not be set for readinessProbes");
            }
        } else if probe.count("successThreshold") != 1 {
            probe.at("successThreshold").invalid("must be 1");
        }
    }
}

fn handler(handler: &Field, grace_seconds: i64) {
    let mut given = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"].into_iter().filter(|name| handler.has(name));
    let Some(name) = given.next() else { return handler.required("must specify a handler type") };
    let action = handler.at(name);
    match name {
        "exec" => _ = action.at("command").need(),
        "httpGet" => {
            action.at("path").need();
            formats::port_or_name(&action.at("port"));
            action.at("scheme").one_of(&["HTTP", "HTTPS"]);
            for header in action.at("httpHeaders").unindexed() {
                header.check_text(header.text("name"), header_name);
            }
        }
        "sleep" if !(0..=grace_seconds).contains(&action.count("seconds")) => action.invalid_as(
            action.count("seconds"),
            &format!("must be non-negative and less than terminationGracePeriodSeconds ({grace_seconds})"),
        ),
        "sleep" => {}
        _ => formats::port_or_name(&action.at("port")),
    }
    for extra in given {
        handler.at(extra).forbidden("may not specify more than 1 handler type");
    }
}

fn header_name(name: &str) -> Vec<String> {
    formats::unless(
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'),
        "a valid HTTP header must consist of alphanumeric characters or '-' \
         (e.g. 'X-Header-Name', regex used for validation is '[-A-Za-z0-9]+')",
    )
}
