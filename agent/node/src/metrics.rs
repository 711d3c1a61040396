//! What the node and its containers use, measured when the server asks. Nothing is sampled or kept in between.

use coracle_client::{
    Object,
    transport::{Body, full},
    usage::{NodeUsage, Rate, WINDOW},
};
use coracle_clock::Instant;
use coracle_runtime::Usage;
use futures_util::future::{join, join_all};
use http::StatusCode;

use crate::{
    Options,
    pod::{ID_PREFIX, container_statuses},
    reports::{Reports, snapshot},
};

pub async fn serve(options: &Options, reports: &Reports) -> Result<Body, (StatusCode, String)> {
    let reports = snapshot(reports);
    let mut containers = Vec::new();
    for report in &reports {
        let runtime = options.runtime_of(&report.pod);
        for status in report.status.iter().flat_map(container_statuses) {
            let is_running = status.state.as_ref().is_some_and(|state| state.running.is_some());
            let Some(id) = status.container_id.as_deref().filter(|_| is_running) else { continue };
            let rate = measure(move || runtime.usage(id.trim_start_matches(ID_PREFIX)));
            containers.push(async move { (report.pod.uid(), &status.name, rate.await) });
        }
    }
    let (machine, containers) = join(measure(|| options.machine.usage()), join_all(containers)).await;
    let failed =
        |error: &dyn std::fmt::Display| (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot measure: {error}"));
    let mut usage = NodeUsage { machine: machine.map_err(|error| failed(&error))?, ..NodeUsage::default() };
    // A container that ended meanwhile is left out.
    for (uid, name, rate) in containers.into_iter().filter_map(|(uid, name, rate)| Some((uid, name, rate.ok()?))) {
        usage.pods.entry(uid.to_owned()).or_default().insert(name.clone(), rate);
    }
    serde_json::to_vec(&usage).map(full).map_err(|error| failed(&error))
}

async fn measure<E, F: Future<Output = Result<Usage, E>>>(look: impl Fn() -> F) -> Result<Rate, E> {
    let (first, began) = (look().await?, Instant::now());
    tokio::time::sleep(WINDOW).await;
    let second = look().await?;
    let spent = u128::from(second.cpu_nanos.saturating_sub(first.cpu_nanos));
    let nanocores = spent * 1_000_000_000 / began.elapsed().as_nanos().max(1);
    Ok(Rate { nanocores: nanocores.try_into().unwrap_or(u64::MAX), memory_bytes: second.memory_bytes })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_rate_is_the_time_spent_over_the_time_that_passed() {
        let began = Instant::now();
        let a_quarter_core = || async {
            let spent = u64::try_from(began.elapsed().as_nanos() / 4).unwrap();
            Ok::<_, Infallible>(Usage { cpu_nanos: 7_000_000_000 + spent, memory_bytes: 9 })
        };
        assert_eq!(measure(a_quarter_core).await, Ok(Rate { nanocores: 250_000_000, memory_bytes: 9 }));
    }
}
