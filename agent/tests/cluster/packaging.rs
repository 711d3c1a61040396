//! The install script, staged into a folder.

use std::{fs, path::Path, process::Command};

#[test]
fn the_installed_unit_runs_the_installed_binary_and_an_upgrade_keeps_its_role() {
    let (root, script) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/install.sh"));
    let install =
        |words: &[&str]| Command::new("sh").arg(&script).args(words).env("DESTDIR", root.path()).output().unwrap();
    assert!(String::from_utf8(install(&["/absent"]).stderr).unwrap().contains("there is no binary at /absent"));

    let binary = env!("CARGO_BIN_EXE_coracle");
    for (words, own_flag) in
        [(&[binary][..], "--listen"), (&["--agent", binary], "--token-file"), (&[binary], "--token-file")]
    {
        assert!(install(words).status.success());
        let unit = fs::read_to_string(root.path().join("etc/systemd/system/coracle.service")).unwrap();
        let mut command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/")).unwrap().split(' ');
        let help =
            Command::new(root.path().join(command.next().unwrap())).args(command).arg("--help").output().unwrap();
        assert!(String::from_utf8(help.stdout).unwrap().contains(own_flag), "{words:?}");
    }
}
