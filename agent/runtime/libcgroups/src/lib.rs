//! What libcontainer gets in place of the crate of this name.
//!
//! coracle makes, limits and removes cgroups itself, so all that is left is to enter one. On version 1 the original
//! first parses the mount table 13 times, and that table grows with every pod: it took a third of a container's start.

/// The names are those that libcontainer uses.
pub mod common {
    use std::{
        fs::{self, File},
        io::{self, ErrorKind, Write},
        path::{Path, PathBuf},
    };

    use nix::{
        sys::statfs::{CGROUP2_SUPER_MAGIC, statfs},
        unistd::Pid,
    };

    const ROOT: &str = "/sys/fs/cgroup";

    #[derive(Debug, thiserror::Error)]
    pub enum AnyManagerError {
        #[error("cannot join the cgroup {0}: {1}")]
        Join(PathBuf, io::Error),
        #[error("coracle does not let libcontainer manage cgroups")]
        Unsupported,
    }

    #[derive(Debug, thiserror::Error)]
    pub enum CreateCgroupSetupError {}

    #[derive(Debug, thiserror::Error)]
    pub enum GetCgroupSetupError {}

    pub enum CgroupSetup {
        Hybrid,
        Legacy,
        Unified,
    }

    pub enum FreezerState {
        Frozen,
        Thawed,
    }

    #[derive(Clone)]
    pub struct CgroupConfig {
        pub cgroup_path: PathBuf,
        pub systemd_cgroup: bool,
        pub container_name: String,
    }

    pub struct ControllerOpt<'a, R> {
        pub resources: &'a R,
        pub freezer_state: Option<FreezerState>,
        pub oom_score_adj: Option<i32>,
        pub disable_oom_killer: bool,
    }

    pub trait CgroupManager {
        type Error;

        /// `own` must be this process, which must have one thread.
        fn add_task(&self, own: Pid) -> Result<(), Self::Error>;
        fn apply<R>(&self, options: &ControllerOpt<R>) -> Result<(), Self::Error>;
        fn remove(&self) -> Result<(), Self::Error>;
        fn freeze(&self, state: FreezerState) -> Result<(), Self::Error>;
        fn stats(&self) -> Result<u8, Self::Error>;
        fn get_all_pids(&self) -> Result<Vec<Pid>, Self::Error>;
    }

    /// A path from the root of each hierarchy.
    pub struct Existing(PathBuf);

    pub fn create_cgroup_manager(config: CgroupConfig) -> Result<Existing, CreateCgroupSetupError> {
        Ok(Existing(config.cgroup_path))
    }

    pub fn get_cgroup_setup() -> Result<CgroupSetup, GetCgroupSetupError> {
        Ok(if is_unified() { CgroupSetup::Unified } else { CgroupSetup::Legacy })
    }

    impl Existing {
        pub fn with_rootless(self, _: bool) -> Self {
            self
        }
    }

    impl CgroupManager for Existing {
        type Error = AnyManagerError;

        /// Enters the cgroup in every hierarchy that has it. One at least must.
        fn add_task(&self, _: Pid) -> Result<(), Self::Error> {
            let path = self.0.strip_prefix("/").unwrap_or(&self.0);
            let folders = Vec::from_iter(hierarchies().iter().map(|top| top.join(path)).filter(|it| it.exists()));
            if folders.is_empty() {
                return Err(AnyManagerError::Join(self.0.clone(), ErrorKind::NotFound.into()));
            }
            folders.into_iter().try_for_each(|folder| enter(&folder).map_err(|why| AnyManagerError::Join(folder, why)))
        }

        fn apply<R>(&self, _: &ControllerOpt<R>) -> Result<(), Self::Error> {
            Err(AnyManagerError::Unsupported)
        }

        /// It is asked for after a failed start. The monitor does it, once it has seen whether memory ran out.
        fn remove(&self) -> Result<(), Self::Error> {
            Ok(())
        }

        fn freeze(&self, _: FreezerState) -> Result<(), Self::Error> {
            Err(AnyManagerError::Unsupported)
        }

        fn stats(&self) -> Result<u8, Self::Error> {
            Err(AnyManagerError::Unsupported)
        }

        fn get_all_pids(&self) -> Result<Vec<Pid>, Self::Error> {
            Err(AnyManagerError::Unsupported)
        }
    }

    pub fn is_unified() -> bool {
        statfs(ROOT).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
    }

    /// Every mounted hierarchy, with or without controllers.
    pub fn hierarchies() -> Vec<PathBuf> {
        if is_unified() {
            return vec![ROOT.into()];
        }
        let entries = fs::read_dir(ROOT).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path());
        folders.filter(|folder| folder.join("cgroup.procs").exists()).collect()
    }

    /// Moves this process in. It must have one thread.
    pub fn enter(folder: &Path) -> io::Result<()> {
        let write = |file| File::options().write(true).open(folder.join(file))?.write_all(b"0");
        // Moving only the calling thread spares the kernel a lock that takes milliseconds. Version 2 has no such file.
        match write("tasks") {
            Err(error) if error.kind() == ErrorKind::NotFound => write("cgroup.procs"),
            outcome => outcome,
        }
    }
}
