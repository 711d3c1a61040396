//! Profiles that the machine's owner provides, in the form of the OCI runtime specification, read as runc reads them.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Component, Path},
};

use libc::{
    BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, SECCOMP_RET_ALLOW, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO,
    SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_LOG, SECCOMP_RET_TRACE, SECCOMP_RET_TRAP,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Abi, Code, FIRST_ARGUMENT, Filter, Instruction, MISSING, answer, calls, jump, load};
use crate::Error;

/// Where Kubernetes has them, so that tools which install profiles work unchanged.
const FOLDER: &str = "/var/lib/kubelet/seccomp";
const MAX_FILE: u64 = 1 << 20;
const ARGUMENTS: u32 = 6;

#[derive(Deserialize)]
struct Profile {
    #[serde(rename = "defaultaction")]
    default_action: String,
    #[serde(rename = "defaulterrnoret")]
    default_errno_ret: Option<u32>,
    architectures: Option<Vec<String>>,
    flags: Option<Vec<String>>,
    syscalls: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    names: Vec<String>,
    action: String,
    #[serde(rename = "errnoret")]
    errno_ret: Option<u32>,
    args: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    index: u32,
    #[serde(default)]
    value: u64,
    #[serde(default, rename = "valuetwo")]
    value_two: u64,
    op: String,
}

pub fn read(name: &str, abis: [Abi; 2]) -> Result<Filter, Error> {
    let path = Path::new(FOLDER).join(name);
    let text = || {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(format!("it lies outside {FOLDER}"));
        }
        let (file, mut text) = (File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path), Vec::new());
        file.and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut text)).map_err(|error| error.to_string())?;
        if text.len() as u64 > MAX_FILE { Err("it is larger than 1 MiB".to_owned()) } else { Ok(text) }
    };
    let failed =
        |why| Error::System(format!("cannot load seccomp profile {path:?}: {why}; mend that file on the node"));
    text().and_then(|text| compile(&text, abis)).map_err(failed)
}

pub(super) fn compile(text: &[u8], [own, narrow]: [Abi; 2]) -> Result<Filter, String> {
    let parsed = serde_json::from_slice(text).and_then(|value| serde_json::from_value(lower_keys(value)));
    let profile: Profile = parsed.map_err(|error| error.to_string())?;
    let default = action(&profile.default_action, profile.default_errno_ret)?;
    let mut abis = vec![(own, rules(&profile, default, own)?)];
    if profile.architectures.iter().flatten().any(|name| name == narrow.name) {
        abis.push((narrow, rules(&profile, default, narrow)?));
    }
    let mut filter = Filter::of(&abis);
    if filter.code.len() > libc::BPF_MAXINSNS as usize {
        return Err("it has more rules than the kernel takes".into());
    }
    if let Some(flags) = &profile.flags {
        filter.flags = flags.iter().try_fold(0, |all, name| flag(name).map(|one| all | one))?;
    }
    Ok(filter)
}

/// Go matches keys in any case, and a rule that was overlooked for its spelling would let a call through.
fn lower_keys(value: Value) -> Value {
    match value {
        Value::Object(entries) => {
            entries.into_iter().map(|(key, value)| (key.to_lowercase(), lower_keys(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(lower_keys).collect(),
        other => other,
    }
}

/// A name that is not known is skipped, as it may be another architecture's.
fn rules(profile: &Profile, default: u32, abi: Abi) -> Result<Vec<(u32, Code)>, String> {
    let (mut rules, mut highest) = (Vec::new(), 0);
    for (_, name, number) in calls(abi) {
        let (mut code, mut whole) = (Code::new(), None);
        for entry in profile.syscalls.iter().flatten().filter(|entry| entry.names.iter().any(|it| it == name)) {
            highest = highest.max(number);
            let (action, conditions) = (action(&entry.action, entry.errno_ret)?, entry.args.as_deref().unwrap_or(&[]));
            let repeats = |one: &Condition| conditions.iter().filter(|other| other.index == one.index).count() > 1;
            match conditions {
                _ if action == default => {}
                [] => whole = whole.or(Some(action)),
                // Two conditions on one argument are alternatives.
                _ if conditions.iter().any(repeats) => {
                    conditions.chunks(1).try_for_each(|one| all_of(one, action, abi).map(|more| code.extend(more)))?;
                }
                _ => code.extend(all_of(conditions, action, abi)?),
            }
        }
        code.push(answer(default));
        rules.push((number, whole.map_or(code, |action| vec![answer(action)])));
    }
    // Calls newer than a list of allowed ones seem missing, so that a C library falls back on older ones.
    if ![SECCOMP_RET_ALLOW, SECCOMP_RET_LOG, SECCOMP_RET_TRACE].contains(&(default & !SECCOMP_RET_DATA)) {
        rules.iter_mut().filter(|(number, _)| *number > highest).for_each(|(_, code)| *code = vec![answer(MISSING)]);
    }
    Ok(rules)
}

/// Answers if every condition holds, and otherwise goes on to what follows.
fn all_of(conditions: &[Condition], action: u32, abi: Abi) -> Result<Code, String> {
    conditions
        .iter()
        .rev()
        .try_fold(vec![answer(action)], |rest, one| Ok([test(one, rest.len() as u8, abi)?, rest].concat()))
}

/// Skips the next `rest` instructions unless the condition holds. An argument is two words, the lower first.
fn test(Condition { index, value, value_two, op }: &Condition, rest: u8, abi: Abi) -> Result<Code, String> {
    if *index >= ARGUMENTS {
        return Err(format!("a call has no argument {index}"));
    }
    let (comparison, is_negated, mask, value) = match op.strip_prefix("SCMP_CMP_") {
        Some("EQ") => (BPF_JEQ, false, u64::MAX, *value),
        Some("NE") => (BPF_JEQ, true, u64::MAX, *value),
        Some("GT") => (BPF_JGT, false, u64::MAX, *value),
        Some("LE") => (BPF_JGT, true, u64::MAX, *value),
        Some("GE") => (BPF_JGE, false, u64::MAX, *value),
        Some("LT") => (BPF_JGE, true, u64::MAX, *value),
        Some("MASKED_EQ") => (BPF_JEQ, false, *value, value & value_two),
        _ => return Err(format!("{op:?} is not an operator")),
    };
    let (yes, no) = if is_negated { (rest, 0) } else { (0, rest) };
    let word = |offset, mask: u32| {
        let masking = Instruction { code: (BPF_ALU | BPF_AND) as u16, jt: 0, jf: 0, k: mask };
        [load(FIRST_ARGUMENT + 8 * index + offset)].into_iter().chain((mask != u32::MAX).then_some(masking))
    };
    let lower: Code = word(0, mask as u32).chain([jump(comparison, value as u32, yes, no)]).collect();
    if !abi.is_wide {
        return Ok(lower);
    }
    let (upper, behind) = ((value >> 32) as u32, lower.len() as u8);
    let greater = (comparison != BPF_JEQ).then(|| jump(BPF_JGT, upper, 1 + behind + yes, 0));
    Ok(word(4, (mask >> 32) as u32).chain(greater).chain([jump(BPF_JEQ, upper, 0, behind + no)]).chain(lower).collect())
}

fn action(name: &str, errno: Option<u32>) -> Result<u32, String> {
    let errno = errno.unwrap_or(libc::EPERM as u32) & SECCOMP_RET_DATA;
    Ok(match name.strip_prefix("SCMP_ACT_") {
        Some("ALLOW") => SECCOMP_RET_ALLOW,
        Some("LOG") => SECCOMP_RET_LOG,
        Some("ERRNO") => SECCOMP_RET_ERRNO | errno,
        Some("TRACE") => SECCOMP_RET_TRACE | errno,
        Some("TRAP") => SECCOMP_RET_TRAP,
        Some("KILL" | "KILL_THREAD") => SECCOMP_RET_KILL_THREAD,
        Some("KILL_PROCESS") => SECCOMP_RET_KILL_PROCESS,
        _ => return Err(format!("coracle does not support the action {name:?}")),
    })
}

fn flag(name: &str) -> Result<libc::c_ulong, String> {
    match name.strip_prefix("SECCOMP_FILTER_FLAG_") {
        Some("LOG") => Ok(libc::SECCOMP_FILTER_FLAG_LOG),
        Some("SPEC_ALLOW") => Ok(libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW),
        // There is only one thread yet.
        Some("TSYNC") => Ok(0),
        _ => Err(format!("coracle does not support the flag {name:?}")),
    }
}
