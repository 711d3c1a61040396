//! Who is asking, and whether they may.

use http::StatusCode;

use crate::Failure;

/// The group whose members may do anything.
pub(crate) const MASTERS: &str = "system:masters";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

impl User {
    /// A part of coracle itself.
    pub fn system(component: &str) -> Self {
        Self { name: format!("system:{component}"), groups: vec![MASTERS.to_owned()] }
    }
}

pub(crate) fn authorize(user: Option<&User>) -> Result<(), Failure> {
    let user = user.ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized"))?;
    if user.groups.iter().any(|group| group == MASTERS) {
        return Ok(());
    }
    Err(Failure::new(
        StatusCode::FORBIDDEN,
        format_args!("User {:?} is forbidden: only the group {MASTERS} has access", user.name),
    ))
}
