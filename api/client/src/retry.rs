//! When to try again, and how long to wait first. The figures are those of Kubernetes 1.34.

use std::time::Duration;

use coracle_clock::Random;
use http::{Method, Response, header::RETRY_AFTER};

use crate::{Error, transport::TransportError};

/// A delay that doubles up to a cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
}

impl Backoff {
    /// For whatever a node repeats until its server takes it.
    pub const TO_SERVER: Self = Self::new(Duration::from_millis(200), Duration::from_secs(7));
    /// For a container that keeps ending, and an image that cannot be pulled.
    pub const CONTAINER: Self = Self::seconds(10, 300);

    pub const fn new(first: Duration, cap: Duration) -> Self {
        assert!(
            !first.is_zero() && first.as_nanos() <= cap.as_nanos(),
            "a backoff starts above zero and below its cap"
        );
        Self { first, cap }
    }

    pub const fn seconds(first: u64, cap: u64) -> Self {
        Self::new(Duration::from_secs(first), Duration::from_secs(cap))
    }

    /// The wait after this many failures in a row: none after none, and `first` after one.
    pub fn after(self, failures: u32) -> Duration {
        match failures {
            0 => Duration::ZERO,
            _ => self.first.saturating_mul(2u32.saturating_pow(failures - 1)).min(self.cap),
        }
    }
}

/// A fixed number of attempts, with these waits between them, each stretched by up to a tenth.
#[derive(Clone, Copy, Debug)]
pub struct Attempts(&'static [u64]);

impl Attempts {
    /// Five attempts, 10 ms apart.
    pub const QUICK: Self = Self(&[10, 10, 10, 10]);
    /// Four attempts, 10, 50 and 250 ms apart.
    pub const SLOWING: Self = Self(&[10, 50, 250]);

    /// Runs `attempt` until it succeeds, fails in a way that is not `retriable`, or has no attempts left.
    pub async fn run<T, F: Future<Output = Result<T, Error>>>(
        self,
        random: &Random,
        retriable: fn(&Error) -> bool,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error> {
        for &millis in self.0 {
            match attempt().await {
                Err(error) if retriable(&error) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(random.stretch(Duration::from_millis(millis), 0.1)).await;
        }
        attempt().await
    }
}

/// How much of an answer belongs to one attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Whole,
    /// Only its head, as for a watch.
    Stream,
}

/// How long to wait before sending a request again, or None to give its outcome to the caller.
///
/// Any request is repeated when the server says when. Only a read is repeated after a broken connection, since a
/// write may have taken effect.
pub(crate) fn request_delay<B>(
    method: &Method,
    answer: Answer,
    outcome: Result<&Response<B>, &TransportError>,
    retries: u32,
) -> Option<Duration> {
    if retries >= 10 {
        return None;
    }
    match outcome {
        Ok(response) if response.status() == 429 || response.status().is_server_error() => {
            let seconds: u32 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
            Some(Duration::from_secs(seconds.into()))
        }
        Err(TransportError::Reset(_)) if method == Method::GET => Some(Duration::from_secs(1)),
        Err(TransportError::TimedOut) if method == Method::GET && answer == Answer::Stream => {
            Some(Duration::from_secs(1))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_to_its_cap_and_stays_there() {
        let waits =
            [0, 1, 2, 3, 6, 7, 33, u32::MAX].map(|failures| Backoff::seconds(10, 600).after(failures).as_secs());
        assert_eq!(waits, [0, 10, 20, 40, 320, 600, 600, 600]);
    }

    #[test]
    fn a_request_is_repeated_only_when_that_is_asked_for_or_harmless() {
        let answer =
            |code: u16, after: &str| Ok(Response::builder().status(code).header(RETRY_AFTER, after).body(()).unwrap());
        for (case, method, outcome, retries, seconds) in [
            ("busy server", Method::POST, answer(429, "3"), 0, Some(3)),
            ("failing server", Method::PUT, answer(503, "1"), 9, Some(1)),
            ("budget spent", Method::PUT, answer(503, "1"), 10, None),
            ("a date, not seconds", Method::GET, answer(503, "Fri, 31 Dec 1999 23:59:59 GMT"), 0, None),
            ("the client's fault", Method::GET, answer(409, "1"), 0, None),
            ("broken read", Method::GET, Err(TransportError::Reset(String::new())), 0, Some(1)),
            ("broken write", Method::POST, Err(TransportError::Reset(String::new())), 0, None),
            ("refused read", Method::GET, Err(TransportError::Refused(String::new())), 0, None),
        ] {
            assert_eq!(
                request_delay(&method, Answer::Whole, outcome.as_ref(), retries),
                seconds.map(Duration::from_secs),
                "{case}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn slowing_attempts_are_four_and_nothing_sleeps_after_the_last() {
        let (began, mut calls) = (tokio::time::Instant::now(), 0);
        let attempt = || {
            calls += 1;
            async { Err::<(), _>(TransportError::Refused(String::new()).into()) }
        };
        assert!(Attempts::SLOWING.run(&Random::seeded(1), Error::is_refused_connection, attempt).await.is_err());
        assert_eq!(calls, 4);
        assert!((310..=344).contains(&began.elapsed().as_millis()));
    }
}
