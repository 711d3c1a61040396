//! Describes a pod's state as Kubernetes 1.34 would: its phase and its containers. Conditions follow from these.

use std::{net::IpAddr, time::Duration};

use coracle_client::Object;
use coracle_client::retry::Backoff;
use coracle_clock::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
        HostIP, PodCondition, PodIP, PodStatus, VolumeMount, VolumeMountStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::{
    ID_PREFIX, Role, conditions, container_statuses,
    ephemeral::ephemeral_containers,
    has_own_network, image_of, last_words,
    mounts::is_recursive,
    state::{Member, PostStart, Sandbox, State, Volumes, failures_in_a_row, frontier, is_spent},
};
use crate::record::{Run, container_id};

/// The node's part of the status. Its conditions have no times yet.
pub fn status(state: &State, host: IpAddr) -> PodStatus {
    let (record, members) = (&state.record, state.members());
    let frontier = frontier(&members);
    let describe = |is_chosen: &dyn Fn(&Member) -> bool| {
        let chosen = members.iter().filter(|member| is_chosen(member));
        Some(chosen.map(|member| container(state, member, frontier)).collect::<Vec<_>>())
            .filter(|list| !list.is_empty())
    };
    let address = if has_own_network(&record.pod) { record.address.clone() } else { Some(host.to_string()) };
    let verdict = record.verdict.as_ref().filter(|_| record.finished);
    let mut status = PodStatus {
        phase: Some(verdict.map_or_else(|| phase(state, &members), |verdict| &verdict.phase).to_owned()),
        reason: verdict.and_then(|verdict| verdict.reason.clone()),
        message: verdict.and_then(|verdict| verdict.message.clone()),
        observed_generation: record.pod.metadata.generation,
        start_time: Some(time(record.started_at)),
        host_ip: Some(host.to_string()),
        host_ips: Some(vec![HostIP { ip: host.to_string() }]),
        pod_ips: address.clone().map(|ip| vec![PodIP { ip }]),
        pod_ip: address,
        init_container_statuses: describe(&|member| member.role.is_early()),
        container_statuses: describe(&|member| member.role == Role::Main),
        ephemeral_container_statuses: describe(&|member| {
            let is_listed = ephemeral_containers(&record.pod).any(|listed| listed.name == member.container.name);
            is_listed && (member.run.is_some() || !record.finished)
        }),
        ..PodStatus::default()
    };
    let has_sandbox = matches!(state.sandbox, Sandbox::Ready(_))
        || members.iter().any(|member| member.run.is_some_and(|run| !run.stale));
    let mut conditions = conditions::own(&members, &status, has_sandbox && !record.finished);
    conditions.extend(verdict.filter(|_| record.is_disrupted).map(|verdict| PodCondition {
        type_: "DisruptionTarget".into(),
        status: "True".into(),
        reason: Some("TerminationByKubelet".into()),
        message: verdict.message.clone(),
        observed_generation: status.observed_generation,
        ..PodCondition::default()
    }));
    status.conditions = Some(conditions);
    if verdict.is_some() && record.histories.is_empty() {
        // `kubectl get` would show a container's reason for waiting in place of why the pod was refused.
        (status.init_container_statuses, status.container_statuses) = (None, None);
    }
    status
}

fn phase(state: &State, members: &[Member]) -> &'static str {
    let mut mains = members.iter().filter(|member| member.role == Role::Main);
    let has_run = |member: &Member| {
        state
            .record
            .histories
            .get(&member.container.name)
            .is_some_and(|history| is_shown(state, &history.current) || history.previous.is_some())
    };
    match state.record.finished {
        true if mains.all(Member::succeeded) => "Succeeded",
        true => "Failed",
        false if mains.all(has_run) => "Running",
        false => "Pending",
    }
}

/// A container counts as being created until its `postStart` hook has succeeded, or its pod is being stopped.
fn is_shown(state: &State, run: &Run) -> bool {
    if run.is_running() { !run.owes_post_start || state.kill_at.is_some() } else { !run.is_intent() }
}

fn container(state: &State, member: &Member, frontier: Option<usize>) -> ContainerStatus {
    let (pod, name) = (&state.record.pod, &member.container.name);
    let id = |run: &Run| format!("{ID_PREFIX}{}", container_id(pod.uid(), name, run.attempt));
    let history = state.record.histories.get(name).into_iter();
    let mut runs = history
        .flat_map(|history| [Some(&history.current), history.previous.as_ref()])
        .flatten()
        .filter(|run| is_shown(state, run));
    let (latest, earlier) = (runs.next(), runs.next());
    let ended = |run: Option<&Run>| ContainerState {
        terminated: run.and_then(|run| Some((run, run.end.as_ref()?))).map(|(run, end)| ContainerStateTerminated {
            container_id: Some(id(run)),
            exit_code: end.code,
            reason: Some(end.reason.clone()),
            message: end.message.as_ref().map(|message| last_words::shown(message, state.slots.len())),
            started_at: run.started_at.map(time),
            finished_at: Some(time(end.at)),
            signal: None,
        }),
        ..ContainerState::default()
    };
    let is_ephemeral = member.role == Role::Ephemeral;
    let is_held_back = !is_ephemeral && frontier.is_some_and(|frontier| member.index > frontier);
    let is_ending = state.record.finished || state.is_cut_short() || is_spent(&state.members());
    let (now, last) = match latest {
        Some(run) if run.is_running() => {
            let running = ContainerStateRunning { started_at: run.started_at.map(time) };
            (ContainerState { running: Some(running), ..ContainerState::default() }, earlier)
        }
        Some(_) if is_ending || member.is_over() => (ended(latest), earlier),
        None if state.record.finished && pod.is_deleting() && !is_held_back => (never_ran(), None),
        _ => (
            ContainerState { waiting: Some(waiting(state, member, is_held_back)), ..ContainerState::default() },
            latest,
        ),
    };
    let container_id = latest.map(id);
    // Until the probe has spoken, as just after the node restarted, what was last reported for this run stands.
    let was_ready =
        || pod.status.iter().flat_map(container_statuses).any(|old| old.ready && old.container_id == container_id);
    let passes_probe = member.container.readiness_probe.is_none() || member.slot.is_ready.unwrap_or_else(was_ready);
    // Resources cannot be changed in place, so what a container was created with is what its spec says.
    let resources = latest.map(|_| member.container.resources.clone().unwrap_or_default());
    ContainerStatus {
        name: name.clone(),
        image: latest.map_or(image_of(member.container), |run| &run.image_reference).to_owned(),
        image_id: latest.map(|run| run.image_id.clone()).unwrap_or_default(),
        restart_count: latest.map_or(0, |run| run.attempt.try_into().unwrap_or(i32::MAX)),
        started: (!is_ephemeral).then(|| member.has_started()),
        ready: match member.role {
            Role::Init => member.is_over() && member.succeeded(),
            Role::Sidecar | Role::Main => member.has_started() && passes_probe,
            Role::Ephemeral => false,
        },
        allocated_resources: resources.as_ref().and_then(|resources| resources.requests.clone()),
        resources,
        volume_mounts: member.container.volume_mounts.as_ref().map(|mounts| mounts.iter().map(mount_status).collect()),
        state: Some(now),
        last_state: Some(ended(last)),
        container_id,
        ..ContainerStatus::default()
    }
}

fn mount_status(mount: &VolumeMount) -> VolumeMountStatus {
    let read_only = mount.read_only.filter(|&read_only| read_only);
    VolumeMountStatus {
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        read_only,
        recursive_read_only: read_only.map(|_| if is_recursive(mount) { "Enabled" } else { "Disabled" }.into()),
    }
}

fn waiting(state: &State, member: &Member, is_held_back: bool) -> ContainerStateWaiting {
    let pod = &state.record.pod;
    let creating =
        if super::containers(pod).any(|(role, _)| role.is_early()) { "PodInitializing" } else { "ContainerCreating" };
    if let PostStart::Failed(message) = &member.slot.post_start {
        return ContainerStateWaiting { reason: Some("PostStartHookError".into()), message: Some(message.clone()) };
    }
    let (reason, message) = match (&state.obstacle, &member.slot.setback, member.run, &state.sandbox) {
        (Some(obstacle), ..) => ("CreateContainerConfigError", Some(obstacle.clone())),
        _ if state.halt_by.is_some() && !state.is_cut_short() => {
            ("NodeShutdown", Some("it starts again with its node".into()))
        }
        _ if is_held_back => (creating, None),
        (_, Some(setback), ..) => (setback.reason, Some(setback.message.clone())),
        (_, _, Some(run), _) if member.slot.restart_at.is_some() => {
            let delay = go_duration(Backoff::CONTAINER.after(failures_in_a_row(run, member.container)));
            let (container, name, namespace, uid) = (&member.container.name, pod.name(), pod.namespace(), pod.uid());
            (
                "CrashLoopBackOff",
                Some(format!("back-off {delay} restarting failed container={container} pod={name}_{namespace}({uid})")),
            )
        }
        (.., Sandbox::Failed { message, .. }) => (creating, Some(message.clone())),
        _ => match &state.volumes {
            Volumes::Unfilled(complaint) => (creating, complaint.clone()),
            Volumes::Ready => (creating, None),
        },
    };
    ContainerStateWaiting { reason: Some(reason.to_owned()), message }
}

fn never_ran() -> ContainerState {
    let terminated = ContainerStateTerminated {
        exit_code: 137,
        reason: Some("ContainerStatusUnknown".into()),
        message: Some("the pod was deleted before this container started".into()),
        ..ContainerStateTerminated::default()
    };
    ContainerState { terminated: Some(terminated), ..ContainerState::default() }
}

/// Cut to the second, as the API stores it, so that a status compares equal to its stored copy.
pub fn time(date: Timestamp) -> Time {
    Time(Timestamp::from_second(date.as_second()).unwrap_or(date))
}

/// Such as `40s` or `5m0s`.
fn go_duration(delay: Duration) -> String {
    match delay.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{}s", seconds / 60, seconds % 60),
    }
}
