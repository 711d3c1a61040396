//! The man page and the shells' completions. Both are made from the flags alone, so no setting of the machine that
//! builds the packages gets into them.

use clap::{Arg, Command, CommandFactory, ValueEnum};
use clap_complete::aot::{Bash, Fish, Zsh, generate};

use crate::{Fatal, cli::Cli, session::print};

const DESCRIPTION: &str = "coracle runs applications on small Linux machines, and serves a subset of the \
    Kubernetes API. It keeps its state in SQLite or etcd and runs the containers itself. One machine runs `coracle server`, and \
    each of the others `coracle agent`. Stopping or restarting either leaves the pods running.";

const ENVIRONMENT: &[(&str, &str)] = &[
    (
        "CORACLE_*",
        "Each flag but `--force` and `--purge` is also a variable, such as CORACLE_DATA_DIR for `--data-dir`. A flag \
         beats its variable, and the variable beats the configuration file.",
    ),
    ("KUBECONFIG", "The credentials of the commands that ask the server, in place of DATA/kubeconfig."),
    ("HTTPS_PROXY, HTTP_PROXY, NO_PROXY", "The proxies through which images are pulled."),
    ("SSL_CERT_FILE, SSL_CERT_DIR", "The CAs that registries are checked against."),
    ("XDG_STATE_HOME", "Holds the data folder of other users than root."),
];

const FILES: &[(&str, &str)] = &[
    ("/etc/coracle/config.yaml", "Settings, with the flags' names as keys."),
    ("/etc/coracle/registries.yaml", "Mirrors, CAs and credentials for registries."),
    ("/var/lib/coracle", "The data folder, called DATA here."),
    ("DATA/state.db", "Every API object. Copy it only with `coracle backup`."),
    ("DATA/datastore.json", "In its place, on a server with --datastore: which cluster in etcd is this one."),
    ("DATA/server-token", "With --datastore, the token with which more servers join."),
    ("DATA/pki", "Keys and certificates."),
    ("DATA/kubeconfig", "The administrator's credentials."),
    ("DATA/join-token", "A token with which agents join."),
    ("DATA/manifests", "Manifests that the server watches and applies."),
    ("DATA/images", "Image archives, each of which is imported once."),
    ("/run/coracle", "Sockets and namespaces."),
];

const EXIT_STATUS: &[(&str, &str)] =
    &[("0", "Success."), ("1", "A failure, or a failed check of `coracle doctor`."), ("2", "A wrong command line.")];

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read the script
    shell: Shell,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn completions(CompletionsArgs { shell }: CompletionsArgs) -> Result<(), Fatal> {
    // The generators panic if they cannot write, as into a closed pipe.
    let (mut command, mut script) = (Cli::command(), Vec::new());
    match shell {
        Shell::Bash => generate(Bash, &mut command, "coracle", &mut script),
        Shell::Zsh => generate(Zsh, &mut command, "coracle", &mut script),
        Shell::Fish => generate(Fish, &mut command, "coracle", &mut script),
    }
    print(&String::from_utf8_lossy(&script))
}

pub fn man_page() -> Result<(), Fatal> {
    print(&page(Cli::command()))
}

fn page(mut root: Command) -> String {
    root.build();
    let version = env!("CARGO_PKG_VERSION");
    let mut roff = format!(".TH CORACLE 1 \"\" \"coracle {version}\" \"User Commands\"\n.nh\n.ad l\n");
    roff += &format!(".SH NAME\ncoracle \\- {}\n", prose(&about(&root)));
    roff += &format!(".SH SYNOPSIS\n\\fBcoracle\\fR [OPTIONS] COMMAND\n.SH DESCRIPTION\n{}\n", prose(DESCRIPTION));
    roff += ".SH OPTIONS\n";
    roff.extend(root.get_arguments().map(argument));
    roff += ".SH COMMANDS\n";
    commands(&root, &root, "coracle", &mut roff);
    for (title, entries) in [("EXIT STATUS", EXIT_STATUS), ("ENVIRONMENT", ENVIRONMENT), ("FILES", FILES)] {
        roff += &format!(".SH {title}\n");
        roff.extend(entries.iter().map(|(term, meaning)| entry(&bold(term), meaning)));
    }
    roff + ".SH SEE ALSO\n.BR kubectl (1),\n.BR systemctl (1),\n.BR journalctl (1)\n"
}

/// A subsection for each command below `parent` that does something itself.
fn commands(root: &Command, parent: &Command, path: &str, roff: &mut String) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help") {
        let path = format!("{path} {}", command.get_name());
        if command.has_subcommands() {
            commands(root, command, &path, roff);
            continue;
        }
        let is_own = |arg: &&Arg| !arg.is_hide_set() && root.get_arguments().all(|all| all.get_id() != arg.get_id());
        let operands: String = command.get_positionals().map(|arg| format!(" {}", value_name(arg))).collect();
        *roff += &format!(".SS {}\n{}\n", escape(&format!("{path}{operands}")), prose(&about(command)));
        roff.extend(command.get_arguments().filter(is_own).map(argument));
    }
}

fn about(command: &Command) -> String {
    command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default()
}

fn value_name(arg: &Arg) -> String {
    let name = arg.get_value_names().and_then(<[_]>::first).map_or(arg.get_id().as_str(), |name| name.as_str());
    let more = if arg.is_positional() && matches!(arg.get_action(), clap::ArgAction::Append) { "..." } else { "" };
    if arg.is_positional() && !arg.is_required_set() { format!("[{name}{more}]") } else { format!("{name}{more}") }
}

fn argument(arg: &Arg) -> String {
    let names = [arg.get_short().map(|name| format!("-{name}")), arg.get_long().map(|name| format!("--{name}"))];
    let mut term = names.iter().flatten().map(|name| bold(name)).collect::<Vec<_>>().join(", ");
    let mut meaning = arg.get_long_help().or(arg.get_help()).map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        term += &format!(" \\fI{}\\fR", escape(&value_name(arg)));
        let choices: Vec<_> = arg.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
        if !choices.is_empty() {
            meaning += &format!(" [one of: {}]", choices.join(", "));
        }
        if let ([default], false) = (arg.get_default_values(), arg.is_hide_default_value_set()) {
            meaning += &format!(" [default: {}]", default.to_string_lossy());
        }
    }
    entry(term.trim_start(), &meaning)
}

fn entry(term: &str, meaning: &str) -> String {
    format!(".TP\n{term}\n{}\n", prose(meaning))
}

fn bold(text: &str) -> String {
    format!("\\fB{}\\fR", escape(text))
}

/// One line of text that roff cannot take for a request, with what is between backticks in bold.
fn prose(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts = line.split('`').enumerate().map(|(index, part)| if index % 2 == 0 { escape(part) } else { bold(part) });
    format!("\\&{}", parts.collect::<String>())
}

fn escape(text: &str) -> String {
    let one = |character: char| match character {
        '\\' => "\\e".into(),
        '-' => "\\-".into(),
        '\'' => "\\(aq".into(),
        '"' => "\\(dq".into(),
        ascii if ascii.is_ascii() => ascii.to_string(),
        other => format!("\\[u{:04X}]", u32::from(other)),
    };
    text.chars().map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_nested_commands_with_their_flags_but_no_hidden_one() {
        let page = page(Cli::command());
        let section =
            |title: &str| Some(page.split_once(&format!(".SS coracle {title}"))?.1.split("\n.S").next()?.to_owned());
        let create = section("token create\n").unwrap();
        assert!(create.contains("\\fB\\-\\-ttl\\fR \\fIDURATION\\fR") && create.contains("[default: 24h]"), "{create}");
        assert!(create.contains("data\\-dir") && !create.contains("log\\-level"), "{create}");
        assert!(section("completions SHELL\n").unwrap().contains("[one of: bash, zsh, fish]"));
        assert_eq!((section("man"), section("help"), section("token help")), (None, None, None));
    }

    #[test]
    fn help_stays_text_in_roff() {
        for (text, roff) in [
            (".so x\n.so y", "\\&.so x .so y"),
            ("'a\\fB", "\\&\\(aqa\\efB"),
            ("run `a -b` à la", "\\&run \\fBa \\-b\\fR \\[u00E0] la"),
        ] {
            assert_eq!(prose(text), roff);
        }
    }
}
