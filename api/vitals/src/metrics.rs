//! Counters, gauges and histograms, in Prometheus' text format.
//!
//! Each is a `static` beside the code that it measures, and is listed from its first use on. Labels are constants or
//! numbers, so a sample allocates nothing, and a client's text cannot become a series.

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use parking_lot::Mutex;

/// Of one metric. Samples that would need more are dropped.
const MAX_SERIES: usize = 2000;
const MAX_LABELS: usize = 5;
const BUCKET_SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0];

static LISTED: Mutex<BTreeMap<&'static str, &'static Family>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    Text(&'static str),
    Number(u16),
}

impl From<&'static str> for Label {
    fn from(text: &'static str) -> Self {
        Self::Text(text)
    }
}

pub struct Counter<const N: usize>(Family);
pub struct Gauge<const N: usize>(Family);
/// A histogram, in seconds.
pub struct Durations<const N: usize>(Family);

impl<const N: usize> Counter<N> {
    pub const fn new(name: &'static str, help: &'static str, labels: &'static [&'static str; N]) -> Self {
        Self(Family::new("counter", name, help, labels))
    }

    pub fn count(&'static self, labels: [impl Into<Label>; N]) {
        self.0.change(&labels.map(Into::into), &|series| series.value += 1.0);
    }

    /// For a total that something else keeps.
    pub fn set(&'static self, labels: [&'static str; N], total: f64) {
        self.0.change(&labels.map(Label::Text), &|series| series.value = total);
    }
}

impl<const N: usize> Gauge<N> {
    pub const fn new(name: &'static str, help: &'static str, labels: &'static [&'static str; N]) -> Self {
        Self(Family::new("gauge", name, help, labels))
    }

    pub fn set(&'static self, labels: [&'static str; N], value: f64) {
        self.0.change(&labels.map(Label::Text), &|series| series.value = value);
    }
}

impl<const N: usize> Durations<N> {
    pub const fn new(name: &'static str, help: &'static str, labels: &'static [&'static str; N]) -> Self {
        Self(Family::new("histogram", name, help, labels))
    }

    pub fn observe(&'static self, labels: [&'static str; N], taken: Duration) {
        let seconds = taken.as_secs_f64();
        self.0.change(&labels.map(Label::Text), &|series| {
            series.value += seconds;
            series.buckets.resize(BUCKET_SECONDS.len() + 1, 0);
            series.buckets[BUCKET_SECONDS.partition_point(|bound| *bound < seconds)] += 1;
        });
    }
}

/// Every metric that has a sample, in version 0.0.4 of the text format.
pub fn render() -> String {
    let (families, mut text) = (LISTED.lock().clone(), String::new());
    families.values().for_each(|family| family.render(&mut text));
    text
}

struct Family {
    kind: &'static str,
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    series: Mutex<BTreeMap<[Label; MAX_LABELS], Series>>,
}

#[derive(Default)]
struct Series {
    /// Of a histogram, the sum.
    value: f64,
    /// Of a histogram only, and not cumulative.
    buckets: Vec<u64>,
}

impl Family {
    const fn new(kind: &'static str, name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        assert!(labels.len() <= MAX_LABELS);
        Self { kind, name, help, labels, series: Mutex::new(BTreeMap::new()) }
    }

    fn change(&'static self, labels: &[Label], change: &dyn Fn(&mut Series)) {
        let mut key = [Label::Number(0); MAX_LABELS];
        key[..labels.len()].copy_from_slice(labels);
        let mut series = self.series.lock();
        if series.is_empty() {
            LISTED.lock().insert(self.name, self);
        }
        if series.len() < MAX_SERIES || series.contains_key(&key) {
            change(series.entry(key).or_default());
        }
    }

    fn render(&self, text: &mut String) {
        let Self { kind, name, help, .. } = self;
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (key, Series { value, buckets }) in self.series.lock().iter() {
            let pairs: Vec<_> = self.labels.iter().zip(key).map(|(name, label)| pair(name, *label)).collect();
            let mut line = |suffix: &str, bound: Option<String>, value: f64| {
                let all = [&pairs[..], bound.as_slice()].concat().join(",");
                let labels = if all.is_empty() { all } else { format!("{{{all}}}") };
                let _ = writeln!(text, "{name}{suffix}{labels} {value}");
            };
            if buckets.is_empty() {
                line("", None, *value);
                continue;
            }
            let mut so_far = 0;
            for (index, count) in buckets.iter().enumerate() {
                so_far += count;
                let bound = BUCKET_SECONDS.get(index).map_or("+Inf".to_owned(), f64::to_string);
                line("_bucket", Some(format!("le=\"{bound}\"")), so_far as f64);
            }
            line("_sum", None, *value);
            line("_count", None, so_far as f64);
        }
    }
}

fn pair(name: &str, label: Label) -> String {
    match label {
        Label::Number(number) => format!("{name}=\"{number}\""),
        Label::Text(text) => {
            format!("{name}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(name: &str) -> Vec<String> {
        render().lines().filter(|line| line.contains(name)).map(str::to_owned).collect()
    }

    #[test]
    fn a_counter_has_a_line_for_each_set_of_labels_and_no_more_than_its_bound() {
        static ANSWERS: Counter<2> = Counter::new("answers_total", "Answers given.", &["to", "code"]);
        assert_eq!(lines_of("answers_total"), [""; 0]);
        for code in (0..3000).chain([0]) {
            ANSWERS.count([Label::Text("a\"\\\n"), Label::Number(code)]);
        }
        let lines = lines_of("answers_total");
        assert_eq!(lines[..2], ["# HELP answers_total Answers given.", "# TYPE answers_total counter"]);
        assert_eq!(lines[2], r#"answers_total{to="a\"\\\n",code="0"} 2"#);
        assert_eq!(lines.len(), 2 + MAX_SERIES);
    }

    #[test]
    fn buckets_are_cumulative_and_include_their_bound() {
        static WAITS: Durations<0> = Durations::new("wait_seconds", "Waits.", &[]);
        [250, 251, 99_499].into_iter().for_each(|millis| WAITS.observe([], Duration::from_millis(millis)));
        let lines = lines_of("wait_seconds");
        for expected in [
            r#"wait_seconds_bucket{le="0.1"} 0"#,
            r#"wait_seconds_bucket{le="0.25"} 1"#,
            r#"wait_seconds_bucket{le="60"} 2"#,
            r#"wait_seconds_bucket{le="+Inf"} 3"#,
            "wait_seconds_sum 100",
            "wait_seconds_count 3",
        ] {
            assert!(lines.iter().any(|line| line == expected), "{expected}: {lines:#?}");
        }
    }
}
