//! The long-running process: its threads, its cryptography and its signals.

use std::{cell::Cell, sync::Arc, time::Duration};

use coracle_vitals::Pulses;
use futures_util::future::BoxFuture;
use rustls::crypto::CryptoProvider;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Fatal, systemd};

/// More threads would cost memory and gain nothing at this scale.
const MAX_WORKERS: usize = 4;
const MAX_BLOCKING_THREADS: usize = 32;

/// What the work leaves to be done once it has been stopped, or has failed.
pub type Farewell = Cell<Option<BoxFuture<'static, ()>>>;

/// Runs `work` until it ends, or SIGTERM or SIGINT comes. Stopping is safe at any point, as a crash is.
pub fn run_until_stopped<F: Future<Output = Result<(), Fatal>>>(work: impl FnOnce(Pulses) -> F) -> Result<(), Fatal> {
    run_with_farewell(work, &Farewell::default())
}

pub fn run_with_farewell<F: Future<Output = Result<(), Fatal>>>(
    work: impl FnOnce(Pulses) -> F,
    farewell: &Farewell,
) -> Result<(), Fatal> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    #[cfg(target_env = "gnu")]
    crate::allocator::tune(&mut builder);
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let runtime = builder
        .worker_threads(workers)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_name("coracle")
        .enable_all()
        .build()
        .map_err(|error| Fatal(format!("cannot start threads: {error}; raise the limits on tasks and open files")))?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let pulses = Pulses::default();
        tokio::spawn(systemd::feed_watchdog(pulses.clone()));
        tokio::select! {
            outcome = work(pulses) => return outcome,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping; pods keep running, and the next start adopts them");
        Ok(())
    });
    if let Some(farewell) = farewell.take() {
        runtime.block_on(farewell);
    }
    runtime.shutdown_timeout(Duration::from_secs(2));
    outcome
}

/// Runs a command that asks the server something and ends.
pub fn run_briefly(work: impl Future<Output = Result<(), Fatal>>) -> Result<(), Fatal> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// The one TLS provider, which libraries also get as the process's default.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and needs only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

/// A static glibc would load the name services of `nsswitch.conf` from the machine, which were built for another glibc.
pub fn use_built_in_name_services() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        // SAFETY: both are C strings, and no other thread exists yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
