//! The first process of a PID namespace that a sandbox's containers share. The namespace lasts as long as it does.
//!
//! Containers can look into it, and with `CAP_SYS_PTRACE` take it over, so nothing of coracle or the machine may be
//! left in it. It is therefore a program of a few instructions, alone on a read-only root, with no descriptors,
//! environment or privileges, and a filter that lets it do little but sleep. It ignores SIGCHLD, which has the kernel
//! collect the orphans that it inherits.
//!
//! It names itself in the sandbox's file `pause`, as `1 BOOT_ID PID START_TICKS`, where 1 is the version.

use std::{
    convert::Infallible,
    env,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, setns, unshare},
    sys::prctl,
    unistd::{self, Gid, Uid},
};

use super::PINS;
use crate::{Error, cgroup, child, context::Context, oci::seccomp::Filter, processes};

const ARGUMENT: &str = "internal-pause";
const FILE: &str = "pause";
/// The user and group of Kubernetes' pause container.
const ID: u32 = 65535;
/// It frees nothing by dying, and takes the sandbox's containers with it.
const OOM_SCORE: i32 = -998;

/// The ELF machine, and a loop around `ppoll` with nothing to wait for.
const PROGRAM: (u16, &[u8]) = if cfg!(target_arch = "aarch64") {
    (
        183,
        &[
            0x00, 0x00, 0x80, 0xd2, // mov x0, #0
            0x01, 0x00, 0x80, 0xd2, // mov x1, #0
            0x02, 0x00, 0x80, 0xd2, // mov x2, #0
            0x03, 0x00, 0x80, 0xd2, // mov x3, #0
            0x28, 0x09, 0x80, 0xd2, // mov x8, #73
            0x01, 0x00, 0x00, 0xd4, // svc #0
            0xfa, 0xff, 0xff, 0x17, // b .-24
        ],
    )
} else {
    (
        62,
        &[
            0x31, 0xff, // xor edi, edi
            0x31, 0xf6, // xor esi, esi
            0x31, 0xd2, // xor edx, edx
            0x45, 0x31, 0xd2, // xor r10d, r10d
            0xb8, 0x0f, 0x01, 0x00, 0x00, // mov eax, 271
            0x0f, 0x05, // syscall
            0xeb, 0xee, // jmp .-16
        ],
    )
};

/// Starts the process of the sandbox in this folder, unless it lives.
pub fn ensure(folder: &Path) -> Result<(), Error> {
    let turn = File::open(folder).cannot_at("open", folder)?;
    turn.lock().cannot_at("lock", folder)?;
    if living(folder).is_some() {
        return Ok(());
    }
    // A fresh execution has one thread, and so can fork and change its mount namespace.
    let said = Command::new("/proc/self/exe")
        .arg0("coracle")
        .arg(ARGUMENT)
        .arg(folder)
        .env_clear()
        .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdout(Stdio::null())
        .output()
        .cannot("start the first process of a shared PID namespace")?
        .stderr;
    if said.is_empty() && living(folder).is_some() {
        return Ok(());
    }
    kill(folder);
    let cause = if said.is_empty() { "it died; check the kernel's log".into() } else { String::from_utf8_lossy(&said) };
    Err(Error::System(format!("the first process of a shared PID namespace did not start: {cause}")))
}

/// Its PID namespace, if it lives.
pub fn namespace(folder: &Path) -> Option<File> {
    let namespace = File::open(format!("/proc/{}/ns/pid", living(folder)?)).ok()?;
    living(folder).map(|_| namespace)
}

/// The kernel then kills all else in the namespace.
pub fn kill(folder: &Path) {
    if let Some(pid) = living(folder) {
        processes::kill_if(pid, || living(folder) == Some(pid));
    }
}

fn living(folder: &Path) -> Option<i32> {
    let noted = fs::read_to_string(folder.join(FILE)).ok()?;
    processes::identified_by(&noted).filter(|process| !process.ended).map(|process| process.pid)
}

/// Returns unless this process is the execution that `ensure` starts, which leaves its child an orphan.
pub fn run_if_asked() {
    let mut arguments = env::args_os().skip(1);
    let (Some(true), Some(folder)) = (arguments.next().map(|first| first == ARGUMENT), arguments.next()) else {
        return;
    };
    let complain = |error: Error| drop(write!(io::stderr(), "{error}"));
    cgroup::join_monitors();
    child::adjust_oom_score(OOM_SCORE);
    let forked = unshare(CloneFlags::CLONE_NEWPID).cannot("create a PID namespace").and_then(|()| {
        child::fork(&[], || {
            let Err(error) = become_pause(folder.as_ref());
            complain(error);
        })
    });
    child::exit(i32::from(forked.map_err(complain).is_err()))
}

fn become_pause(folder: &Path) -> Result<Infallible, Error> {
    // Noted first, so that whoever removes the folder either finds the process or makes it fail.
    let me = fs::read_link("/proc/self").ok().and_then(|pid| processes::stat(pid.to_str()?.parse().ok()?));
    let me = me.ok_or_else(|| Error::System("/proc does not show it".to_owned()))?;
    fs::write(folder.join(FILE), me.identity()).cannot_at("write in", folder)?;

    for (file, flag) in PINS {
        let pin = folder.join(file);
        if pin.exists() {
            setns(File::open(&pin).cannot_at("open", &pin)?, flag).cannot_at("join", &pin)?;
        }
    }
    enter_own_root(folder).cannot("make its root")?;
    unistd::setsid().cannot("start a session")?;
    child::reset_signals();
    child::ignore_signals(&[libc::SIGCHLD]);
    (fcntl(io::stdin(), FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)))
        .and_then(|_| fcntl(io::stdout(), FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)))
        .and_then(|_| fcntl(io::stderr(), FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)))
        .and_then(|_| unistd::setgroups(&[]))
        .and_then(|()| unistd::setgid(Gid::from_raw(ID)))
        .and_then(|()| unistd::setuid(Uid::from_raw(ID)))
        .and_then(|()| prctl::set_no_new_privs())
        .cannot("give up its privileges")?;
    let filter = Filter::only(&[libc::SYS_execve, libc::SYS_ppoll, libc::SYS_write, libc::SYS_exit_group]);
    let filter = filter.ok_or_else(|| Error::System("it needs x86-64 or aarch64".to_owned()))?;
    filter.install().cannot("filter its system calls")?;
    unistd::execve::<_, &std::ffi::CStr>(c"/pause", &[c"/pause"], &[]).cannot("execute it")
}

fn enter_own_root(at: &Path) -> io::Result<()> {
    let (none, inert) = (None::<&str>, MsFlags::MS_NOSUID | MsFlags::MS_NODEV);
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWCGROUP)?;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
    mount(Some("pause"), at, Some("tmpfs"), inert, Some("mode=755,size=64k"))?;
    unistd::chdir(at)?;
    fs::write("pause", executable())?;
    // A program that its user cannot read is closed to that user's other processes too.
    fs::set_permissions("pause", Permissions::from_mode(0o111))?;
    unistd::pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    unistd::chdir("/")?;
    Ok(mount(none, "/", none, inert | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, none)?)
}

/// A static, little-endian ELF64 file, whose one segment is all of it.
fn executable() -> Vec<u8> {
    const BASE: u64 = 0x40_0000;
    const HEADER: u16 = 64;
    const SEGMENT: u16 = 56;
    let ((machine, code), start) = (PROGRAM, u64::from(HEADER + SEGMENT));
    let size = start + code.len() as u64;

    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend([libc::ET_EXEC, machine].map(u16::to_le_bytes).as_flattened());
    file.extend(libc::EV_CURRENT.to_le_bytes());
    // The entry point, and where the segments and the sections are listed.
    file.extend([BASE + start, HEADER.into(), 0].map(u64::to_le_bytes).as_flattened());
    // No flags, this header's size, one segment and no sections.
    file.extend([0, 0, HEADER, SEGMENT, 1, 0, 0, 0].map(u16::to_le_bytes).as_flattened());
    file.extend([libc::PT_LOAD, libc::PF_R | libc::PF_X].map(u32::to_le_bytes).as_flattened());
    // The segment's offset, two addresses, sizes in the file and in memory, and alignment.
    file.extend([0, BASE, BASE, size, size, 0x1_0000].map(u64::to_le_bytes).as_flattened());
    file.extend(code);
    file
}
