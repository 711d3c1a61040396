//! How much memory, disk and how many process ids are left. All of it comes from the kernel's memory, not from a disk.
//!
//! Where the machine is itself a container, the limits of the cgroup at the root of its view count too.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use nix::sys::statvfs::statvfs;

use super::{
    Level, Levels,
    facts::{memory_figure, text},
};

type Read<'a> = &'a dyn Fn(&str) -> String;

/// `reserved` remembers the blocks that only root may fill, since the kernel stops telling once root has begun to.
#[allow(clippy::useless_conversion, reason = "the counts are narrower on 32-bit machines")]
pub(super) fn read(data: &Path, reserved: &AtomicU64) -> Levels {
    let mut levels = Levels { memory: memory(&text), processes: processes(&text), ..Levels::default() };
    if let Ok(disk) = statvfs(data) {
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size().into());
        let (free, available) = (bytes(disk.blocks_free().into()), bytes(disk.blocks_available().into()));
        if available > 0 {
            reserved.store(free.saturating_sub(available), Ordering::Relaxed);
        }
        levels.disk = Level::new(bytes(disk.blocks().into()), available);
        levels.disk.overdrawn = reserved.load(Ordering::Relaxed).saturating_sub(free);
        levels.inodes = Level::new(disk.files().into(), disk.files_available().into());
    }
    levels
}

/// Kubernetes' measure: the capacity less the working set, which is all that is charged but the inactive file cache.
/// That leaves out the kernel's own memory, a large part of a small machine, so the kernel's estimate caps it.
pub(super) fn memory(read: Read) -> Level {
    let info = read("/proc/meminfo");
    let figure = |name| memory_figure(&info, name);
    let total = figure("MemTotal:").unwrap_or(0);
    let charged = ["AnonPages:", "Cached:", "Buffers:"].into_iter().filter_map(figure).fold(0, u64::saturating_add);
    let working_set = charged.saturating_sub(figure("Inactive(file):").unwrap_or(0));
    let available = total.saturating_sub(working_set).min(figure("MemAvailable:").unwrap_or(total));
    let within = |[limit, charged, stat, inactive]: [&str; 4]| {
        let limit = cgroup_number(read, limit).filter(|limit| *limit < total)?;
        let stat = read(&format!("/sys/fs/cgroup/{stat}"));
        let inactive = stat.lines().find_map(|line| line.strip_prefix(inactive)?.trim().parse().ok())?;
        let working_set = cgroup_number(read, charged)?.saturating_sub(inactive);
        Some(Level::new(limit, limit.saturating_sub(working_set).min(available)))
    };
    let versions = [
        ["memory.max", "memory.current", "memory.stat", "inactive_file "],
        ["memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file "],
    ];
    versions.into_iter().find_map(within).unwrap_or(Level::new(total, available))
}

fn processes(read: Read) -> Level {
    let left = |most: Option<u64>, used: Option<u64>| Some(Level::new(most?, most?.saturating_sub(used?)));
    let limits = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"];
    let most = limits.into_iter().filter_map(|path| read(path).trim().parse().ok()).min();
    let threads = read("/proc/loadavg").split(['/', ' ']).nth(4).and_then(|count| count.parse().ok());
    let within =
        |[most, used]: [&str; 2]| cgroup_number(read, most).and_then(|n| left(Some(n), cgroup_number(read, used)));
    let cgroup = [["pids.max", "pids.current"], ["pids/pids.max", "pids/pids.current"]].into_iter().find_map(within);
    left(most, threads).into_iter().chain(cgroup).min_by_key(|level| level.available).unwrap_or_default()
}

fn cgroup_number(read: Read, file: &str) -> Option<u64> {
    read(&format!("/sys/fs/cgroup/{file}")).trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files<'a>(files: &'a [(&str, &str)]) -> impl Fn(&str) -> String + 'a {
        |path| {
            files.iter().find(|(name, _)| path.ends_with(name)).map(|(_, text)| (*text).to_owned()).unwrap_or_default()
        }
    }

    #[test]
    fn available_memory_is_the_capacity_less_the_working_set_of_the_machine_or_its_cgroup() {
        let info = "MemTotal: 1000 kB\nBuffers: 50 kB\nCached: 450 kB\nInactive(file): 200 kB\nAnonPages: 300 kB\n";
        let tight = format!("{info}MemAvailable: 100 kB\n");
        let (machine, stat) = (("meminfo", info), ("memory.stat", "inactive_file 100\ntotal_inactive_file 300\n"));
        let (second, first) = (("memory.current", "700\n"), ("usage_in_bytes", "700\n"));
        for (case, given, capacity, available) in [
            ("no cgroup", vec![machine], 1_024_000, 409_600),
            ("the kernel knows better", vec![("meminfo", &tight)], 1_024_000, 102_400),
            ("version 2", vec![machine, stat, second, ("memory.max", "1000\n")], 1000, 400),
            ("version 1", vec![machine, stat, first, ("limit_in_bytes", "1000\n")], 1000, 600),
            ("2, unlimited", vec![machine, stat, second, ("memory.max", "max\n")], 1_024_000, 409_600),
            ("1, unlimited", vec![machine, stat, first, ("limit_in_bytes", "9223372036854771712")], 1_024_000, 409_600),
            ("nothing is readable", vec![], 0, 0),
        ] {
            assert_eq!(memory(&files(&given)), Level::new(capacity, available), "{case}");
        }
    }

    #[test]
    fn the_nearest_limit_on_processes_counts() {
        let machine = [("pid_max", "32768\n"), ("threads-max", "2000\n"), ("loadavg", "0.1 0.2 0.3 2/150 999\n")];
        assert_eq!(processes(&files(&machine)), Level::new(2000, 1850));
        let limited = [&machine[..], &[("pids/pids.max", "100\n"), ("pids/pids.current", "97\n")]].concat();
        assert_eq!(processes(&files(&limited)), Level::new(100, 3));
    }
}
