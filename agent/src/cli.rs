//! The commands and their flags. Each flag is also a variable and a key of the configuration file.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use coracle_client::remote::ServerUrl;
use coracle_model::names;
use coracle_net::Subnet;

/// A small edge cluster in one binary, with a Kubernetes API
#[derive(Parser)]
#[command(name = "coracle", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// A YAML file whose keys are the flags' names [default: /etc/coracle/config.yaml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// How much to log
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    pub log_level: LogLevel,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the control plane and a node
    Server(ServerOptions),
    /// Run a node of a cluster whose server is another machine
    Agent(AgentOptions),
    /// Run as an agent if --server is given, and otherwise as the server
    Run {
        #[command(flatten)]
        options: ServerOptions,
        /// The server, such as https://192.0.2.1:6443
        #[arg(long, value_name = "URL")]
        server: Option<ServerUrl>,
    },
    /// Show the cluster on one screen, trouble first
    Status {
        #[command(flatten)]
        client: ClientOptions,
        #[command(flatten)]
        format: Format,
    },
    /// Explain what a pod, workload or node waits for, and what failed
    Why {
        /// Such as job/upload or node/till-1
        #[arg(value_name = "KIND/NAME")]
        subject: coracle_explain::Subject,
        /// The object's namespace [default: that of the kubeconfig]
        #[arg(short, long, value_name = "NAME")]
        namespace: Option<String>,
        #[command(flatten)]
        client: ClientOptions,
        #[command(flatten)]
        format: Format,
    },
    /// Print a kubeconfig for a fleet tool, which has one role and expires
    Kubeconfig {
        #[command(flatten)]
        options: GrantOptions,
        #[command(flatten)]
        client: ClientOptions,
    },
    /// Create, list and revoke the tokens with which agents join
    Token {
        #[command(flatten)]
        client: ClientOptions,
        #[command(subcommand)]
        command: TokenCommand,
    },
    /// Import, list, remove and pull this node's images
    Image(crate::image::ImageArgs),
    /// Save the cluster's state and keys to a file, while the server runs or not
    Backup(crate::backup::BackupArgs),
    /// Make this device the server that a backup was taken of
    Restore(crate::backup::RestoreArgs),
    /// Check the kernel, cgroups, clock, disk and the way to the server
    Doctor(crate::doctor::DoctorArgs),
    /// Stop this node's pods gracefully, as the machine's shutdown does
    #[command(hide = true)]
    StopPods(FolderOptions),
    /// Kill this node's pods, and remove their mounts, links and rules
    Cleanup(crate::cleanup::CleanupArgs),
    /// Print a shell's completion script
    Completions(crate::manual::CompletionsArgs),
    /// Print the man page
    #[command(hide = true)]
    Man,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token. It is shown only this once
    Create {
        /// How long it can be used, such as 30m or 72h; 0 is for ever
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
        ttl: Duration,
        /// What it is for
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        description: String,
    },
    /// List the tokens, without their secrets
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Make a token useless. Nodes that joined with it stay
    Revoke {
        /// The token's id, as listed, or the whole token
        id: String,
    },
}

#[derive(Args)]
pub struct GrantOptions {
    /// The credential's name. Using one again gives all of its kubeconfigs the new role
    #[arg(value_parser = credential_name)]
    pub name: String,

    /// What it may do: view, edit, admin, cluster-admin or another ClusterRole
    #[arg(long, value_name = "NAME")]
    pub role: Option<String>,

    /// The one namespace in which it has that role [default: all]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,

    /// How long it lasts, 10m at the least
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = credential_lifetime)]
    pub ttl: Duration,

    /// The server as the tool reaches it. A DNS name or outer address must be in its --tls-san [default: as
    /// this command reaches it]
    #[arg(long, value_name = "URL")]
    pub server: Option<ServerUrl>,
}

#[derive(Args)]
pub struct Format {
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Args)]
pub struct ClientOptions {
    /// The server's data folder, whose kubeconfig is used unless KUBECONFIG is set
    #[arg(long, global = true, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct FolderOptions {
    /// Where state is kept [default: /var/lib/coracle; for other users than root, $XDG_STATE_HOME/coracle]
    #[arg(long, global = true, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct AgentOptions {
    #[command(flatten)]
    pub node: NodeOptions,

    #[command(flatten)]
    pub join: JoinOptions,
}

#[derive(Args)]
pub struct JoinOptions {
    /// The server, such as https://192.0.2.1:6443
    #[arg(long, value_name = "URL")]
    pub server: Option<ServerUrl>,

    /// A file with a join token. It is needed only until the node has joined
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Args)]
pub struct ServerOptions {
    #[command(flatten)]
    pub node: NodeOptions,

    /// The address of the HTTPS API
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:6443")]
    pub listen: SocketAddr,

    /// A folder of manifests to watch and apply [default: DATA/manifests]
    #[arg(long, value_name = "FOLDER")]
    pub manifests: Option<PathBuf>,

    /// More DNS names or addresses for the API's certificate
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = host_name)]
    pub tls_san: Vec<String>,

    /// The pods' network. Each node gets a /24 of it
    #[arg(long, value_name = "CIDR", default_value = "10.42.0.0/16", value_parser = pod_network)]
    pub pod_cidr: Subnet,

    /// The Services' network. The API's certificate names its first address
    #[arg(long, value_name = "CIDR", default_value = "10.43.0.0/16")]
    pub service_cidr: Subnet,

    #[command(flatten)]
    pub datastore: crate::datastore::DatastoreOptions,

    /// A file with the token to join with: with --datastore, the first server's DATA/server-token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct NodeOptions {
    /// Where state is kept [default: /var/lib/coracle; for other users than root, $XDG_STATE_HOME/coracle]
    #[arg(long, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,

    /// This node's name [default: the hostname at the first start]
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    pub node_name: Option<String>,

    /// Mirrors, CAs and credentials for registries, in k3s's format [default: /etc/coracle/registries.yaml]
    #[arg(long, value_name = "FILE")]
    pub registries: Option<PathBuf>,
}

/// A node's name is also the value of its hostname label.
pub fn node_name(text: &str) -> Result<String, String> {
    if names::dns_subdomain(text).is_empty() && names::label_value(text).is_empty() {
        return Ok(text.to_owned());
    }
    Err("a node's name has at most 63 lower-case letters, digits, '-' and '.', and starts and ends with a letter or digit".into())
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let parsed = if text == "0" { Some(jiff::SignedDuration::ZERO) } else { text.parse().ok() };
    let whole = parsed.and_then(|it| Duration::try_from(it).ok()).filter(|it| it.subsec_nanos() == 0);
    whole.ok_or("give hours, minutes or seconds, such as 72h or 1h30m, or 0 for no limit")
}

fn credential_lifetime(text: &str) -> Result<Duration, &'static str> {
    let long_enough = lifetime(text).ok().filter(|lifetime| lifetime.as_secs() >= 600);
    long_enough.ok_or("give hours or minutes, such as 720h for 30 days, and at least 10m")
}

fn credential_name(text: &str) -> Result<String, &'static str> {
    names::dns_label(text)
        .is_empty()
        .then(|| text.to_owned())
        .ok_or("give at most 63 lower-case letters, digits and '-'")
}

fn host_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_lowercase();
    if name.parse::<std::net::IpAddr>().is_ok()
        || names::dns_subdomain(name.strip_prefix("*.").unwrap_or(&name)).is_empty()
    {
        return Ok(name);
    }
    Err("give a DNS name or an IP address, without a scheme or a port".into())
}

fn pod_network(text: &str) -> Result<Subnet, String> {
    match text.parse::<Subnet>() {
        Ok(subnet) if subnet.prefix_length > 24 => {
            Err("each node needs a /24, so give a /24 or a larger network".into())
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
