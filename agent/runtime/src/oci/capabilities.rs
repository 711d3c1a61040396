//! Which capabilities a container has.

use nix::errno::Errno;

use crate::{Error, Security};

/// In the order of the kernel's numbers.
const NAMES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE \
    SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL \
    SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

/// The same as containerd's.
const DEFAULT: &str = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE NET_RAW SYS_CHROOT \
    MKNOD AUDIT_WRITE SETFCAP";

/// Whether this process could pass the capability on.
pub fn is_available(number: usize) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::prctl(libc::PR_CAPBSET_READ, number, 0_usize, 0_usize, 0_usize) == 1 }
}

/// A name wins over `ALL`, and otherwise dropping wins over adding. The result has the `CAP_` prefix.
pub fn choose(security: &Security, is_available: fn(usize) -> bool) -> Result<Vec<String>, Error> {
    if security.privileged {
        let available = NAMES.split(' ').enumerate().filter(|(number, _)| is_available(*number));
        return Ok(available.map(|(_, name)| format!("CAP_{name}")).collect());
    }
    let plain = |names: &[String]| -> Vec<String> {
        names.iter().map(|name| name.to_ascii_uppercase().trim_start_matches("CAP_").to_owned()).collect()
    };
    let (added, dropped) = (plain(&security.add_capabilities), plain(&security.drop_capabilities));
    let has = |names: &[String], name: &str| names.iter().any(|listed| listed == name);
    if let Some(name) = added.iter().find(|name| *name != "ALL" && !NAMES.split(' ').any(|known| known == *name)) {
        return Err(Error::Config(format!("{name:?} is not a capability; see capabilities(7) for the names")));
    }

    let mut chosen = Vec::new();
    for (number, name) in NAMES.split(' ').enumerate().filter(|(_, name)| !has(&dropped, name)) {
        let implied =
            !has(&dropped, "ALL") && (has(&added, "ALL") || DEFAULT.split(' ').any(|default| default == name));
        match (has(&added, name), is_available(number)) {
            (true, false) => {
                return Err(Error::Config(format!("coracle itself lacks CAP_{name}; grant it that, or do not add it")));
            }
            (named, true) if named || implied => chosen.push(format!("CAP_{name}")),
            _ => {}
        }
    }
    Ok(chosen)
}

/// Cuts this process's sets down to these, which have the `CAP_` prefix. It takes `CAP_SETPCAP`.
pub fn confine(bounding: &[String], held: &[String]) -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let bits = |names: &[String]| {
        let number = |name: &String| NAMES.split(' ').position(|known| name.strip_prefix("CAP_") == Some(known));
        names.iter().filter_map(number).fold(0_u64, |all, number| all | 1 << number)
    };
    let (bounding, held) = (bits(bounding), bits(held));
    for number in (0..64).filter(|number| bounding >> number & 1 == 0 && is_available(*number)) {
        // SAFETY: the call takes no pointers.
        Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, number, 0_usize, 0_usize, 0_usize) })?;
    }
    // Effective, permitted and inheritable, for the lower and then the upper 32 capabilities.
    let (mut header, sets) = ([VERSION_3, 0], [held as u32, (held >> 32) as u32].map(|word| [word, word, 0]));
    // SAFETY: both arrays have the layout of the kernel's structures of version 3.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) }).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose_from(add: &str, drop: &str) -> Result<Vec<String>, Error> {
        let names = |names: &str| names.split_whitespace().map(String::from).collect();
        let security = Security { add_capabilities: names(add), drop_capabilities: names(drop), ..Security::default() };
        choose(&security, |number| number != 24)
    }

    #[test]
    fn names_win_over_all_and_dropping_over_adding() {
        for (add, drop, count) in [
            ("", "", 14),
            ("net_admin", "", 15),
            ("NET_ADMIN", "CAP_NET_ADMIN KILL NONSENSE", 13),
            ("ALL", "KILL", 39),
            ("ALL", "ALL", 0),
            ("BPF", "all", 1),
        ] {
            assert_eq!(choose_from(add, drop).unwrap().len(), count, "add {add}, drop {drop}");
        }
    }

    #[test]
    fn a_privileged_container_has_all_that_coracle_has_whatever_it_drops() {
        let security = Security { privileged: true, drop_capabilities: vec!["ALL".into()], ..Security::default() };
        assert_eq!(choose(&security, |number| number != 24).unwrap().len(), 40);
    }

    #[test]
    fn a_capability_that_cannot_be_given_is_refused_by_name() {
        for name in ["NONSENSE", "SYS_RESOURCE"] {
            assert!(matches!(choose_from(name, ""), Err(Error::Config(message)) if message.contains(name)));
        }
    }
}
