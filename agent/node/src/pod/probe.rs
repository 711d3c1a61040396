//! Runs one probe of one container until its result changes, so that steady results never wake the worker.
//! A hook's `httpGet` is sent from here too.

mod grpc;
#[cfg(test)]
mod tests;
mod web;

use std::{io, sync::Arc, time::Duration};

use coracle_client::Severity;
use coracle_clock::{Instant, remaining};
use k8s_openapi::{
    api::core::v1::{Container, HTTPGetAction, Pod, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use tokio::time::{sleep_until, timeout};

use self::web::Get;
use super::{
    containers,
    environment::Budget,
    state::{ProbeKind, State, seconds},
    worker::container_event,
};
use crate::{Machine, machine::authority, node::Context};

/// How much of what a container said goes into an Event.
const MAX_MESSAGE: usize = 1024;

impl ProbeKind {
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Startup => "Startup",
            Self::Liveness => "Liveness",
            Self::Readiness => "Readiness",
        }
    }
}

pub struct Prober {
    context: Arc<Context>,
    pod: Arc<Pod>,
    index: usize,
    kind: ProbeKind,
    id: String,
    address: Option<String>,
    /// The result so far.
    passes: Option<bool>,
    first_at: Instant,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
enum Miss {
    Failed(String),
    /// It counts as passed.
    Warned(String),
    /// The probe could not be run, which says nothing about the container.
    Errored(String),
}

impl Prober {
    pub fn new(context: &Arc<Context>, state: &State, index: usize, kind: ProbeKind, id: String) -> Self {
        let (member, date) = (state.members()[index], context.options.clock.now());
        let probe = kind.of(member.container);
        let known = member.slot.is_ready.filter(|_| kind == ProbeKind::Readiness);
        let wait = match known {
            Some(_) => probe.map_or(Duration::ZERO, period),
            None => {
                let delay = seconds(probe.and_then(|probe| probe.initial_delay_seconds).unwrap_or(0));
                remaining(delay, member.run.and_then(|run| run.started_at).unwrap_or(date), date)
            }
        };
        let passes = if kind == ProbeKind::Liveness { Some(true) } else { known };
        let (pod, address) = (state.record.pod.clone(), state.record.address.clone());
        Self { context: context.clone(), pod, index, kind, id, address, passes, first_at: Instant::now() + wait }
    }

    pub async fn until_change(self) -> bool {
        let found = containers(&self.pod)
            .nth(self.index)
            .and_then(|(_, container)| Some((container, self.kind.of(container)?)));
        let Some((container, probe)) = found else { return std::future::pending().await };
        let (mut next_at, mut last, mut in_a_row) = (self.first_at, None, 0i32);
        loop {
            sleep_until(next_at).await;
            let outcome = self.attempt(container, probe).await;
            next_at = (next_at + period(probe)).max(Instant::now());
            if let Err(miss) = &outcome {
                let (reason, verb, why) = match miss {
                    Miss::Failed(why) => ("Unhealthy", "failed", why),
                    Miss::Errored(why) => ("Unhealthy", "errored and resulted in unknown state", why),
                    Miss::Warned(why) => ("ProbeWarning", "warning", why),
                };
                let why = why[..why.floor_char_boundary(MAX_MESSAGE)].trim_end().replace(char::is_control, " ");
                let message = format!("{} probe {verb}: {why}", self.kind.name());
                container_event(&self.context.options, &self.pod, self.index, Severity::Warning, reason, message);
            }
            if matches!(outcome, Err(Miss::Errored(_))) {
                continue;
            }
            let passed = !matches!(outcome, Err(Miss::Failed(_)));
            in_a_row = if last.replace(passed) == Some(passed) { in_a_row.saturating_add(1) } else { 1 };
            let threshold =
                if passed { probe.success_threshold.unwrap_or(1) } else { probe.failure_threshold.unwrap_or(3) };
            if in_a_row >= threshold && self.passes != Some(passed) {
                return passed;
            }
        }
    }

    async fn attempt(&self, container: &Container, probe: &Probe) -> Result<(), Miss> {
        let limit = seconds(probe.timeout_seconds.unwrap_or(1).max(1));
        if let Some(exec) = &probe.exec {
            return self.execute(container, exec.command.as_deref().unwrap_or_default(), limit).await;
        }
        let own = own_address(&self.context, self.address.as_deref());
        over_network(&*self.context.options.machine, &own, container, probe, limit).await
    }

    async fn execute(&self, container: &Container, command: &[String], limit: Duration) -> Result<(), Miss> {
        let literal = container
            .env
            .iter()
            .flatten()
            .map(|variable| (variable.name.clone(), variable.value.clone().unwrap_or_default()));
        let (variables, mut budget) = (literal.rev().collect(), Budget::default());
        let argv = command
            .iter()
            .map(|word| budget.expand(word, &variables))
            .collect::<Result<Vec<_>, _>>()
            .map_err(Miss::Errored)?;
        match self.context.options.runtime_of(&self.pod).run_in(&self.id, &argv, limit).await {
            Ok(output) if output.code == Some(0) => Ok(()),
            Ok(output) if output.code.is_none() => {
                Err(Miss::Failed(format!("the command timed out after {}s", limit.as_secs())))
            }
            Ok(output) => Err(Miss::Failed(String::from_utf8_lossy(&output.text).into_owned())),
            Err(coracle_runtime::Error::Start(why)) => Err(Miss::Failed(why)),
            Err(error) => Err(Miss::Errored(error.to_string())),
        }
    }
}

/// `own` is the pod's address.
async fn over_network(
    machine: &dyn Machine,
    own: &str,
    container: &Container,
    probe: &Probe,
    limit: Duration,
) -> Result<(), Miss> {
    if let Some(action) = &probe.http_get {
        let (host, port) = destination(own, container, &action.host, &action.port).map_err(Miss::Errored)?;
        let get = Get::new(action, &authority(host, port), "kube-probe").map_err(Miss::Failed)?;
        let late = "context deadline exceeded (Client.Timeout exceeded while awaiting headers)";
        let answer = timeout(limit, get.send(machine)).await;
        let answer = answer.map_err(|_| Miss::Failed(format!("Get \"{}\": {late}", get.uri)))?;
        let answer = answer.map_err(|error| Miss::Failed(error.to_string()))?;
        match answer.status().as_u16() {
            200..300 => Ok(()),
            300..400 => {
                let body = String::from_utf8_lossy(answer.body());
                Err(Miss::Warned(format!("Probe terminated redirects, Response body: {body}")))
            }
            code => Err(Miss::Failed(format!("HTTP probe failed with statuscode: {code}"))),
        }
    } else if let Some(action) = &probe.tcp_socket {
        let (host, port) = destination(own, container, &action.host, &action.port).map_err(Miss::Errored)?;
        let outcome = timeout(limit, machine.connect(host, port)).await;
        let outcome = outcome.map_err(|_| Miss::Failed(format!("dial tcp {}: i/o timeout", authority(host, port))))?;
        outcome.map_err(|error| Miss::Failed(error.to_string()))
    } else if let Some(action) = &probe.grpc {
        let (host, port) = destination(own, container, &None, &IntOrString::Int(action.port)).map_err(Miss::Errored)?;
        let service = action.service.as_deref().unwrap_or_default();
        grpc::check(machine, &authority(host, port), service, limit).await.map_err(Miss::Failed)
    } else {
        Err(Miss::Errored("it has no exec, grpc, httpGet or tcpSocket".into()))
    }
}

/// Performs a hook's request, for as long as it takes. `address` is the pod's own, if it has one.
pub async fn get_for_hook(
    context: &Context,
    address: Option<&str>,
    container: &Container,
    action: &HTTPGetAction,
) -> Result<(), String> {
    call_hook(&*context.options.machine, &own_address(context, address), container, action).await
}

/// As in Kubernetes, any status will do, and a server that turns out to lack TLS is asked again without it.
async fn call_hook(
    machine: &dyn Machine,
    own: &str,
    container: &Container,
    action: &HTTPGetAction,
) -> Result<(), String> {
    let (host, port) = destination(own, container, &action.host, &action.port)?;
    let get = Get::new(action, &authority(host, port), "kube-lifecycle")?;
    let outcome = match get.send(machine).await {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => get.without_tls().send(machine).await,
        outcome => outcome,
    };
    outcome.map(drop).map_err(|error| error.to_string())
}

fn period(probe: &Probe) -> Duration {
    seconds(probe.period_seconds.unwrap_or(10).max(1))
}

fn own_address(context: &Context, address: Option<&str>) -> String {
    address.map_or_else(|| context.place.borrow().address.to_string(), str::to_owned)
}

fn destination<'a>(
    own: &'a str,
    container: &Container,
    host: &'a Option<String>,
    port: &IntOrString,
) -> Result<(&'a str, u16), String> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let named = container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name));
            named.ok_or_else(|| format!("the container has no port named {name:?}"))?.container_port
        }
    };
    let number = number.try_into().map_err(|_| format!("invalid port number: {number}"))?;
    Ok((host.as_deref().filter(|host| !host.is_empty()).unwrap_or(own), number))
}
