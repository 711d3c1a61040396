use coracle_clock::SignedDuration;

use crate::tests::{Bench, TOKEN_REQUEST, one, pass};

#[tokio::test(start_paused = true)]
async fn a_step_of_the_clock_either_way_renews_a_pods_token_once() {
    let bench = Bench::new().await;
    bench.create("p", one("run", "Always")).await;
    pass(15.0).await;
    for (seconds, renewals) in [(0, 0), (5, 0), (100_000_000, 1), (-200_000, 1), (0, 0)] {
        bench.take_writes();
        bench.clock.step(SignedDuration::from_secs(seconds));
        pass(35.0).await;
        assert_eq!(bench.take_writes().iter().filter(|write| *write == TOKEN_REQUEST).count(), renewals, "{seconds}");
    }
}
