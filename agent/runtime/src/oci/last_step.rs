//! Who a container's processes are, and what each does last before it becomes its program.

mod apparmor;
mod labels;
mod selinux;

use std::{collections::HashMap, fs, rc::Rc};

use libcontainer::{
    oci_spec::runtime::Spec,
    workload::{Executor, ExecutorError, ExecutorSetEnvsError, ExecutorValidationError},
};
use serde::{Deserialize, Serialize};

use self::labels::Labels;
use super::{capabilities, seccomp::Filter};
use crate::{
    Error, Profile, Security,
    child::{self, Complaints},
    context::Context,
    plan::{DEFAULT_PATH, Plan, Program},
    user::User,
};

/// What the main process was given beyond the plan, and every later command gets too.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub user: User,
    pub capabilities: Vec<String>,
}

impl Identity {
    pub fn choose(plan: &Plan, user: User) -> Result<Self, Error> {
        Ok(Self { user, capabilities: capabilities::choose(&plan.security, capabilities::is_available)? })
    }
}

impl Security {
    pub(super) fn is_filtered(&self) -> bool {
        self.seccomp != Profile::Unconfined && !self.privileged
    }
}

/// Runs inside the container, with its user and capabilities. Unlike libcontainer's own, it reports a failed exec.
#[derive(Clone)]
pub struct LastStep(Rc<(Program, Labels, Option<Filter>, Complaints)>);

impl LastStep {
    pub fn new(plan: &Plan, identity: &Identity, complaints: Complaints) -> Result<Self, Error> {
        let mut program = plan.program.clone();
        program.fill_defaults(DEFAULT_PATH, &identity.user.home);
        let filter = plan.security.is_filtered().then(|| Filter::choose(plan, &identity.capabilities));
        Ok(Self(Rc::new((program, Labels::choose(&plan.security)?, filter.transpose()?, complaints))))
    }
}

impl Executor for LastStep {
    fn exec(&self, _: &Spec) -> Result<(), ExecutorError> {
        let (program, labels, filter, complaints) = &*self.0;
        // It can still be missing if it lies inside a mount.
        let _ = fs::create_dir_all(&program.working_dir);
        child::reset_signals();
        // Ahead of the filter, which may forbid the calls that this takes.
        if let Err(error) = labels.request() {
            complaints.give_up(&error)
        }
        if let Some(Err(error)) = filter.as_ref().map(|filter| filter.install().cannot("install the seccomp filter")) {
            complaints.give_up(&error)
        }
        complaints.give_up(&child::execute(program))
    }

    fn validate(&self, _: &Spec) -> Result<(), ExecutorValidationError> {
        Ok(())
    }

    /// The environment is passed to `execve` instead.
    fn setup_envs(&self, _: HashMap<String, String>) -> Result<(), ExecutorSetEnvsError> {
        Ok(())
    }
}
