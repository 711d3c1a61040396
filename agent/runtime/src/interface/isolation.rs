//! What a container shares with others, and what it may do.

use serde::{Deserialize, Serialize};

/// Namespaces that a group of containers shares. They last until they are removed or the machine boots.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SandboxSpec {
    /// Letters, digits, `-`, `_` and `.` only, as for every id here.
    pub id: String,
    /// None shares the machine's name.
    pub hostname: Option<String>,
    pub host_network: bool,
    pub host_ipc: bool,
    /// Its containers see each other's processes, and none of them is process 1.
    pub share_processes: bool,
    /// Its users and groups are a range of the machine's that nothing else uses, so its root is nobody outside.
    pub own_users: bool,
    /// Names with dots, and values. Only parameters of its own network and IPC namespaces can be set.
    pub sysctls: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Security {
    /// Overrides the image's user.
    pub user: Option<u32>,
    /// Overrides the user's group.
    pub group: Option<u32>,
    pub supplementary_groups: Vec<u32>,
    /// Leaves out the groups that the image lists the user in.
    pub strict_groups: bool,
    /// Refuse to start as user 0.
    pub non_root: bool,
    /// Changes to the default set, without `CAP_`. `ALL` stands for every capability.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub no_new_privileges: bool,
    pub seccomp: Profile,
    /// None applies the default profile if the machine has AppArmor, and none if not.
    pub apparmor: Option<Profile>,
    /// Counts only on a machine with SELinux.
    pub selinux: Option<SelinuxLabel>,
    /// Leaves all of `/proc` and `/sys` visible. It is safe only in a sandbox with users of its own.
    pub unmasked: bool,
    /// Every capability and device, a writable `/sys`, and neither masks nor a filter, whatever the other fields say.
    pub privileged: bool,
    pub read_only_root: bool,
    pub host_pid: bool,
    /// The id of a running container whose processes this one is to see.
    pub pid_of: Option<String>,
}

/// Which rules of seccomp or AppArmor a container is held to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    #[default]
    Unconfined,
    /// The runtime's own.
    Default,
    /// One that the machine's owner has provided, by its name.
    Local(String),
}

/// The parts of a label that replace those of the machine's default for containers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SelinuxLabel {
    pub user: Option<String>,
    pub role: Option<String>,
    pub kind: Option<String>,
    pub level: Option<String>,
}
