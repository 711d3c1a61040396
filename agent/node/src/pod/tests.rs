use std::{sync::Arc, time::Duration};

use coracle_clock::{Instant, Timestamp};
use coracle_runtime::image::{Image, ImageConfig};
use serde_json::{Value, from_value, json};

use super::{
    container::{Surroundings, specify},
    environment::Budget,
    plan::{Step, Step::*, Why, plan},
    state::{Sandbox, Sources, State, Stopping},
    *,
};
use crate::{
    Facts,
    record::{self, End, PodRecord, Run},
};

const DATE: Timestamp = Timestamp::UNIX_EPOCH;

fn pod(spec: Value) -> Pod {
    from_value(
        json!({"metadata": {"name": "p", "namespace": "ns", "uid": "u", "labels": {"tier": "edge"}}, "spec": spec}),
    )
    .unwrap()
}

/// Each word is a container: `i`nit, `s`idecar, `m`ain, main with a `h`ook after its start or `e`phemeral,
/// then `-` (never run), `+` (running) or an exit code, and
/// `~` if that was before a reboot. Images are at hand and the sandbox is ready.
fn state(policy: &str, words: &str, now: Instant) -> State {
    let (mut init, mut main, mut late, mut runs) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (index, word) in words.split(' ').enumerate() {
        let (name, (role, run)) = (format!("c{index}"), word.split_at(1));
        let hook = (role == "h").then(|| json!({"postStart": {}}));
        let container =
            json!({"name": name, "image": "i", "restartPolicy": (role == "s").then_some("Always"), "lifecycle": hook});
        match role {
            "m" | "h" => main.push(container),
            "e" => late.push(container),
            _ => init.push(container),
        }
        let end = run.trim_end_matches('~').parse().ok().map(|code| End {
            code,
            reason: "Any".into(),
            message: None,
            at: DATE,
        });
        let stale = run.ends_with('~');
        runs.extend((run != "-").then(|| {
            (
                name,
                Run {
                    image: "i".into(),
                    started_at: Some(DATE),
                    end,
                    stale,
                    owes_post_start: role == "h",
                    ..Run::default()
                },
            )
        }));
    }
    let mut record = PodRecord::new(
        Arc::new(pod(
            json!({"restartPolicy": policy, "initContainers": init, "containers": main, "ephemeralContainers": late}),
        )),
        "",
        DATE,
    );
    runs.into_iter().for_each(|(name, run)| drop(record.push(&name, run)));
    let mut state = State::new(record, DATE, now);
    state.sandbox = Sandbox::Ready(Sources::default());
    state.slots.iter_mut().for_each(|slot| slot.image = Some(Box::default()));
    state
}

#[test]
fn containers_start_in_order_and_restart_as_the_policy_says() {
    let now = Instant::now();
    let start = |indexes: &[usize]| vec![Start(indexes.to_vec())];
    let cases: [(_, _, Vec<Step>); 27] = [
        ("Always", "m- m-", start(&[0, 1])),
        ("Always", "m0 m+", start(&[0])),
        ("OnFailure", "m0 m1", start(&[1])),
        ("OnFailure", "m0 m0", vec![Finish]),
        ("Never", "m1 m+", vec![]),
        ("Never", "m1 m0", vec![Finish]),
        ("Always", "i- i- m-", start(&[0])),
        ("Always", "i0 i+ m-", vec![]),
        ("Always", "i0 i0 m-", start(&[2])),
        ("OnFailure", "i1 m-", start(&[0])),
        ("Never", "i1 m-", vec![Finish]),
        ("Never", "s+ m-", start(&[1])),
        ("Never", "s1 m-", start(&[0])),
        ("Always", "s1 m1", start(&[0, 1])),
        ("Never", "s+ m0", vec![EndBy(now + Duration::from_secs(30))]),
        ("Always", "i0~ m255~", start(&[0])),
        ("OnFailure", "i0 m0~ m255~", start(&[2])),
        ("OnFailure", "i0~ m0~", vec![Finish]),
        ("Never", "i0~ m-", start(&[1])),
        ("Always", "m- h- m-", start(&[0, 1])),
        ("Always", "m1 h+ m-", vec![PostStart(1), Start(vec![0])]),
        ("Never", "h1 m-", start(&[1])),
        ("Always", "h+ m- e-", vec![PostStart(0), Start(vec![2])]),
        ("Always", "i+ m- e-", start(&[2])),
        ("Always", "i1 m- e+", start(&[0])),
        ("Always", "m+ e1 e255~", vec![]),
        ("Never", "m0 e-", vec![Finish]),
    ];
    for (policy, words, steps) in cases {
        assert_eq!(plan(&state(policy, words, now), now).steps, steps, "{policy}: {words}");
    }
}

#[test]
fn sidecars_are_signalled_last_and_in_reverse_unless_time_is_up() {
    let now = Instant::now();
    for (words, seconds_left, asked) in [
        ("s+ s+ m+ m+", 1, vec![2, 3]),
        ("s+ s+ m0", 1, vec![1]),
        ("s+ s+ m0 e+", 1, vec![1, 3]),
        ("s+ s+ m+", 0, vec![0, 1, 2]),
    ] {
        let mut state = state("Always", words, now);
        (state.is_gone, state.kill_at) = (true, Some(now + Duration::from_secs(seconds_left)));
        let running = words.split(' ').enumerate().filter(|(_, word)| word.ends_with('+'));
        let stops: Vec<_> = running.map(|(index, _)| Stop(index, Why::PodEnds)).collect();
        assert_eq!(plan(&state, now).steps, stops, "{words}");
        let stopping = Stopping { ends_at: None, awaits_hook: false, asked_at: None, killed_at: None };
        state.slots.iter_mut().for_each(|slot| slot.stopping = Some(stopping));
        assert_eq!(plan(&state, now).steps, asked.into_iter().map(Ask).collect::<Vec<_>>(), "{words}");
    }
}

#[test]
fn phase_and_conditions_follow_from_the_containers() {
    for (policy, words, finished, phase, initialized, ready) in [
        ("Always", "m+ m-", false, "Pending", "True", "ContainersNotReady"),
        ("Always", "i+ m-", false, "Pending", "False", "ContainersNotReady"),
        ("Always", "i0 s+ m+", false, "Running", "True", "True"),
        ("Always", "s1 m+", false, "Running", "True", "ContainersNotReady"),
        ("Always", "m1", false, "Running", "True", "ContainersNotReady"),
        ("Always", "i+ m255~", false, "Running", "True", "ContainersNotReady"),
        ("Never", "s+ m0", false, "Running", "True", "ContainersNotReady"),
        ("Never", "s9 m0", true, "Succeeded", "True", "PodCompleted"),
        ("Never", "m0 m1", true, "Failed", "True", "PodFailed"),
        ("Always", "h+", false, "Pending", "True", "ContainersNotReady"),
        ("Always", "m+ e- e1", false, "Running", "True", "True"),
        ("Never", "m0 e1", true, "Succeeded", "True", "PodCompleted"),
        ("Never", "i1 m-", true, "Failed", "False", "PodFailed"),
    ] {
        let mut state = state(policy, words, Instant::now());
        state.record.finished = finished;
        let status = status::status(&state, [192, 0, 2, 1].into());
        let [_, init, is_ready, ..] = &status.conditions.unwrap()[..] else { panic!("too few conditions") };
        let seen = (&*status.phase.unwrap(), &*init.status, &**is_ready.reason.as_ref().unwrap_or(&is_ready.status));
        assert_eq!(seen, (phase, initialized, ready), "{policy}: {words}");
    }
}

#[test]
fn references_expand_once_and_can_be_escaped() {
    let variables = vec![("A".to_owned(), "$(B)".to_owned()), ("B".to_owned(), "é".to_owned())];
    let cases = [
        ("$(A)$(B)", "$(B)é"),
        ("$$(A)", "$(A)"),
        ("$$$(B)", "$é"),
        ("$(C)", "$(C)"),
        ("$é$", "$é$"),
        ("é$(A $$", "é$(A $"),
        ("$()", "$()"),
    ];
    for (text, expanded) in cases {
        assert_eq!(Budget::default().expand(text, &variables).unwrap(), expanded);
    }
    let random = coracle_clock::Random::seeded(1);
    for _ in 0..2000 {
        let text: String = (0..8).map(|_| ['$', '(', ')', 'A', 'é'][random.below(5)]).collect();
        assert_eq!(Budget::default().expand(&text.replace('$', "$$"), &variables).unwrap(), text);
        assert!(Budget::default().expand(&text, &Vec::new()).unwrap().len() <= text.len(), "{text}");
    }
}

fn specified(mut container: Value, shared_security: Value) -> Result<coracle_runtime::ContainerSpec, String> {
    container["name"] = "c".into();
    let pod = pod(json!({"containers": [container], "securityContext": shared_security}));
    let facts = Facts { cpus: 4, memory_bytes: 1 << 30, ..Facts::default() };
    let (entrypoint, cmd, env) = (vec!["entry".into()], vec!["cmd".into()], vec!["A=image".into(), "B=image".into()]);
    let image = Image {
        config: ImageConfig { entrypoint, cmd, env, user: "app".into(), ..Default::default() },
        ..Image::default()
    };
    let around = Surroundings {
        pod: &pod,
        facts: &facts,
        host_ip: "192.0.2.1",
        pod_ip: "10.42.0.2",
        services: &[],
        copies: &Default::default(),
    };
    specify(&around, &spec(&pod).containers[0], Some(&image), &Sources::default())
}

#[test]
fn command_and_args_replace_the_images_as_in_kubernetes() {
    for (container, argv) in [
        (json!({}), "entry cmd"),
        (json!({"args": ["$(A)", "$(B)"], "env": [{"name": "A", "value": "own"}]}), "entry own $(B)"),
        (json!({"command": ["run"]}), "run"),
        (json!({"command": ["run"], "args": ["x"]}), "run x"),
    ] {
        assert_eq!(specified(container, Value::Null).unwrap().argv.join(" "), argv);
    }
}

#[test]
fn the_environment_and_limits_draw_on_the_pod() {
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let resource = |name, path, divisor| json!({"name": name, "valueFrom": {"resourceFieldRef": {"resource": path, "divisor": divisor}}});
    let env = [
        field("A", "metadata.labels['tier']"),
        field("IP", "status.podIP"),
        resource("MIB", "limits.memory", "1Mi"),
        resource("ASKED", "requests.cpu", "0"),
        resource("MILLIS", "limits.cpu", "1m"),
    ];
    let resources = json!({"limits": {"memory": "256Mi"}, "requests": {"cpu": "10m", "memory": "256Mi"}});
    let spec = specified(json!({"env": env, "resources": resources}), Value::Null).unwrap();
    let env: Vec<_> = spec.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(env.join(" "), "A=edge B=image HOSTNAME=p IP=10.42.0.2 MIB=256 ASKED=1 MILLIS=4000");
    let limits = spec.limits;
    assert_eq!(
        (limits.cpu_request_millis, limits.memory_limit_bytes, limits.oom_score_adjustment),
        (10, Some(256 << 20), 750)
    );
}

#[test]
fn variables_that_double_each_other_are_refused() {
    let mut env = vec![json!({"name": "A", "value": "$(A)$(A)"}); 80];
    env[0]["value"] = "x".into();
    assert!(specified(json!({"env": env}), Value::Null).unwrap_err().contains("after expansion"));
}

#[test]
fn the_containers_security_context_overrides_the_pods() {
    let shared = json!({"runAsNonRoot": true, "runAsGroup": 3, "fsGroup": 4, "supplementalGroups": [5]});
    assert_eq!(
        specified(json!({}), shared.clone()).unwrap_err(),
        "container has runAsNonRoot and image has non-numeric user (app), cannot verify user is non-root"
    );
    let own = json!({"runAsUser": 1, "runAsGroup": 2, "allowPrivilegeEscalation": false, "capabilities": {"add": ["cap_net_admin"]}});
    let security = specified(json!({"securityContext": own}), shared).unwrap().security;
    assert_eq!((security.user, security.group, security.supplementary_groups), (Some(1), Some(2), vec![4, 5]));
    assert!(security.no_new_privileges && security.add_capabilities == ["NET_ADMIN"]);
}

#[test]
fn the_hosts_file_names_the_pod_and_its_aliases() {
    let aliases = json!([{"ip": "192.0.2.7", "hostnames": ["a", "b"]}]);
    let pod = pod(json!({"containers": [], "hostname": "h", "subdomain": "s", "hostAliases": aliases}));
    let hosts = files::with_aliases(files::own_hosts(&pod, "10.42.0.2"), &pod);
    assert!(hosts.ends_with("\n10.42.0.2\th.s.ns.svc.cluster.local\th\n192.0.2.7\ta\tb\n"), "{hosts}");
}

#[test]
fn a_record_reads_back_unless_it_is_torn_or_newer() {
    let stored = state("Never", "i0 m+", Instant::now()).record;
    let bytes = stored.encode();
    assert_eq!(record::decode::<PodRecord>(&bytes).unwrap().histories, stored.histories);
    assert!((0..bytes.len()).all(|length| record::decode::<PodRecord>(&bytes[..length]).is_err()));
    assert!(record::decode::<PodRecord>(br#"{"version":2,"content":0}"#).is_err_and(|why| why.contains("version 2")));
}
