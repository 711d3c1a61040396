//! The install script, staged into a folder.

use std::{fs, path::Path, process::Command};

#[test]
fn the_installed_unit_runs_the_installed_binary() {
    let (root, script) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/install.sh"));
    let install =
        |binary: &str| Command::new("sh").arg(&script).arg(binary).env("DESTDIR", root.path()).output().unwrap();
    assert!(String::from_utf8(install("/absent").stderr).unwrap().contains("there is no binary at /absent"));
    assert!(install(env!("CARGO_BIN_EXE_coracle")).status.success());

    let unit = fs::read_to_string(root.path().join("etc/systemd/system/coracle.service")).unwrap();
    let mut words = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/")).unwrap().split(' ');
    let help = Command::new(root.path().join(words.next().unwrap())).args(words).arg("--help").output().unwrap();
    assert!(String::from_utf8(help.stdout).unwrap().contains("--data-dir"));
}
