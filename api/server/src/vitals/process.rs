//! What this process uses, under the names that Prometheus' own libraries give it.

use std::fs;

use coracle_vitals::{Counter, Gauge};

/// The unit of times in `/proc` on every architecture that coracle runs on.
const TICKS: f64 = 100.0;

static CPU: Counter<0> = Counter::new("process_cpu_seconds_total", "CPU time of coracle, without its pods.", &[]);
static MEMORY: Gauge<0> = Gauge::new("process_resident_memory_bytes", "Resident memory, shared pages included.", &[]);
static DESCRIPTORS: Gauge<0> = Gauge::new("process_open_fds", "Open file descriptors.", &[]);
static START: Gauge<0> = Gauge::new("process_start_time_seconds", "When coracle started, in seconds since 1970.", &[]);

/// It blocks. What cannot be read is left out.
pub(super) fn measure() {
    let [own, status, machine] = ["self/stat", "self/status", "stat"]
        .map(|file| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default());
    // The second field is the program's name in brackets, and may hold anything.
    let field = |number: usize| own.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse::<f64>().ok();
    let after = |text: &str, key| {
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<f64>().ok())
    };
    if let Some((user, system)) = field(14).zip(field(15)) {
        CPU.set([], (user + system) / TICKS);
    }
    if let Some((boot, since_boot)) = after(&machine, "btime").zip(field(22)) {
        START.set([], boot + since_boot / TICKS);
    }
    if let Some(kib) = after(&status, "VmRSS:") {
        MEMORY.set([], kib * 1024.0);
    }
    if let Ok(descriptors) = fs::read_dir("/proc/self/fd") {
        DESCRIPTORS.set([], descriptors.count() as f64);
    }
}
