//! The worker's steps from an image's name to the image.

mod secrets;
#[cfg(test)]
mod tests;

use coracle_client::{Severity, Typed, retry::Backoff};
use coracle_clock::Instant;
use coracle_runtime::image::{Image, ImageError};
use k8s_openapi::api::core::v1::Pod;

use self::secrets::PullSecrets;
use super::{
    image_of,
    state::Slot,
    worker::{Errand, News, RETRY, Worker, container_event},
};
use crate::node::Options;

const LAST_STEP_OF_PULL: std::time::Duration = std::time::Duration::from_secs(2);

impl Worker {
    /// Leaves the container with an image, a pull under way, or a setback.
    pub async fn fetch(&mut self, index: usize) {
        self.state.slots[index].restart_at = None;
        self.cancel(index, |errand| errand == Errand::Pull);
        let (container, images) = (self.container(index), self.options().images.clone());
        let (name, policy) = (image_of(container).to_owned(), container.image_pull_policy.clone().unwrap_or_default());
        match images.find(&name).await {
            Ok(Some(image)) if policy != "Always" => {
                self.event(index, Severity::Normal, "Pulled", already_present(&name));
                self.state.slots[index].image = Some(Box::new(image));
            }
            Err(error @ ImageError::InvalidName(_)) => self.pulled(index, Err(error)),
            Ok(None) if policy == "Never" => {
                let message = format!("Container image \"{name}\" is not present with pull policy of Never");
                self.set_back(index, "ErrImageNeverPull", "ErrImageNeverPull", message, Some(RETRY));
                self.await_import(index);
            }
            Err(error) if policy == "Never" => {
                self.set_back(index, "InspectFailed", "ImageInspectError", error.to_string(), Some(RETRY))
            }
            found => {
                self.event(index, Severity::Normal, "Pulling", format!("Pulling image \"{name}\""));
                self.state.slots[index].is_pulling = true;
                let last_run = self.state.record.run(&self.container(index).name);
                let in_use = found.ok().flatten().filter(|image| last_run.is_some_and(|run| run.image_id == image.id));
                let (context, pod) = (self.context.clone(), self.state.record.pod.clone());
                self.spawn(index, Errand::Pull, async move {
                    // With no way out, a pull may hang for longer than an import takes.
                    let outcome = tokio::select! {
                        biased;
                        outcome = pull(&context.options, &pod, index, &name, in_use) => outcome,
                        image = imported(&context.options, &pod, index, &name), if policy != "Always" => Ok(image),
                    };
                    News::Pulled(outcome.map(Box::new))
                });
            }
        }
    }

    pub fn pulled(&mut self, index: usize, outcome: Result<Box<Image>, ImageError>) {
        let slot = &mut self.state.slots[index];
        slot.is_pulling = false;
        match outcome {
            Ok(image) => {
                *slot = Slot { image: Some(image), ..Slot::default() };
            }
            Err(ImageError::InvalidName(message)) => {
                self.set_back(index, "InspectFailed", "InvalidImageName", message, None)
            }
            Err(ImageError::Failed(message)) => {
                slot.failed_pulls = slot.failed_pulls.saturating_add(1);
                let delay = Backoff::CONTAINER.after(slot.failed_pulls);
                self.set_back(index, "Failed", "ErrImagePull", message, Some(delay));
                if self.container(index).image_pull_policy.as_deref() != Some("Always") {
                    self.await_import(index);
                }
            }
        }
    }

    /// Cuts the delay before the next try short, should the image come by another way.
    fn await_import(&mut self, index: usize) {
        let (context, pod) = (self.context.clone(), self.state.record.pod.clone());
        let name = image_of(self.container(index)).to_owned();
        self.spawn(index, Errand::Pull, async move {
            let image = context.options.images.arrival(&name).await;
            container_event(&context.options, &pod, index, Severity::Normal, "Pulled", already_present(&name));
            News::Pulled(Ok(Box::new(image)))
        });
    }

    pub fn back_off_pull(&mut self, index: usize) {
        let message = format!("Back-off pulling image \"{}\"", image_of(self.container(index)));
        if let Some(setback) = &mut self.state.slots[index].setback {
            (setback.reason, setback.message) =
                ("ImagePullBackOff", format!("{message}: ErrImagePull: {}", setback.message));
        }
        self.event(index, Severity::Normal, "BackOff", message);
    }
}

fn already_present(name: &str) -> String {
    format!("Container image \"{name}\" already present on machine")
}

/// Waits for the image to appear during a pull. The pull itself makes it appear just before it ends, and gets the time
/// to say so.
async fn imported(options: &Options, pod: &Pod, index: usize, name: &str) -> Image {
    let image = options.images.arrival(name).await;
    tokio::time::sleep(LAST_STEP_OF_PULL).await;
    container_event(options, pod, index, Severity::Normal, "Pulled", already_present(name));
    image
}

/// `in_use` is the stored image, if the container's last run had it. It stands in for a pull that fails while the
/// server cannot supply the pod's Secrets: a node must not need its server to keep a pod running. No other container
/// gets that, since the policy Always is how a cluster keeps pods from the private images of their neighbours.
async fn pull(
    options: &Options,
    pod: &Pod,
    index: usize,
    name: &str,
    in_use: Option<Image>,
) -> Result<Image, ImageError> {
    let secrets = PullSecrets::read(&options.client, pod).await;
    if let Some(message) = secrets.complaint() {
        options.recorder.record(Pod::kind(), pod, None, Severity::Warning, "FailedToRetrieveImagePullSecret", message);
    }
    let began = Instant::now();
    let (image, message) = match options.images.pull(name, &secrets.keyring).await {
        Ok(image) => {
            let (millis, size) = (began.elapsed().as_millis(), image.size);
            (image, format!("Successfully pulled image \"{name}\" in {millis}ms. Image size: {size} bytes."))
        }
        Err(error) => (
            in_use.filter(|_| secrets.lacks_server).ok_or(error)?,
            format!("Container image \"{name}\" already present on machine; its pull secrets are out of reach"),
        ),
    };
    container_event(options, pod, index, Severity::Normal, "Pulled", message);
    Ok(image)
}
