//! Brings the server's copy of a pod in line with the worker's latest report. The worker never waits for it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use coracle_client::{Client, Error, Object, Typed, Write, retry::Backoff};
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::conditions::merged;
use crate::{Options, record::parse_container_id};

/// How long a pod that is still starting is given to get further, so that a quick start takes one write.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Report {
    pub pod: Arc<Pod>,
    /// The node's part of the status. None until the worker has first come to rest.
    pub status: Option<PodStatus>,
    /// Whether `pod` came from the server, which still has it.
    pub is_listed: bool,
    /// The machine is going down, and nothing of the pod runs any more.
    pub is_halted: bool,
    pub is_condemned: bool,
    /// The runtime's ids of the containers that run, including those that the status does not show so yet.
    pub running: Vec<String>,
}

impl Report {
    fn phase(&self) -> Option<&str> {
        self.status.as_ref()?.phase.as_deref()
    }

    pub fn running_id(&self, container: &str) -> Option<&str> {
        self.running
            .iter()
            .map(String::as_str)
            .find(|id| parse_container_id(id).is_some_and(|(_, name, _)| name == container))
    }

    /// Whether admission counts the pod.
    pub fn holds_room(&self) -> bool {
        !self.is_condemned && !self.pod.is_finished() && !matches!(self.phase(), Some("Succeeded" | "Failed"))
    }
}

pub async fn run(options: &Options, mut reports: watch::Receiver<Arc<Report>>) -> Infallible {
    // The server's answer to the last write, until the watch has caught up with it.
    let mut answer: Option<Arc<Pod>> = None;
    // What was last written, and the revision that it made. However the server stored it, it is not sent twice.
    let mut written: Option<(Arc<Report>, u64)> = None;
    let mut failures = 0u32;
    loop {
        if reports.borrow().phase() == Some("Pending") {
            let _ = timeout(PATIENCE, reports.wait_for(|report| report.phase() != Some("Pending"))).await;
        }
        let report = reports.borrow_and_update().clone();
        answer.take_if(|answer| answer.revision() <= report.pod.revision());
        let mut pod = answer.clone().unwrap_or_else(|| report.pod.clone());
        let is_written =
            written.take().is_some_and(|(sent, revision)| sent.status == report.status && revision == pod.revision());
        let outcome = Box::pin(send(options, &report, &mut pod, is_written)).await;
        answer = Some(pod.clone()).filter(|pod| pod.revision() > report.pod.revision());
        match outcome {
            Ok(()) => (failures, written) = (0, report.is_listed.then(|| (report.clone(), pod.revision()))),
            // The watch will say so too.
            Err(error) if error.is_not_found() => {}
            Err(error) => {
                if matches!(error, Error::Api(_)) && !error.is_conflict() && failures == 0 {
                    tracing::warn!("Pod {}: cannot report its status, and will keep trying: {error}", pod.key());
                }
                // A first conflict is no failure: `pod` has been read afresh.
                let delay = Backoff::TO_SERVER.after(failures.saturating_add((!error.is_conflict()).into()));
                failures = failures.saturating_add(1);
                sleep(options.random.stretch(delay, 0.1)).await;
                continue;
            }
        }
        drop((report, pod));
        if reports.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// Leaves in `pod` the newest state that the server has told of.
async fn send(options: &Options, report: &Report, pod: &mut Arc<Pod>, is_written: bool) -> Result<(), Error> {
    let Some(own) = report.status.as_ref().filter(|_| report.is_listed) else { return Ok(()) };
    let (client, status) = (&options.client, merged(own, pod, options.clock.now()));
    if !is_written && pod.status.as_ref() != Some(&status) {
        let wanted = Pod { metadata: pod.metadata.clone(), spec: pod.spec.clone(), status: Some(status) };
        match client.write(&Write::update_status(&wanted)).await {
            Ok(reply) => *pod = Arc::new(reply.parse()?),
            Err(error) => return unless_replaced(client, pod, error).await,
        }
    }
    // The worker must know of the deletion, or it may still hold the sandbox. With a grace period of 0 already, only
    // finalizers hold the pod.
    let is_awaited = report.pod.is_terminating() && pod.metadata.deletion_grace_period_seconds != Some(0);
    if is_awaited
        && matches!(report.phase(), Some("Succeeded" | "Failed"))
        && let Err(error) = client.write(&Write::delete_with(Pod::kind(), &**pod, Some(0), None)).await
    {
        return unless_replaced(client, pod, error).await;
    }
    Ok(())
}

/// A conflict ends the matter only if the pod has given way to another. If not, `pod` is read afresh for the next try.
async fn unless_replaced(client: &Client, pod: &mut Arc<Pod>, error: Error) -> Result<(), Error> {
    if error.is_conflict() {
        let Some(live) = client.get::<Pod>(&pod.key()).await?.filter(|live| live.uid() == pod.uid()) else {
            return Ok(());
        };
        *pod = Arc::new(live);
    }
    Err(error)
}
