//! Where a setting comes from: its flag, else its `CORACLE_*` variable, else the configuration file, else its default.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches};
use coracle_runtime::image::Registries;
use serde_json::{Map, Value};

use crate::{Fatal, cli::Cli};

const DEFAULT_FILE: &str = "/etc/coracle/config.yaml";
const DEFAULT_REGISTRIES: &str = "/etc/coracle/registries.yaml";
const MAX_FILE: u64 = 1 << 20;

pub fn parse() -> Result<Cli, Fatal> {
    let command = for_each_flag(Cli::command(), &|flag, name| {
        flag.env(format!("CORACLE_{}", name.replace('-', "_").to_uppercase()))
    });
    // Wrong flags and --help end the program here, before a wrong file could stand in their way.
    let named = command.clone().get_matches().get_one::<PathBuf>("config").cloned();
    let command = load(named.as_deref(), DEFAULT_FILE, "--config", |text| with_settings(command, text))?;
    Ok(Cli::from_arg_matches(&command.get_matches())?)
}

pub fn registries(named: Option<&Path>) -> Result<Registries, Fatal> {
    load(named, DEFAULT_REGISTRIES, "--registries", |text| {
        Registries::parse(&Value::Object(one_map(text, "with the keys `mirrors` and `configs`")?))
    })
}

/// The default file may be absent, and then counts as empty.
fn load<T>(
    named: Option<&Path>,
    default: &str,
    flag: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, String>,
) -> Result<T, Fatal> {
    let (path, mut text) = (named.unwrap_or(Path::new(default)), Vec::new());
    match File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut text)) {
        Err(error) if named.is_some() || error.kind() != ErrorKind::NotFound => {
            Err(Fatal(format!("cannot read {}: {error}; mend it, or name another file with {flag}", path.display())))
        }
        _ => parse(&text).map_err(|why| Fatal(format!("{}: {why}", path.display()))),
    }
}

fn one_map(text: &[u8], hint: &str) -> Result<Map<String, Value>, String> {
    if text.len() as u64 > MAX_FILE {
        return Err("the file is larger than 1 MiB".into());
    }
    match coracle_model::wire::yaml_documents(text).map_err(|error| error.to_string())?.as_mut_slice() {
        [] => Ok(Map::new()),
        [Value::Object(settings)] => Ok(std::mem::take(settings)),
        _ => Err(format!("the file must be one map of settings, {hint}")),
    }
}

/// Makes the file's settings the flags' defaults.
fn with_settings(command: clap::Command, text: &[u8]) -> Result<clap::Command, String> {
    let settings = one_map(text, "such as `node-name: till-1`")?;
    let flags = all_flags(&command);
    for (key, value) in &settings {
        let flag = flags.iter().find(|flag| flag.get_long() == Some(key) && key != "config" && is_setting(key));
        let flag = flag.ok_or_else(|| {
            format!("unknown setting {key:?}; the keys are the flags' names, as `coracle server --help` shows them")
        })?;
        check(flag, key, value).map_err(|why| format!("{key}: {why}"))?;
    }
    Ok(for_each_flag(command, &|flag, name| match settings.get(name).and_then(words) {
        Some(words) if !words.is_empty() => flag.default_values(words),
        _ => flag,
    }))
}

/// Parses a value as its flag would, so that the complaint can name the file.
fn check(flag: &Arg, name: &str, value: &Value) -> Result<(), String> {
    let words = words(value).ok_or("give a plain value, not a map")?;
    if words.len() > 1 && !matches!(flag.get_action(), ArgAction::Append) {
        return Err("give one value, not a list".into());
    }
    let alone = clap::Command::new("coracle").no_binary_name(true).arg(flag.clone().env(None).required(false));
    alone.try_get_matches_from(words.iter().map(|word| format!("--{name}={word}"))).map(drop).map_err(|error| {
        let text = error.to_string();
        let complaint = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        complaint.split_whitespace().collect::<Vec<_>>().join(" ")
    })
}

fn words(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![text.clone()]),
        Value::Bool(_) | Value::Number(_) => Some(vec![value.to_string()]),
        Value::Array(items) => Some(items.iter().map(words).collect::<Option<Vec<_>>>()?.concat()),
        Value::Object(_) => None,
    }
}

/// A flag that overrides a safeguard counts only on the command line.
fn is_setting(name: &str) -> bool {
    !["force", "purge"].contains(&name)
}

fn all_flags(command: &clap::Command) -> Vec<&Arg> {
    command.get_arguments().chain(command.get_subcommands().flat_map(all_flags)).collect()
}

fn for_each_flag(command: clap::Command, change: &dyn Fn(Arg, &str) -> Arg) -> clap::Command {
    let command = command.mut_args(|flag| match flag.get_long().filter(|name| is_setting(name)).map(str::to_owned) {
        Some(name) => change(flag, &name),
        None => flag,
    });
    command.mut_subcommands(|inner| for_each_flag(inner, change))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{Command, ServerOptions};

    fn server(file: &str, flags: &[&str]) -> Result<ServerOptions, String> {
        let matches =
            with_settings(Cli::command(), file.as_bytes())?.get_matches_from([&["coracle", "server"], flags].concat());
        let Command::Server(options) = Cli::from_arg_matches(&matches).unwrap().command else { unreachable!() };
        Ok(options)
    }

    #[test]
    fn a_flag_beats_the_file_and_the_file_beats_the_default() {
        let file = "\u{feff}# a shop\r\nnode-name: till\r\nlisten: 127.0.0.1:1\r\ntls-san: [a.example, 10.0.0.1]\r\nmanifests:\r\n";
        let options = server(file, &["--listen=127.0.0.1:2"]).unwrap();
        assert_eq!(
            (options.node.node_name.as_deref(), options.listen.port(), options.manifests),
            (Some("till"), 2, None)
        );
        assert_eq!(options.tls_san, ["a.example", "10.0.0.1"]);
        assert_eq!(options.pod_cidr.to_string(), "10.42.0.0/16");
    }

    #[test]
    fn a_wrong_file_is_refused_in_one_line_that_names_the_key() {
        for (file, complaint) in [
            ("nodename: a", "unknown setting \"nodename\""),
            ("listen: 6443", "listen: invalid value '6443'"),
            ("node-name: [a, b]", "node-name: give one value"),
            ("log-level: loud", "log-level: invalid value 'loud'"),
            ("pod-cidr: 10.0.0.0/25", "each node needs a /24"),
            ("- listen", "one map of settings"),
        ] {
            let error = server(file, &[]).err().unwrap();
            assert!(error.contains(complaint) && !error.contains('\n'), "{file}: {error}");
        }
    }
}
