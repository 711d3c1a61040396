//! A real etcd of one member, on loopback.

use std::{
    io::{ErrorKind, Write},
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

/// It is killed when it is dropped, or when the thread that started it ends.
pub struct Etcd {
    pub port: u16,
    scheme: &'static str,
    flags: Vec<String>,
    child: Child,
    folder: TempDir,
}

impl Etcd {
    /// Whether etcd is installed. If not, it says that the running test is skipped.
    pub fn is_available() -> bool {
        let is_missing =
            Command::new("etcd").arg("--version").output().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        if is_missing {
            let test = std::thread::current();
            let _ = writeln!(std::io::stderr(), "SKIPPED (needs etcd): {}", test.name().unwrap_or_default());
        }
        !is_missing
    }

    /// It serves `https` if the flags have a `--cert-file`.
    pub fn start(flags: &[&str]) -> Self {
        let scheme = if flags.iter().any(|flag| flag.starts_with("--cert-file")) { "https" } else { "http" };
        let flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        // Another program can take a port between the look and the start.
        for _ in 0..5 {
            let (folder, port) = (TempDir::new().unwrap(), free_port());
            if let Some(child) = launch(&folder, scheme, port, &flags) {
                return Self { port, scheme, flags, child, folder };
            }
        }
        panic!("etcd does not start with {flags:?}");
    }

    pub fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", self.scheme, self.port)
    }

    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// At the same address, with its data or without.
    pub fn restart(&mut self, keeps_data: bool) {
        self.kill();
        if !keeps_data {
            self.folder = TempDir::new().unwrap();
        }
        self.child =
            (0..5).find_map(|_| launch(&self.folder, self.scheme, self.port, &self.flags)).expect("etcd starts");
    }

    pub fn pause(&self, is_paused: bool) {
        // SAFETY: it only sends a signal, to a child that has not been waited for.
        unsafe { libc::kill(self.child.id().cast_signed(), if is_paused { libc::SIGSTOP } else { libc::SIGCONT }) };
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Below the range of outgoing connections, which could take it while etcd restarts.
fn free_port() -> u16 {
    let random = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
    let mut ports = std::iter::repeat_with(|| 12_000 + (random() % 20_000) as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn launch(folder: &TempDir, scheme: &str, port: u16, flags: &[String]) -> Option<Child> {
    let (url, mut command) = (format!("{scheme}://127.0.0.1:{port}"), Command::new("etcd"));
    command.arg("--data-dir").arg(folder.path().join("data")).args(flags);
    command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
    command.args(["--listen-peer-urls=http://127.0.0.1:0", "--heartbeat-interval=50", "--election-timeout=500"]);
    command.env("ETCD_UNSUPPORTED_ARCH", "arm64").stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: `prctl` is safe between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    let mut child = command.spawn().unwrap();
    loop {
        std::thread::sleep(Duration::from_millis(50));
        if child.try_wait().unwrap().is_some() {
            return None;
        } else if folder.path().join("data/member/wal").exists() && TcpStream::connect(("127.0.0.1", port)).is_ok() {
            return Some(child);
        }
    }
}
