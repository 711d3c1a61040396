//! Who a container's processes are, and what each does last before it becomes its program.

mod apparmor;
mod labels;
mod selinux;

use std::{
    collections::HashMap,
    convert::Infallible,
    fs::{self, File},
    rc::Rc,
};

use libcontainer::{
    oci_spec::runtime::Spec,
    workload::{Executor, ExecutorError, ExecutorSetEnvsError, ExecutorValidationError},
};
use serde::{Deserialize, Serialize};

use self::labels::Labels;
use super::{
    capabilities,
    seccomp::{Filter, unknown_architecture},
    users::{self, Users},
};
use crate::{
    Error, Profile, Security,
    child::{self, Complaints},
    context::Context,
    plan::{DEFAULT_PATH, Plan, Program},
    stdio::Stdio,
    user::User,
};

/// What the main process was given beyond the plan, and every later command gets too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    /// By the machine's ids.
    pub user: User,
    pub capabilities: Vec<String>,
    pub users: Option<Users>,
    labels: Labels,
    /// As its file was when the container started.
    local_filter: Option<Filter>,
}

impl Identity {
    pub fn choose(plan: &Plan, user: User, users: Option<Users>) -> Result<Self, Error> {
        let security = &plan.security;
        Ok(Self {
            user: if let Some(users) = &users { users.outside(user)? } else { user },
            capabilities: capabilities::choose(security, capabilities::is_available)?,
            users,
            labels: Labels::choose(security)?,
            local_filter: match &security.seccomp {
                Profile::Local(name) if security.is_filtered() => Some(Filter::local(name)?),
                _ => None,
            },
        })
    }

    /// The capabilities until `execve`, which keeps none of them but those of the bounding set.
    pub fn held(&self, with_admin: bool) -> Vec<String> {
        self.capabilities.iter().cloned().chain(with_admin.then(|| "CAP_SYS_ADMIN".to_owned())).collect()
    }

    fn filter(&self) -> Result<Filter, Error> {
        self.local_filter.clone().or_else(|| Filter::default_for(&self.capabilities)).ok_or_else(unknown_architecture)
    }
}

impl Security {
    fn is_filtered(&self) -> bool {
        self.seccomp != Profile::Unconfined && !self.privileged
    }

    /// Installing a filter takes `CAP_SYS_ADMIN`, unless new privileges are forbidden.
    pub(super) fn filter_needs_admin(&self) -> bool {
        self.is_filtered() && !self.no_new_privileges
    }
}

/// Runs inside the container, with its user and capabilities. Unlike libcontainer's own, it reports a failed exec.
#[derive(Clone)]
pub struct LastStep(Rc<Parts>);

struct Parts {
    program: Program,
    identity: Identity,
    stdio: Stdio,
    /// With the capabilities to hold in it.
    user_namespace: Option<(File, Vec<String>)>,
    filter: Option<Filter>,
    complaints: Complaints,
}

impl LastStep {
    pub fn new(plan: &Plan, identity: &Identity, stdio: &Stdio, complaints: Complaints) -> Result<Self, Error> {
        let mut program = plan.program.clone();
        program.fill_defaults(DEFAULT_PATH, &identity.user.home);
        let namespace = identity.users.as_ref().map(Users::open).transpose()?;
        Ok(Self(Rc::new(Parts {
            program,
            identity: identity.clone(),
            stdio: stdio.clone(),
            user_namespace: namespace.map(|file| (file, identity.held(plan.security.filter_needs_admin()))),
            filter: plan.security.is_filtered().then(|| identity.filter()).transpose()?,
            complaints,
        })))
    }

    fn become_program(&self) -> Result<Infallible, Error> {
        let Parts { program, identity, stdio, user_namespace, filter, .. } = &*self.0;
        if let Some((namespace, held)) = user_namespace {
            users::enter(namespace, &identity.capabilities, held)?;
        }
        stdio.install()?;
        // It can still be missing if it lies inside a mount.
        let _ = fs::create_dir_all(&program.working_dir);
        child::reset_signals();
        identity.labels.request()?;
        // The filter may forbid every call that all the rest takes.
        Err(child::execute(program, || {
            filter.iter().try_for_each(Filter::install).cannot("install the seccomp filter")
        }))
    }
}

impl Executor for LastStep {
    fn exec(&self, _: &Spec) -> Result<(), ExecutorError> {
        let Err(error) = self.become_program();
        self.0.complaints.give_up(&error)
    }

    fn validate(&self, _: &Spec) -> Result<(), ExecutorValidationError> {
        Ok(())
    }

    /// The environment is passed to `execve` instead.
    fn setup_envs(&self, _: HashMap<String, String>) -> Result<(), ExecutorSetEnvsError> {
        Ok(())
    }
}
