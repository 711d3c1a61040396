use std::{collections::BTreeSet, thread};

use libc::c_long;
use nix::sys::prctl;
use serde_json::{Value, json};

use super::*;

fn capabilities(names: &str) -> Vec<String> {
    names.split_whitespace().map(|name| format!("CAP_{name}")).collect()
}

/// Runs `work` on a thread that the kernel holds to the default filter.
fn filtered<T: Send + 'static>(held: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
    let filter = Filter::default_for(&capabilities(held)).unwrap();
    let thread = thread::spawn(move || {
        prctl::set_no_new_privs().and_then(|()| filter.install()).unwrap();
        work()
    });
    thread.join().unwrap()
}

fn failure_of(call: c_long, argument: c_long) -> Option<Errno> {
    // SAFETY: every pointer is null, and the callers' calls change nothing with these arguments.
    Errno::result(unsafe { libc::syscall(call, argument, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) }).err()
}

#[test]
fn the_kernel_refuses_calls_by_number_argument_and_capability() {
    use Errno::{EINVAL, ENOSYS, EPERM};
    // Without CLONE_SIGHAND, the kernel finds any clone with this flag invalid.
    let invalid = c_long::from(libc::CLONE_THREAD);
    let new_user = invalid | c_long::from(libc::CLONE_NEWUSER);
    for (case, held, call, argument, failure) in [
        ("ordinary", "", libc::SYS_getpid, 0, None),
        ("unshare", "SYS_CHROOT", libc::SYS_unshare, 0, Some(EPERM)),
        ("unshare as admin", "SYS_ADMIN", libc::SYS_unshare, 0, None),
        ("clone", "", libc::SYS_clone, invalid, Some(EINVAL)),
        ("clone a namespace", "", libc::SYS_clone, new_user, Some(EPERM)),
        ("clone a namespace as admin", "SYS_ADMIN", libc::SYS_clone, new_user, Some(EINVAL)),
        ("clone3", "", libc::SYS_clone3, 0, Some(ENOSYS)),
        ("ask for the personality", "", libc::SYS_personality, 0xffff_ffff, None),
        ("no address randomisation", "", libc::SYS_personality, libc::ADDR_NO_RANDOMIZE.into(), Some(EPERM)),
        ("vsock", "SYS_ADMIN", libc::SYS_socket, libc::AF_VSOCK.into(), Some(EPERM)),
        ("vsock with upper bits", "", libc::SYS_socket, 1 << 32 | c_long::from(libc::AF_VSOCK), Some(EPERM)),
        ("no such family", "", libc::SYS_socket, 999, Some(Errno::EAFNOSUPPORT)),
        ("keys", "SYS_ADMIN", libc::SYS_keyctl, -1, Some(EPERM)),
        ("io_uring", "", libc::SYS_io_uring_setup, 0, Some(EPERM)),
    ] {
        assert_eq!(filtered(held, move || failure_of(call, argument)), failure, "{case}");
    }
}

#[test]
fn threads_and_programs_start_under_the_filter() {
    let run = || std::process::Command::new("sh").args(["-c", "exit 7"]).status().unwrap().code();
    assert_eq!(filtered("", move || thread::spawn(run).join().unwrap()), Some(7));
}

/// What the kernel would do, for architectures that this machine cannot run.
fn evaluate(filter: &Filter, audit: u32, number: u32, argument: u32) -> u32 {
    evaluate_all(filter, audit, number, [argument.into(), 0])
}

fn evaluate_all(filter: &Filter, audit: u32, number: u32, [first, second]: [u64; 2]) -> u32 {
    let data = [number, audit, 0, 0, first as u32, (first >> 32) as u32, second as u32, (second >> 32) as u32];
    let (mut at, mut value) = (0, 0);
    loop {
        let Instruction { code, jt, jf, k } = filter.code[at];
        let branch = |taken| usize::from(if taken { jt } else { jf });
        at += 1 + match u32::from(code) {
            BPF_RET => return k,
            code if code == BPF_JMP | BPF_JA => k as usize,
            code if code == BPF_JMP | BPF_JEQ => branch(value == k),
            code if code == BPF_JMP | BPF_JGE => branch(value >= k),
            code if code == BPF_JMP | BPF_JSET => branch(value & k != 0),
            code if code == BPF_JMP | libc::BPF_JGT => branch(value > k),
            code => {
                value = if code == libc::BPF_ALU | libc::BPF_AND { value & k } else { data[k as usize / 4] };
                0
            }
        };
    }
}

#[test]
fn each_architecture_is_held_to_the_same_rules_by_its_own_numbers() {
    let (x86, arm) = (X86.map(|abi| (abi, default_rules(abi, &[]))), ARM.map(|abi| (abi, default_rules(abi, &[]))));
    let (x86, arm) = (Filter::of(&x86), Filter::of(&arm));
    let all = [(&x86, X86[0]), (&x86, X86[1]), (&arm, ARM[0]), (&arm, ARM[1])];
    for (case, numbers, argument, action) in [
        ("read", [0, 3, 63, 3], 0, SECCOMP_RET_ALLOW),
        ("mount", [165, 21, 40, 21], 0, REFUSE),
        ("unshare", [272, 310, 97, 337], 0, REFUSE),
        ("clone", [56, 120, 220, 120], 17, SECCOMP_RET_ALLOW),
        ("clone a namespace", [56, 120, 220, 120], libc::CLONE_NEWNET as u32, REFUSE),
        ("socket", [41, 359, 198, 281], libc::AF_INET as u32, SECCOMP_RET_ALLOW),
        ("crypto socket", [41, 359, 198, 281], libc::AF_ALG as u32, REFUSE),
        ("in a gap", [400, 415, 400, 415], 0, MISSING),
        ("newer", [470; 4], 0, MISSING),
        ("x32", [0x4000_0000; 4], 0, MISSING),
        ("skipped by a tracer", [u32::MAX; 4], 0, MISSING),
    ] {
        for ((filter, abi), number) in all.into_iter().zip(numbers) {
            assert_eq!(evaluate(filter, abi.audit, number, argument), action, "{case} in column {}", abi.column);
        }
    }
    assert_eq!(evaluate(&x86, X86[1].audit, 102, SOCKETCALL_SOCKET), MISSING);
    assert_eq!(evaluate(&arm, ARM[1].audit, 0xf_0005, 0), SECCOMP_RET_ALLOW, "set_tls");
    assert_eq!(evaluate(&x86, ARM[0].audit, 0, 0), SECCOMP_RET_KILL_PROCESS);
}

#[test]
fn every_row_has_numbers_of_its_own_and_gets_its_rule() {
    let rows = CALLS.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '[']));
    for row in rows {
        assert_eq!(row.split(' ').filter(|cell| *cell == "-" || cell.parse::<u32>().is_ok()).count(), 4, "{row}");
    }
    for abi in X86.into_iter().chain(ARM) {
        let rules = default_rules(abi, &capabilities("SYS_CHROOT BPF"));
        assert_eq!(rules.iter().map(|(number, _)| number).collect::<BTreeSet<_>>().len(), rules.len());
        let filter = Filter::of(&[(abi, rules.clone())]);
        for (number, rule) in rules {
            if let [Instruction { k: action, .. }] = rule[..] {
                assert_eq!(evaluate(&filter, abi.audit, number, 0), action, "{number} in column {}", abi.column);
            }
        }
    }
}

fn profile(default: &str, syscalls: Value) -> Result<Filter, String> {
    let profile = json!({"defaultAction": default, "architectures": ["SCMP_ARCH_X86"], "syscalls": syscalls});
    local::compile(profile.to_string().as_bytes(), X86)
}

#[test]
fn every_operator_compares_all_the_bits_that_the_caller_has() {
    let values = [0, 1, 7, 8, 0xffff_ffff, 1 << 32, 1 << 32 | 7, 2 << 32 | 1, u64::MAX];
    for operator in ["EQ", "NE", "GT", "GE", "LT", "LE", "MASKED_EQ"] {
        let holds = |argument: u64, value: u64| match operator {
            "EQ" => argument == value,
            "NE" => argument != value,
            "GT" => argument > value,
            "GE" => argument >= value,
            "LT" => argument < value,
            "LE" => argument <= value,
            _ => argument & value == 1 & value,
        };
        for value in values {
            let first = json!({"index": 0, "op": format!("SCMP_CMP_{operator}"), "value": value, "valueTwo": 1});
            let args = json!([first, {"index": 1, "op": "SCMP_CMP_EQ", "value": 5}]);
            let entries = json!([{"names": ["read"], "action": "SCMP_ACT_ERRNO", "args": args}]);
            let filter = profile("SCMP_ACT_ALLOW", entries).unwrap();
            for (abi, number, bits) in [(X86[0], 0, u64::MAX), (X86[1], 3, u32::MAX.into())] {
                for (argument, second) in values.into_iter().flat_map(|argument| [(argument, 5), (argument, 6)]) {
                    let is_refused = evaluate_all(&filter, abi.audit, number, [argument, second]) == REFUSE;
                    let expected = holds(argument & bits, value & bits) && second == 5;
                    assert_eq!(is_refused, expected, "{}: {argument:#x} {operator} {value:#x}", abi.name);
                }
            }
        }
    }
}

#[test]
fn a_profile_is_read_as_runc_reads_it() {
    let equal = |value: u32| json!({"index": 0, "op": "SCMP_CMP_EQ", "value": value});
    let entries = json!([
        {"names": ["read", "no_such_call", "getpid"], "action": "SCMP_ACT_ALLOW"},
        {"names": ["write"], "action": "SCMP_ACT_ALLOW", "args": (1..100).map(equal).collect::<Vec<_>>()},
        {"Names": ["close"], "Action": "SCMP_ACT_ERRNO", "errnoRet": 28},
    ]);
    let filter = profile("SCMP_ACT_ERRNO", entries).unwrap();
    for (case, number, argument, action) in [
        ("listed", 0, 0, SECCOMP_RET_ALLOW),
        ("one of many alternatives", 1, 99, SECCOMP_RET_ALLOW),
        ("none of them", 1, 100, REFUSE),
        ("not listed", 2, 0, REFUSE),
        ("its own error", 3, 0, SECCOMP_RET_ERRNO | 28),
        ("newer than all that are listed", 40, 0, MISSING),
    ] {
        assert_eq!(evaluate(&filter, X86[0].audit, number, argument), action, "{case}");
    }
    let lenient = local::compile(br#"{"defaultAction": "SCMP_ACT_LOG"}"#, X86).unwrap();
    let answers = [(0, 40), (0, 1 << 30), (1, 3)].map(|(abi, number)| evaluate(&lenient, X86[abi].audit, number, 0));
    assert_eq!(answers, [libc::SECCOMP_RET_LOG, MISSING, SECCOMP_RET_KILL_PROCESS]);
}

#[test]
fn a_profile_that_cannot_be_honoured_is_refused_by_name() {
    let with = |args: Value| json!([{"names": ["read"], "action": "SCMP_ACT_TRAP", "args": args}]);
    for (default, entries, complaint) in [
        ("SCMP_ACT_NOTIFY", Value::Null, "the action \"SCMP_ACT_NOTIFY\""),
        ("SCMP_ACT_ALLOW", with(json!([{"index": 6, "op": "SCMP_CMP_EQ"}])), "no argument 6"),
        ("SCMP_ACT_ALLOW", with(json!([{"index": 0, "op": "=="}])), "not an operator"),
        ("SCMP_ACT_ALLOW", with(vec![json!({"index": 0, "op": "SCMP_CMP_EQ"}); 2000].into()), "more rules"),
        ("SCMP_ACT_ALLOW", json!([{"names": ["read"]}]), "missing field `action`"),
        ("SCMP_ACT_ALLOW", json!([{"name": "read", "action": "SCMP_ACT_TRAP"}]), "missing field `names`"),
    ] {
        assert!(profile(default, entries).err().unwrap().contains(complaint), "{complaint}");
    }
    assert!(Filter::local("../config.json").err().unwrap().to_string().contains("lies outside"));
}
