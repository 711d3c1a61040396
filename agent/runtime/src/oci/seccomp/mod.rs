//! Filters of system calls, as classic BPF.
//!
//! The default filter holds 32-bit programs to the same rules as 64-bit ones, by their own numbers. A refused call
//! fails with EPERM. One that `calls.txt` does not know, which includes all of x32, fails with ENOSYS, so that a newer
//! C library falls back on an older call.

mod local;
#[cfg(test)]
mod tests;

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO,
    SECCOMP_RET_KILL_PROCESS,
};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::Error;

const CALLS: &str = include_str!("calls.txt");

/// A way of calling the kernel.
#[derive(Clone, Copy)]
struct Abi {
    /// Its `AUDIT_ARCH_` value.
    audit: u32,
    /// Among the numbers in `calls.txt`.
    column: usize,
    /// In a profile.
    name: &'static str,
    /// Whether arguments have 64 bits.
    is_wide: bool,
}

const X86: [Abi; 2] = [
    Abi { audit: 0xc000_003e, column: 0, name: "SCMP_ARCH_X86_64", is_wide: true },
    Abi { audit: 0x4000_0003, column: 1, name: "SCMP_ARCH_X86", is_wide: false },
];
const ARM: [Abi; 2] = [
    Abi { audit: 0xc000_00b7, column: 2, name: "SCMP_ARCH_AARCH64", is_wide: true },
    Abi { audit: 0x4000_0028, column: 3, name: "SCMP_ARCH_ARM", is_wide: false },
];
/// Those of this machine, its own first.
const ABIS: Option<[Abi; 2]> = if cfg!(target_arch = "x86_64") {
    Some(X86)
} else if cfg!(target_arch = "aarch64") {
    Some(ARM)
} else {
    None
};

// Offsets in `seccomp_data`. The kernel ignores the upper half of each argument that the default filter examines.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

const REFUSE: u32 = SECCOMP_RET_ERRNO | libc::EPERM as u32;
const MISSING: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

const NEW_NAMESPACES: u32 = (libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET) as u32;
/// Linux and 32-bit Linux, each also with `UNAME26`, and the question which one is set.
const PERSONALITIES: [u32; 5] = [0, 8, 0x2_0000, 0x2_0008, u32::MAX];
const FAMILIES: [u32; 2] = [libc::AF_ALG as u32, libc::AF_VSOCK as u32];
const SOCKETCALL_SOCKET: u32 = 1;

#[derive(Clone, Copy)]
enum Rule {
    Answer(u32),
    /// Gives the first answer if the first argument passes the jump's test with any of the values, or else the second.
    Examine(u32, &'static [u32], u32, u32),
}

impl Rule {
    fn named(section: &str, capabilities: &[String]) -> Self {
        let has = |name: &str| capabilities.iter().any(|held| held.strip_prefix("CAP_") == Some(name));
        match section {
            "clone" | "clone3" if has("SYS_ADMIN") => Self::Answer(SECCOMP_RET_ALLOW),
            "clone" => Self::Examine(BPF_JSET, &[NEW_NAMESPACES], REFUSE, SECCOMP_RET_ALLOW),
            "clone3" => Self::Answer(MISSING),
            "personality" => Self::Examine(BPF_JEQ, &PERSONALITIES, SECCOMP_RET_ALLOW, REFUSE),
            "socket" => Self::Examine(BPF_JEQ, &FAMILIES, REFUSE, SECCOMP_RET_ALLOW),
            "socketcall" => Self::Examine(BPF_JEQ, &[SOCKETCALL_SOCKET], MISSING, SECCOMP_RET_ALLOW),
            _ if section == "always" || section.split(' ').any(has) => Self::Answer(SECCOMP_RET_ALLOW),
            _ => Self::Answer(REFUSE),
        }
    }

    /// Every path through it returns.
    fn code(self) -> Code {
        match self {
            Self::Answer(action) => vec![answer(action)],
            Self::Examine(test, values, matched, otherwise) => {
                let mut code = vec![load(FIRST_ARGUMENT)];
                code.extend(values.iter().flat_map(|value| [jump(test, *value, 0, 1), answer(matched)]));
                code.push(answer(otherwise));
                code
            }
        }
    }
}

/// The kernel's `sock_filter`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[repr(C)]
struct Instruction {
    code: u16,
    jt: u8,
    jf: u8,
    k: u32,
}

type Code = Vec<Instruction>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Filter {
    code: Code,
    flags: libc::c_ulong,
}

pub fn unknown_architecture() -> Error {
    Error::Config("seccomp needs x86-64 or aarch64; remove the seccompProfile".to_owned())
}

impl Filter {
    /// From a profile on the machine.
    pub fn local(name: &str) -> Result<Self, Error> {
        local::read(name, ABIS.ok_or_else(unknown_architecture)?)
    }

    /// For a container with these capabilities, which have the `CAP_` prefix. None on an unknown architecture.
    pub fn default_for(capabilities: &[String]) -> Option<Self> {
        ABIS.map(|abis| Self::of(&abis.map(|abi| (abi, default_rules(abi, capabilities)))))
    }

    /// Allows these calls of the machine's own architecture, and nothing else.
    pub fn only(calls: &[libc::c_long]) -> Option<Self> {
        let rules = calls.iter().map(|call| (*call as u32, vec![answer(SECCOMP_RET_ALLOW)])).collect();
        ABIS.map(|[own, _]| Self::of(&[(own, rules)]))
    }

    fn of(abis: &[(Abi, Vec<(u32, Code)>)]) -> Self {
        let mut code = vec![load(ARCHITECTURE)];
        for (abi, rules) in abis {
            let body = by_number(rules.clone());
            code.extend([jump(BPF_JEQ, abi.audit, 1, 0), jump(BPF_JA, body.len() as u32, 0, 0)]);
            code.extend(body);
        }
        code.push(answer(SECCOMP_RET_KILL_PROCESS));
        // Without the flag, kernels before 5.16 slow the process down with a defence against speculation.
        Self { code, flags: libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW }
    }

    /// Binds this thread and all that it starts. It takes `CAP_SYS_ADMIN`, unless new privileges are forbidden.
    pub fn install(&self) -> nix::Result<()> {
        let program = libc::sock_fprog { len: self.code.len() as u16, filter: self.code.as_ptr().cast_mut().cast() };
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, self.flags);
        // SAFETY: the kernel only reads the program, which outlives the call.
        Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) }).map(drop)
    }
}

/// The section, name and number of each call that the ABI has.
fn calls(abi: Abi) -> impl Iterator<Item = (&'static str, &'static str, u32)> {
    let mut section = "";
    CALLS.lines().filter(|line| !line.starts_with('#')).filter_map(move |line| {
        section = line.strip_prefix('[').map_or(section, |name| name.trim_end_matches(']'));
        let mut words = line.split(' ');
        Some((section, words.next()?, words.nth(abi.column)?.parse().ok()?))
    })
}

fn default_rules(abi: Abi, capabilities: &[String]) -> Vec<(u32, Code)> {
    calls(abi).map(|(section, _, number)| (number, Rule::named(section, capabilities).code())).collect()
}

/// One comparison for each run of numbers with the same rule. A search tree would gain nothing, as the kernel
/// remembers which calls are always allowed and skips the filter for them.
fn by_number(mut rules: Vec<(u32, Code)>) -> Code {
    rules.sort_by_key(|(number, _)| *number);
    // Each with the number after its last.
    let mut runs: Vec<(u32, Code)> = Vec::new();
    for (number, rule) in rules {
        if runs.last().map_or(0, |(end, _)| *end) < number {
            runs.push((number, vec![answer(MISSING)]));
        }
        runs.pop_if(|(_, last)| *last == rule);
        runs.push((number + 1, rule));
    }
    let mut code = vec![load(NUMBER)];
    for (end, body) in runs {
        match u8::try_from(body.len()) {
            Ok(length) => code.push(jump(BPF_JGE, end, length, 0)),
            Err(_) => code.extend([jump(BPF_JGE, end, 0, 1), jump(BPF_JA, body.len() as u32, 0, 0)]),
        }
        code.extend(body);
    }
    code.push(answer(MISSING));
    code
}

fn load(offset: u32) -> Instruction {
    Instruction { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> Instruction {
    Instruction { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

fn answer(action: u32) -> Instruction {
    Instruction { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}
