//! Evicts a pod whose emptyDir on disk outgrows its `sizeLimit`. One in memory is a tmpfs of that size, and cannot.

use std::time::Duration;

use coracle_client::Object;
use coracle_clock::Instant;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::sleep;

use super::{
    limits::bytes,
    mounted_volumes,
    worker::{Errand, News, WHOLE_POD, Worker},
};
use crate::admission::is_critical;

const INTERVAL: Duration = Duration::from_secs(10);
/// A volume that is slow to measure is left alone for this many times as long as that took.
const REST: u32 = 50;

/// Each limited volume's name, and its limit as written and in bytes.
pub fn size_limits(pod: &Pod) -> impl Iterator<Item = (&str, &str, u64)> {
    mounted_volumes(pod).filter(|_| !is_critical(pod)).filter_map(|volume| {
        let on_disk = volume.empty_dir.as_ref().filter(|dir| dir.medium.as_deref() != Some("Memory"))?;
        let limit = &on_disk.size_limit.as_ref()?.0;
        Some((volume.name.as_str(), limit.as_str(), bytes(limit)?))
    })
}

impl Worker {
    pub fn measure_volumes(&mut self) {
        self.state.is_measured = true;
        let (machine, pod) = (self.options().machine.clone(), self.state.record.pod.clone());
        self.spawn(WHOLE_POD, Errand::Measure, async move {
            let (limits, mut took): (Vec<_>, _) = (size_limits(&pod).collect(), Duration::ZERO);
            loop {
                sleep(INTERVAL.max(took.saturating_mul(REST))).await;
                let began = Instant::now();
                for (name, limit, bytes) in &limits {
                    match machine.volume_bytes(pod.uid(), name).await {
                        Ok(used) if used > *bytes => {
                            let message =
                                format!("Usage of EmptyDir volume \"{name}\" exceeds the limit \"{limit}\". ");
                            return News::Overflowed(message);
                        }
                        Ok(_) => {}
                        Err(error) => tracing::debug!("Pod {}: cannot measure volume {name}: {error}", pod.key()),
                    }
                }
                took = began.elapsed();
            }
        });
    }
}
