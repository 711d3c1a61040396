//! The date, and whether anything keeps it right.

use coracle_clock::{EARLIEST_DATE, Timestamp};

use super::finding::Finding;

/// In seconds. The server's date is that of an HTTP header, so small differences mean nothing.
const NOTABLE: u64 = 30;
const FAR: u64 = 300;
const REMEDY: &str =
    "run `timedatectl set-ntp true`; with no time server in reach, run `date --set` and fit a clock with a battery";

pub struct Facts {
    now: Timestamp,
    /// Of the server's clock, if that answered.
    seconds_ahead: Option<i64>,
    is_synchronised: Option<bool>,
}

pub fn gather(seconds_ahead: Option<i64>) -> Facts {
    // SAFETY: the structure is all numbers. With no mode set, adjtimex only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    Facts { now: Timestamp::now(), seconds_ahead, is_synchronised: (state >= 0).then_some(state != libc::TIME_ERROR) }
}

pub fn judge(facts: &Facts) -> Vec<Finding> {
    let date = format!("it is {:.0}", facts.now);
    let mut findings = vec![match facts.now < EARLIEST_DATE {
        true => Finding::failure("clock", &format!("{date}, so registries' certificates are refused"), REMEDY),
        false => Finding::ok("clock", &date),
    }];
    findings.extend(facts.seconds_ahead.map(|ahead| {
        let message =
            format!("{} s {} the server", ahead.unsigned_abs(), if ahead < 0 { "behind" } else { "ahead of" });
        let remedy = format!("on the machine that is wrong, {REMEDY}");
        match ahead.unsigned_abs() {
            ..NOTABLE => Finding::ok("clock-skew", &format!("within {NOTABLE} s of the server")),
            NOTABLE..FAR => Finding::warning("clock-skew", &message, &remedy),
            FAR.. => Finding::failure("clock-skew", &message, &remedy),
        }
    }));
    findings.extend(facts.is_synchronised.map(|is_synchronised| match is_synchronised {
        true => Finding::ok("clock-sync", "synchronised"),
        false => Finding::warning("clock-sync", "nothing keeps the clock right", REMEDY),
    }));
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::{
        Verdict::{Failure, Warning},
        assert_trouble,
    };

    #[test]
    fn a_wrong_date_fails_and_one_that_may_drift_warns() {
        const GOOD: &str = "2026-01-01T00:00:00Z";
        for (now, seconds_ahead, is_synchronised, expected) in [
            (GOOD, Some(-29), Some(true), None),
            (GOOD, None, None, None),
            ("2025-12-31T23:59:59Z", None, None, Some(("clock", Failure, "2025-12-31T23:59:59Z"))),
            ("1970-01-01T00:00:09.5Z", None, None, Some(("clock", Failure, "timedatectl"))),
            (GOOD, Some(30), None, Some(("clock-skew", Warning, "30 s ahead of"))),
            (GOOD, Some(-300), None, Some(("clock-skew", Failure, "300 s behind"))),
            (GOOD, None, Some(false), Some(("clock-sync", Warning, "set-ntp"))),
        ] {
            assert_trouble(
                judge(&Facts { now: now.parse().unwrap(), seconds_ahead, is_synchronised }),
                expected.as_slice(),
            );
        }
    }
}
