//! What Linux says about the machine.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr},
    path::Path,
};

use coracle_net::is_own_link;
use coracle_runtime::{Usage, kernel};
use nix::{
    ifaddrs::getifaddrs,
    net::if_::InterfaceFlags,
    sys::{statvfs::statvfs, utsname::uname},
};

use super::{Facts, HostFile};

/// `/proc` counts in hundredths of a second, whatever the kernel's own rate.
const NANOS_PER_TICK: u64 = 10_000_000;

pub(super) fn read(data: &Path) -> io::Result<Facts> {
    let missing = |path: &str| io::Error::other(format!("cannot read {path}; mount /proc"));
    let memory_bytes = Some(super::levels::memory(&text).capacity).filter(|bytes| *bytes > 0);
    let boot_id = text("/proc/sys/kernel/random/boot_id").trim().to_owned();
    if boot_id.is_empty() {
        return Err(missing("/proc/sys/kernel/random/boot_id"));
    }
    // The 22nd field is when the process started. The second is its name, which may hold spaces.
    let init = text("/proc/1/stat");
    let init_started = init.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(19)).unwrap_or_default();
    let release = text("/etc/os-release");
    let os_image = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux");
    let disk = statvfs(data)?;
    Ok(Facts {
        cpus: std::thread::available_parallelism().map_or(1, |count| count.get() as u64),
        memory_bytes: memory_bytes.ok_or_else(|| missing("/proc/meminfo"))?,
        disk_bytes: (u128::from(disk.blocks()) * u128::from(disk.fragment_size())).try_into().unwrap_or(u64::MAX),
        architecture: match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "x86" => "386",
            other => other,
        }
        .to_owned(),
        kernel: uname()?.release().to_string_lossy().into_owned(),
        os_image: os_image.trim_matches(['"', '\'']).to_owned(),
        has_apparmor: kernel::has_apparmor(),
        machine_id: text("/etc/machine-id").trim().to_owned(),
        session: format!("{boot_id}/{init_started}"),
        boot_id,
    })
}

pub(super) fn usage() -> io::Result<Usage> {
    let usage = usage_from(&text("/proc/stat"), &text("/proc/meminfo"));
    usage.ok_or_else(|| io::Error::other("cannot read /proc/stat and /proc/meminfo; mount /proc"))
}

pub(super) fn usage_from(stat: &str, memory: &str) -> Option<Usage> {
    let ticks = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace().map(|count| count.parse().ok());
    let [user, nice, system, _idle, _waiting, irq, soft_irq, ..] = ticks.collect::<Option<Vec<u64>>>()?[..] else {
        return None;
    };
    let busy = [user, nice, system, irq, soft_irq].into_iter().fold(0, u64::saturating_add);
    let [total, free, cached] = ["MemTotal:", "MemFree:", "Inactive(file):"].map(|name| memory_figure(memory, name));
    Some(Usage {
        cpu_nanos: busy.saturating_mul(NANOS_PER_TICK),
        memory_bytes: total?.saturating_sub(free?).saturating_sub(cached?),
    })
}

pub(super) fn memory_figure(memory: &str, name: &str) -> Option<u64> {
    let kibibytes = memory.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    kibibytes.map(|count: u64| count.saturating_mul(1024))
}

pub(super) fn address() -> IpAddr {
    let links = getifaddrs().into_iter().flatten().filter(|link| link.flags.contains(InterfaceFlags::IFF_UP));
    let addresses = links.filter_map(|link| Some((link.address?.as_sockaddr_in()?.ip(), link.interface_name)));
    choose_address(addresses.collect(), &text("/proc/net/route")).into()
}

/// Prefers the link of the best default route in `routes`, which is the text of `/proc/net/route`.
pub(super) fn choose_address(addresses: Vec<(Ipv4Addr, String)>, routes: &str) -> Ipv4Addr {
    let default_route = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        [link, "00000000", _, _, _, _, metric, "00000000", ..] => Some((metric.parse::<u32>().ok()?, link)),
        _ => None,
    };
    let way_out = routes.lines().filter_map(default_route).min().map(|(_, link)| link);
    let usable = addresses.into_iter().filter(|(address, link)| !address.is_loopback() && !is_own_link(link));
    let best = usable.min_by_key(|(address, link)| (address.is_link_local(), Some(link.as_str()) != way_out));
    best.map_or(Ipv4Addr::LOCALHOST, |(address, _)| address)
}

pub(super) fn host_file(file: HostFile) -> String {
    let own = text(if file == HostFile::Hosts { "/etc/hosts" } else { "/etc/resolv.conf" });
    let is_stub = own.lines().any(|line| line.split_whitespace().eq(["nameserver", "127.0.0.53"]));
    if file == HostFile::UpstreamResolver && is_stub {
        return fs::read_to_string("/run/systemd/resolve/resolv.conf").unwrap_or(own);
    }
    own
}

pub(super) fn text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
