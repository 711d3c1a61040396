//! Three machines on one bridge, each with an etcd member and a server, and what can befall them.
//!
//! A host is a network, a mount and a PID namespace. Its first process waits for a pipe from the test to close, and then
//! ends the others and has coracle remove its cgroups. All files are in a tmpfs. So even a killed test leaves nothing.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    thread,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

pub const HOSTS: [usize; 3] = [0, 1, 2];
/// Every host sees it.
pub const FOLDER: &str = "/dev/shm";
const INIT: &str = "read _; kill -KILL -1; sleep 1; \"$0\"/coracle cleanup --data-dir \"$1\"";

pub fn name(host: usize) -> String {
    format!("host-{host}")
}

pub fn address(host: usize) -> String {
    format!("192.0.2.{}", 10 + host)
}

pub fn data(host: usize) -> String {
    format!("{FOLDER}/{}", name(host))
}

pub fn others(host: usize) -> [usize; 2] {
    [(host + 1) % 3, (host + 2) % 3]
}

pub struct Host {
    number: usize,
    init: Child,
    member: Option<Child>,
    server: Option<Child>,
}

/// None, and the test is reported as skipped, without root, `etcd` or `ip`. This thread is on the bridge afterwards.
pub fn build() -> Option<[Host; 3]> {
    if Command::new("ip").arg("-V").output().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        let _ = writeln!(std::io::stderr(), "SKIPPED (needs ip): {}", thread::current().name().unwrap_or_default());
        return None;
    }
    (coracle_testkit::Etcd::is_available() && coracle_testkit::isolate()).then(|| {
        let binary = File::open(env!("CARGO_BIN_EXE_coracle")).unwrap();
        mount_new("tmpfs", FOLDER).unwrap();
        // A copy made by this process could still be open in another test's child, and then not be executable.
        let copy = format!("cat > {FOLDER}/coracle && chmod +x {FOLDER}/coracle");
        assert!(Command::new("sh").args(["-c", &copy]).stdin(binary).status().unwrap().success());
        ["link add switch up type bridge", "address add 192.0.2.1/24 dev switch"].into_iter().for_each(ip);
        HOSTS.map(Host::new)
    })
}

impl Host {
    fn new(number: usize) -> Self {
        let boot = move || {
            unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID).unwrap();
            mount_new("tmpfs", "/run").unwrap();
            let mut init = command("sh");
            init.args(["-c", INIT, FOLDER, &data(number)]).process_group(0);
            // SAFETY: `mount` is safe between `fork` and `exec`, and strings as short as these are not allocated.
            unsafe { init.pre_exec(|| Ok(mount_new("proc", "/proc")?)) };
            init.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        let host = Self { number, init: thread::spawn(boot).join().unwrap(), member: None, server: None };
        ip(&format!("link add port{number} up master switch type veth peer name eth0 netns {}", host.init.id()));
        host.inside(|| {
            let own = format!("address add {}/24 dev eth0", address(number));
            ["link set lo up", "link set eth0 up", &own, "route add default via 192.0.2.1"].into_iter().for_each(ip);
        });
        host
    }

    pub fn start_member(&mut self) {
        let url = |host, port| format!("http://{}:{port}", address(host));
        let (clients, peers, mut etcd) = (url(self.number, 2379), url(self.number, 2380), command("etcd"));
        etcd.args(["--name", &name(self.number), "--data-dir", &format!("{}-etcd", data(self.number))]);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        etcd.arg("--initial-cluster").arg(HOSTS.map(|host| format!("{}={}", name(host), url(host, 2380))).join(","));
        etcd.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        self.member = Some(self.spawn(etcd, "etcd"));
    }

    pub fn start_server(&mut self) {
        let members = HOSTS.map(|place| format!("http://{}:2379", address((self.number + place) % 3))).join(",");
        let mut server = command(&format!("{FOLDER}/coracle"));
        server.args(["server", "--log-level=debug", "--service-cidr=10.43.0.0/28", "--datastore", &members]);
        server.args(["--node-name", &name(self.number), "--data-dir", &data(self.number)]);
        if self.number > 0 {
            server.arg(format!("--token-file={}/server-token", data(0)));
        }
        self.server = Some(self.spawn(server, "server"));
    }

    pub fn kill_member(&mut self) {
        end(self.member.take());
    }

    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        [self.server.take(), self.member.take()].into_iter().for_each(end);
    }

    /// To the server and the member, but not to pods.
    pub fn signal(&self, signal: Signal) {
        for child in self.server.iter().chain(&self.member) {
            kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        }
    }

    /// Frames for `other` go to a hardware address that nobody has, so they are lost without any error.
    pub fn cut_from(&self, other: usize) {
        let entry = format!("neighbour replace {} dev eth0 lladdr 02:00:00:00:00:01 nud permanent", address(other));
        self.inside(|| ip(&entry));
    }

    pub fn mend_to(&self, other: usize) {
        self.inside(|| ip(&format!("neighbour delete {} dev eth0", address(other))));
    }

    /// The ids of the processes with exactly this command line.
    pub fn processes(&self, words: &[&str]) -> BTreeSet<u32> {
        let line = words.join("\0") + "\0";
        let all = fs::read_dir(format!("/proc/{}/root/proc", self.init.id())).unwrap().flatten();
        all.filter(|entry| fs::read(entry.path().join("cmdline")).is_ok_and(|found| found == line.as_bytes()))
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }

    pub fn assert_running(&mut self) {
        for child in self.server.iter_mut().chain(&mut self.member) {
            assert_eq!(child.try_wait().unwrap(), None, "a program of host {} has ended by itself", self.number);
        }
    }

    fn spawn(&self, mut command: Command, program: &str) -> Child {
        let log = File::options().create(true).append(true).open(self.log(program)).unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        self.inside(move || command.spawn().unwrap())
    }

    fn log(&self, program: &str) -> String {
        format!("{}-{program}.log", data(self.number))
    }

    /// Programs that `work` starts are on the host.
    fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", self.init.id())).unwrap();
        let namespaces = ["net", "pid", "mnt"].map(open);
        let enter = || {
            unshare(CloneFlags::CLONE_FS).unwrap();
            namespaces.into_iter().for_each(|namespace| setns(namespace, CloneFlags::empty()).unwrap());
            work()
        };
        thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        [self.server.take(), self.member.take()].into_iter().for_each(end);
        // This closes the pipe first.
        let _ = self.init.wait();
        if thread::panicking() {
            let read = |program| fs::read_to_string(self.log(program)).unwrap_or_default();
            read("server").lines().for_each(|line| println!("server {}: {line}", self.number));
            let tells = |line: &&str| line.contains("elected leader") || line.contains(" C | ");
            read("etcd").lines().filter(tells).for_each(|line| println!("etcd {}: {line}", self.number));
        }
    }
}

fn end(child: Option<Child>) {
    if let Some(mut child) = child {
        let _ = child.kill();
        let _ = child.wait();
    }
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("CORACLE_CONFIG", "/dev/null");
    command
}

fn mount_new(kind: &str, at: &str) -> nix::Result<()> {
    mount(Some(kind), at, Some(kind), MsFlags::empty(), None::<&str>)
}

fn ip(words: &str) {
    let output = Command::new("ip").args(words.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {words}: {}", String::from_utf8_lossy(&output.stderr));
}
