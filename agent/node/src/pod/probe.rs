//! Runs one probe of one container until its result changes, so that steady results never wake the worker.

use std::{sync::Arc, time::Duration};

use coracle_client::Severity;
use coracle_clock::{Instant, remaining};
use k8s_openapi::{
    api::core::v1::{Container, HTTPGetAction, Pod, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use tokio::time::{sleep_until, timeout};

use super::{
    containers,
    environment::Budget,
    state::{ProbeKind, State, seconds},
    worker::container_event,
};
use crate::node::Context;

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

enum Miss {
    Failed(String),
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
            if let Err(miss @ (Miss::Failed(why) | Miss::Errored(why))) = &outcome {
                let verb = if matches!(miss, Miss::Failed(_)) { "failed" } else { "errored" };
                let message = format!("{} probe {verb}: {why}", self.kind.name());
                container_event(&self.context.options, &self.pod, self.index, Severity::Warning, "Unhealthy", message);
            }
            if matches!(outcome, Err(Miss::Errored(_))) {
                continue;
            }
            let passed = outcome.is_ok();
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
        let (host, port) = match (&probe.http_get, &probe.tcp_socket) {
            (Some(get), _) => (&get.host, &get.port),
            (_, Some(socket)) => (&socket.host, &socket.port),
            _ => return Err(Miss::Errored("it has no exec, httpGet or tcpSocket".into())),
        };
        let host = host.clone().filter(|host| !host.is_empty()).or_else(|| self.address.clone());
        let host = host.unwrap_or_else(|| self.context.place.borrow().address.to_string());
        let port = port_number(container, port)
            .ok_or_else(|| Miss::Errored("the container has no port of that name".into()))?;
        let request = probe.http_get.as_ref().map(|get| http_request(get, &host, port)).unwrap_or_default();
        let answer = timeout(limit, self.context.options.machine.call(&host, port, request.as_bytes())).await;
        let answer =
            answer.map_err(|_| Miss::Failed(format!("{host}:{port} did not answer within {}s", limit.as_secs())))?;
        let line = answer.map_err(|error| Miss::Failed(error.to_string()))?;
        match line.strip_prefix("HTTP/").and_then(|rest| rest.split(' ').nth(1)?.parse::<u16>().ok()) {
            _ if request.is_empty() => Ok(()),
            Some(200..400) => Ok(()),
            Some(code) => Err(Miss::Failed(format!("HTTP probe failed with statuscode: {code}"))),
            None => Err(Miss::Failed(format!("{host}:{port} did not answer in HTTP"))),
        }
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
            Ok(output) => {
                Err(Miss::Failed(String::from_utf8_lossy(&output.text).trim_end().replace(char::is_control, " ")))
            }
            Err(coracle_runtime::Error::Start(why)) => Err(Miss::Failed(why)),
            Err(error) => Err(Miss::Errored(error.to_string())),
        }
    }
}

fn period(probe: &Probe) -> Duration {
    seconds(probe.period_seconds.unwrap_or(10).max(1))
}

fn port_number(container: &Container, port: &IntOrString) -> Option<u16> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}

/// Nothing that the user wrote can end a line of the request.
pub(super) fn http_request(get: &HTTPGetAction, host: &str, port: u16) -> String {
    let path = get.path.as_deref().unwrap_or_default();
    let escape = |byte: u8| if byte.is_ascii_graphic() { char::from(byte).to_string() } else { format!("%{byte:02X}") };
    let mut request =
        format!("GET /{} HTTP/1.1\r\n", path.strip_prefix('/').unwrap_or(path).bytes().map(escape).collect::<String>());
    let authority = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let given: Vec<_> =
        get.http_headers.iter().flatten().map(|header| (header.name.as_str(), header.value.as_str())).collect();
    let defaults =
        [("Host", authority.as_str()), ("User-Agent", "kube-probe/1.34"), ("Accept", "*/*"), ("Connection", "close")];
    let defaults = defaults.iter().filter(|(name, _)| given.iter().all(|(other, _)| !other.eq_ignore_ascii_case(name)));
    for (name, value) in defaults.chain(&given) {
        request += &format!("{name}: {value}").replace(char::is_control, " ");
        request += "\r\n";
    }
    request + "\r\n"
}
