//! What a container uses: by its cgroup's counters, or where it has none, by those of its processes.

use std::{fs, path::Path};

use super::{counter, members};
use crate::{Error, Usage, layout::Layout, processes};

pub fn of(layout: &Layout) -> Result<Usage, Error> {
    let cgroup = layout.cgroup();
    let usage = match cgroup.folders().into_iter().find(|(folder, _)| folder.exists()) {
        // Some boards boot without the memory controller.
        Some((folder, _)) => Some(Usage {
            cpu_nanos: cpu_nanos(&cgroup.folder("cpuacct"), cgroup.unified)
                .unwrap_or_else(|| sum(&members(&folder)).cpu_nanos),
            memory_bytes: working_set(&cgroup.folder("memory"), cgroup.unified)
                .unwrap_or_else(|| sum(&members(&folder)).memory_bytes),
        }),
        None => monitor_of(layout).map(below),
    };
    usage.ok_or_else(|| Error::System(format!("container {} is not running, so it uses nothing", layout.id)))
}

/// Without the `pids` controller, each process counts as one.
pub fn threads(layout: &Layout) -> u64 {
    let cgroup = layout.cgroup();
    number(&cgroup.folder("pids").join("pids.current")).unwrap_or_else(|| {
        let found = cgroup.folders().into_iter().find(|(folder, _)| folder.exists());
        let processes = found.map(|(folder, _)| members(&folder)).or_else(|| monitor_of(layout).map(descendants));
        processes.map_or(0, |processes| processes.len() as u64)
    })
}

fn number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn cpu_nanos(folder: &Path, unified: bool) -> Option<u64> {
    match unified {
        true => counter(&folder.join("cpu.stat"), "usage_usec").map(|micros| micros.saturating_mul(1000)),
        false => number(&folder.join("cpuacct.usage")),
    }
}

fn working_set(folder: &Path, unified: bool) -> Option<u64> {
    let (charged, inactive) =
        if unified { ("memory.current", "inactive_file") } else { ("memory.usage_in_bytes", "total_inactive_file") };
    Some(number(&folder.join(charged))?.saturating_sub(counter(&folder.join("memory.stat"), inactive)?))
}

/// The parent of the main process, which `host` notes as `1 BOOT_ID PID START_TICKS`.
fn monitor_of(layout: &Layout) -> Option<i32> {
    let noted = fs::read_to_string(layout.bundle().join("session")).ok()?;
    let mut fields = noted.split(' ').skip(2);
    let (main, started) = (processes::stat(fields.next()?.parse().ok()?)?, fields.next()?.parse::<u64>().ok()?);
    // If the monitor was killed, the parent is a stranger with children of its own.
    let name = fs::read_to_string(format!("/proc/{}/comm", main.parent)).ok()?;
    (main.started == started && name == "coracle-monitor\n").then_some(main.parent)
}

/// A monitor is the heir of its container's orphans, so all of them are its descendants, and it is credited with the
/// time of those that have ended.
fn below(monitor: i32) -> Usage {
    let mut usage = sum(&descendants(monitor));
    usage.cpu_nanos = usage.cpu_nanos.saturating_add(times(monitor).map_or(0, |times| times.collected));
    usage
}

fn descendants(monitor: i32) -> Vec<i32> {
    let mut others: Vec<_> = processes::all().collect();
    let (mut family, mut next) = (vec![monitor], 0);
    while let Some(&parent) = family.get(next) {
        family.extend(others.extract_if(.., |process| process.parent == parent).map(|child| child.pid));
        next += 1;
    }
    family.split_off(1)
}

fn sum(pids: &[i32]) -> Usage {
    let mut usage = Usage::default();
    for &pid in pids {
        let nanos = times(pid).map_or(0, |times| times.own.saturating_add(times.collected));
        // The proportional size counts shared pages once, but only a process's owner may read it.
        let kibibytes = counter(format!("/proc/{pid}/smaps_rollup").as_ref(), "Pss:")
            .or_else(|| counter(format!("/proc/{pid}/status").as_ref(), "VmRSS:"));
        usage.cpu_nanos = usage.cpu_nanos.saturating_add(nanos);
        usage.memory_bytes = usage.memory_bytes.saturating_add(kibibytes.unwrap_or(0).saturating_mul(1024));
    }
    usage
}

/// In nanoseconds.
struct Times {
    own: u64,
    /// Of the children that it has waited for.
    collected: u64,
}

fn times(pid: i32) -> Option<Times> {
    /// The kernel reports in hundredths of a second, whatever its own tick is.
    const TICK_NANOS: u64 = 10_000_000;
    let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let fields = str::from_utf8(text.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut ticks = fields.split_whitespace().skip(11).map(|field| field.parse::<u64>().ok());
    let mut user_and_system = || Some(ticks.next()??.saturating_add(ticks.next()??).saturating_mul(TICK_NANOS));
    Some(Times { own: user_and_system()?, collected: user_and_system()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gives_its_time_and_its_charge_less_the_inactive_cache() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        assert_eq!((cpu_nanos(folder, true), working_set(folder, true)), (None, None));
        for (file, text) in [
            ("cpu.stat", "usage_usec 7\nuser_usec 5\n"),
            ("cpuacct.usage", "1234\n"),
            ("memory.current", "900\n"),
            ("memory.usage_in_bytes", "800\n"),
            ("memory.stat", "active_file 1\ninactive_file 100\ntotal_inactive_file 300\n"),
        ] {
            fs::write(folder.join(file), text).unwrap();
        }
        assert_eq!((cpu_nanos(folder, true), working_set(folder, true)), (Some(7000), Some(800)));
        assert_eq!((cpu_nanos(folder, false), working_set(folder, false)), (Some(1234), Some(500)));
        fs::write(folder.join("memory.current"), "99\n").unwrap();
        assert_eq!(working_set(folder, true), Some(0), "the two files are not read at one instant");
    }
}
