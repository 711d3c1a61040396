//! Turns the machine's errors into messages that say what was being done.

use std::{fmt::Display, io, path::Path};

use crate::Error;

pub trait Context<T> {
    /// `what` completes "cannot …".
    fn cannot(self, what: &str) -> Result<T, Error>;
    fn cannot_at(self, what: &str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, what: &str) -> Result<T, Error> {
        self.map_err(|cause| describe(&what, &cause.into()))
    }

    fn cannot_at(self, what: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| describe(&format_args!("{what} {}", path.display()), &cause.into()))
    }
}

fn describe(what: &dyn Display, cause: &io::Error) -> Error {
    let remedy = match cause.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => "; free some space",
        Some(libc::EROFS) => "; mount it writable",
        Some(libc::EACCES | libc::EPERM) => "; run coracle with the right to do that",
        Some(libc::EMFILE) => "; raise the limit on open files",
        _ => "",
    };
    Error::System(format!("cannot {what}: {cause}{remedy}"))
}

/// Runs file and process work away from the async workers.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.cannot("finish a task of the runtime")?
}
