//! The `coracle` binary: flags, configuration and wiring. It decides nothing about the cluster.

mod agent;
#[cfg(target_env = "gnu")]
mod allocator;
mod backup;
mod cleanup;
mod cli;
mod config;
mod credentials;
mod data_dir;
mod datastore;
mod doctor;
mod explain;
mod grant;
mod identity;
mod image;
mod logging;
mod manual;
mod node;
mod process;
mod server;
mod session;
mod shutdown;
mod systemd;
mod tokens;

use std::process::ExitCode;

use cli::Command;
use session::Session;

/// Why coracle cannot go on: one line that names the object, the cause and the remedy.
#[derive(Debug)]
struct Fatal(String);

impl<E: std::error::Error> From<E> for Fatal {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

fn main() -> ExitCode {
    coracle_runtime::run_helper_if_asked();
    process::use_built_in_name_services();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(Fatal(message)) => {
            logging::write_line(&format!("coracle: {}", logging::printable(&message)));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Fatal> {
    let cli = config::parse()?;
    logging::start(cli.log_level);
    match cli.command {
        Command::Run { options, server: Some(_) } if options.datastore.is_given() => {
            Err(Fatal("`server` makes this an agent and `datastore` a server; keep one of the two settings".into()))
        }
        Command::Run { options, server: server @ Some(_) } => {
            let join = cli::JoinOptions { server, token_file: options.token_file };
            process::run_until_stopped(|pulses| agent::run(cli::AgentOptions { node: options.node, join }, pulses))
        }
        Command::Server(options) | Command::Run { options, .. } => {
            let farewell = process::Farewell::default();
            process::run_with_farewell(|pulses| server::run(options, pulses, &farewell), &farewell)
        }
        Command::Agent(options) => process::run_until_stopped(|pulses| agent::run(options, pulses)),
        Command::Status { client, format } => {
            process::run_briefly(explain::status(Session::open(&client)?, format.output))
        }
        Command::Why { subject, namespace, client, format } => {
            process::run_briefly(explain::why(Session::open(&client)?, subject, namespace, format.output))
        }
        Command::Kubeconfig { client, options } => process::run_briefly(grant::run(Session::open(&client)?, options)),
        Command::Token { client, command } => process::run_briefly(tokens::run(Session::open(&client)?, command)),
        Command::Image(options) => image::run(options),
        Command::Backup(options) => backup::backup(options),
        Command::Restore(options) => backup::restore(options),
        Command::Doctor(options) => doctor::run(options),
        Command::StopPods(options) => shutdown::stop_pods(options),
        Command::Cleanup(options) => cleanup::run(options),
        Command::Completions(options) => manual::completions(options),
        Command::Man => manual::man_page(),
    }
}
