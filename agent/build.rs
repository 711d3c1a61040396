//! Has a release build linked so that a running coracle touches few of its pages. docs/performance.md has the reasons.

use std::{env, fs, path::PathBuf, process::Command};

/// A line `[NAME]` begins a section, and each line after it is a pattern of the symbols that go there.
const LAYOUT: &str = include_str!("layout.txt");

fn main() {
    println!("cargo::rerun-if-changed=layout.txt");
    let variable = |name| env::var(name).unwrap_or_default();
    // Whoever has replaced our flags has symbols that the patterns do not fit, and perhaps a linker that takes no script.
    if variable("PROFILE") != "release" || !variable("CARGO_ENCODED_RUSTFLAGS").contains("mangling-version=v0") {
        return;
    }
    let path = PathBuf::from(variable("OUT_DIR")).join("layout.ld");
    fs::write(&path, script()).expect("cargo's folder is writable");
    println!("cargo::rustc-link-arg-bins=-T{}", path.display());
    if variable("TARGET") == variable("HOST") && variable("CARGO_CFG_TARGET_ARCH") == "x86_64" && glibc() >= vec![2, 36]
    {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn script() -> String {
    let section = |text: &str| {
        let (name, patterns) = text.split_once("]\n").expect("a section has a name");
        let rules: String = patterns.lines().map(|it| format!("*(.text.{it} .text.unlikely.{it})\n")).collect();
        let sqlite = if name == "server" { "*sqlite3.o(.text .text.*)\n" } else { "" };
        format!("SECTIONS {{ .text.{name} : {{\n{rules}{sqlite}}} }} INSERT AFTER .text;\n")
    };
    LAYOUT.split("\n[").skip(1).map(section).collect()
}

/// This machine's version, or nothing if it has another C library.
fn glibc() -> Vec<u32> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&said).split([' ', '.', '\n']).filter_map(|number| number.parse().ok()).collect()
}
