//! The outcome of a check, and how it is shown.

use std::fmt;

use serde::Serialize;

use crate::logging::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Pods run, but something is lost or at risk.
    Warning,
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: &str) -> Self {
        Self { check, verdict: Verdict::Ok, message: message.into(), remedy: None }
    }

    pub fn warning(check: &'static str, message: &str, remedy: &str) -> Self {
        Self { check, verdict: Verdict::Warning, message: message.into(), remedy: Some(remedy.into()) }
    }

    pub fn failure(check: &'static str, message: &str, remedy: &str) -> Self {
        Self { verdict: Verdict::Failure, ..Self::warning(check, message, remedy) }
    }

    /// For what only containers need, which only root can run.
    pub fn failure_for_root(is_root: bool, check: &'static str, message: &str, remedy: &str) -> Self {
        (if is_root { Self::failure } else { Self::warning })(check, message, remedy)
    }
}

#[derive(Serialize)]
pub struct Report {
    pub checks: Vec<Finding>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.checks.iter().map(|finding| finding.check.len()).max().unwrap_or(0);
        for Finding { check, verdict, message, remedy } in &self.checks {
            let mark = match verdict {
                Verdict::Ok => "ok  ",
                Verdict::Warning => "WARN",
                Verdict::Failure => "FAIL",
            };
            writeln!(f, "{mark}  {check:width$}  {}", printable(message))?;
            if let Some(remedy) = remedy {
                writeln!(f, "      {:width$}  remedy: {}", "", printable(remedy))?;
            }
        }
        Ok(())
    }
}

/// Asserts that all is well but for these checks, each with its verdict and a part of its message or remedy.
#[cfg(test)]
#[track_caller]
pub fn assert_trouble(findings: Vec<Finding>, expected: &[(&str, Verdict, &str)]) {
    let report = Report { checks: findings.into_iter().filter(|finding| finding.verdict != Verdict::Ok).collect() };
    let matches = |(found, (check, verdict, words)): (&Finding, &(&str, Verdict, &str))| {
        (found.check, found.verdict) == (*check, *verdict)
            && found.remedy.iter().chain([&found.message]).any(|text| text.contains(words))
    };
    let is_same = report.checks.len() == expected.len() && report.checks.iter().zip(expected).all(matches);
    assert!(is_same, "expected {expected:?}, found:\n{report}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_cannot_steer_the_terminal_or_forge_a_line() {
        let text = Report { checks: vec![Finding::failure("node", "a\x1b[2J\nok  b", "c")] }.to_string();
        assert!(!text.contains('\x1b') && text.lines().count() == 2, "{text:?}");
    }
}
