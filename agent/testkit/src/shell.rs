//! A runnable image, made of this machine's own programs.

use std::{collections::BTreeSet, fs, path::Path, process::Command, sync::LazyLock};

use crate::{Compression, Entry, Layer, TestImage};

const PROGRAMS: [&str; 15] =
    ["sh", "cat", "echo", "env", "false", "grep", "head", "id", "ls", "mkdir", "rm", "sleep", "touch", "true", "uname"];

static LAYER: LazyLock<Layer> = LazyLock::new(|| {
    let mut entries = vec![
        Entry::folder("tmp").mode(0o1777),
        Entry::folder("root").mode(0o700),
        Entry::file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\n"),
        Entry::file("etc/group", "root:x:0:\napp:x:1000:\n"),
    ];
    let copy = |from: &str, to: &str| Entry::file(to, fs::read(from).expect(from)).mode(0o755);
    let mut libraries = BTreeSet::new();
    for name in PROGRAMS {
        let candidates = [format!("/bin/{name}"), format!("/usr/bin/{name}")];
        let path = candidates.iter().find(|path| Path::new(path).exists()).expect(name);
        entries.push(copy(path, &format!("bin/{name}")));
        libraries.extend(libraries_of(path.as_ref()));
    }
    entries.extend(libraries.iter().map(|path| copy(path, &path[1..])));
    // Compressing megabytes takes seconds in an unoptimised build.
    Layer::with_compression(&entries, Compression::None)
});

/// The absolute paths of the loader and the libraries that a program needs. A static one has none.
pub fn libraries_of(program: &Path) -> Vec<String> {
    let listing = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").output().expect("ldd");
    let text = if listing.status.success() { String::from_utf8_lossy(&listing.stdout) } else { "".into() };
    text.split_whitespace().filter(|word| word.starts_with('/')).map(String::from).collect()
}

impl TestImage {
    /// Runs `sh`, and has `cat echo env false grep head id ls mkdir rm sleep touch true uname` in `/bin`,
    /// a `/tmp`, and the users `root` and `app` (1000).
    pub fn shell() -> Self {
        Self::default().layer(LAYER.clone()).set("Env", ["PATH=/bin"]).set("Cmd", ["sh"])
    }
}
