//! The install script, staged into a folder.

use std::{fs, path::Path, process::Command};

use crate::harness::Site;

#[test]
fn the_installed_units_run_the_installed_binary_and_uninstalling_removes_them() {
    let (root, script) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/install.sh"));
    let install = |word| Command::new("sh").arg(&script).arg(word).env("DESTDIR", root.path()).output().unwrap();
    assert!(String::from_utf8(install("/absent").stderr).unwrap().contains("there is no binary at /absent"));

    assert!(install(env!("CARGO_BIN_EXE_coracle")).status.success());
    let (units, binary) = (root.path().join("etc/systemd/system"), root.path().join("usr/local/bin/coracle"));
    for unit in ["coracle.service", "coracle-pods.service"] {
        let text = fs::read_to_string(units.join(unit)).unwrap();
        let command = text.split_once("/usr/local/bin/coracle ").unwrap().1.split(['\n', '\'']).next().unwrap();
        assert!(Command::new(&binary).args([command, "--help"]).output().unwrap().status.success(), "{command}");
    }
    assert!(install("--uninstall").status.success());
    assert_eq!((binary.exists(), fs::read_dir(units).unwrap().count()), (false, 0));
}

#[test]
fn the_service_is_an_agent_if_its_settings_name_a_server() {
    let site = Site::unprivileged();
    fs::write(site.path("config.yaml"), "server: https://127.0.0.1:1\n").unwrap();
    let said = site.command(&["run"]).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&said).contains("this device has not joined yet"));
}
