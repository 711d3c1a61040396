//! Turns a container of a pod into what a runtime needs in order to run it.

use coracle_client::Object;
use coracle_runtime::{
    Console, ContainerSpec,
    image::{Image, ImageConfig},
};
use k8s_openapi::api::core::v1::{Container, Pod};

use super::{
    environment::{self, Budget, Variables},
    files, has_own_network,
    isolation::security,
    limits::limits,
    mounts::mounts,
    spec,
    state::Sources,
};
use crate::{Facts, feed::Copies};

pub struct Surroundings<'a> {
    pub pod: &'a Pod,
    pub facts: &'a Facts,
    pub host_ip: &'a str,
    pub pod_ip: &'a str,
    pub services: &'a [coracle_net::Service],
    pub copies: &'a Copies,
}

/// All but the id. An error says what is wrong with the container's configuration.
pub fn specify(
    around: &Surroundings,
    container: &Container,
    image: Option<&Image>,
    sources: &Sources,
) -> Result<ContainerSpec, String> {
    let (pod, none) = (around.pod, ImageConfig::default());
    let config = image.map_or(&none, |image| &image.config);
    let declared = environment::declared(around, container)?;

    let mut budget = Budget::default();
    let mut expand = |words: &Option<Vec<String>>| {
        words.iter().flatten().map(|word| budget.expand(word, &declared)).collect::<Result<Vec<_>, _>>()
    };
    let argv = match (expand(&container.command)?, expand(&container.args)?) {
        (command, args) if !command.is_empty() => [command, args],
        (_, args) if !args.is_empty() => [config.entrypoint.clone(), args],
        _ => [config.entrypoint.clone(), config.cmd.clone()],
    }
    .concat();
    if argv.is_empty() {
        return Err(format!("container {} has nothing to run; give it a command", container.name));
    }

    let mut env = Variables::new();
    for (name, value) in config.env.iter().filter_map(|entry| entry.split_once('=')) {
        environment::set(&mut env, name, value.to_owned());
    }
    let hostname = if has_own_network(pod) {
        files::kernel_hostname(pod)
    } else {
        spec(pod).node_name.clone().unwrap_or_default()
    };
    for (name, value) in [("HOSTNAME".to_owned(), hostname)].into_iter().chain(declared.iter().cloned()) {
        environment::set(&mut env, &name, value);
    }

    let security = security(pod, container);
    // The runtime would refuse too, but only after the intent to start had been stored.
    if image.is_some() {
        security.check_non_root(&config.user).map_err(|error| error.to_string())?;
    }
    Ok(ContainerSpec {
        id: String::new(),
        sandbox: pod.uid().to_owned(),
        image: image.cloned(),
        argv,
        env,
        working_dir: container.working_dir.iter().chain([&config.working_dir]).find(|path| !path.is_empty()).cloned(),
        mounts: mounts(pod, container, sources, &declared, security.read_only_root)?,
        limits: limits(around, container),
        security,
        console: Console {
            stdin: container.stdin == Some(true),
            stdin_once: container.stdin_once == Some(true),
            tty: container.tty == Some(true),
        },
    })
}
