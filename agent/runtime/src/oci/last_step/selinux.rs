//! The SELinux labels of a container that has options. One without keeps whatever the policy gives coracle's children.

use std::fs::{self, File};

use super::labels::{open_attribute, tell};
use crate::{Error, Security, SelinuxLabel};

/// A label that is written here is checked against the policy.
const CHECK: &str = "/sys/fs/selinux/context";
const PROCESS: &str = "system_u:system_r:container_t:s0";
const FILE: &str = "system_u:object_r:container_file_t:s0";

pub struct Contexts {
    pub process: String,
    file: String,
}

impl Security {
    /// For a file system that is made for the container, so that its own label may use it.
    pub(in crate::oci) fn file_label(&self) -> Result<Option<String>, Error> {
        let Some(Contexts { file, .. }) = choose(self)? else { return Ok(None) };
        check(&file)?;
        Ok(Some(file))
    }
}

pub fn choose(security: &Security) -> Result<Option<Contexts>, Error> {
    let Some(options) = security.selinux.as_ref().filter(|_| !security.privileged) else { return Ok(None) };
    if *options == SelinuxLabel::default() || !is_enabled() {
        return Ok(None);
    }
    let config = fs::read_to_string("/etc/selinux/config").unwrap_or_default();
    let policy = setting(&config, "SELINUXTYPE").unwrap_or("targeted");
    let defaults = fs::read_to_string(format!("/etc/selinux/{policy}/contexts/lxc_contexts")).unwrap_or_default();
    let contexts = overlay(options, &defaults)?;
    check(&contexts.process)?;
    Ok(Some(contexts))
}

pub fn request(label: &str) -> Result<(), Error> {
    let told = open_attribute("exec").map_err(Into::into).and_then(|file| tell(file, label));
    told.map_err(|cause| Error::System(format!("cannot take on the SELinux label {label:?}: {cause}")))
}

/// Until a policy is loaded, every process is labelled `kernel`.
fn is_enabled() -> bool {
    fs::exists(CHECK).unwrap_or(false) && fs::read("/proc/self/attr/current").is_ok_and(|label| label.contains(&b':'))
}

fn check(label: &str) -> Result<(), Error> {
    File::options().write(true).open(CHECK).and_then(|file| tell(file, label)).map_err(|cause| {
        Error::System(format!(
            "the SELinux policy rejects the label {label:?}: {cause}; correct the seLinuxOptions, or add to the policy"
        ))
    })
}

/// The value of a line such as `key = "value"`.
fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().trim_matches('"'))
}

/// Files take the user and the level of the process, but keep their own role and type.
fn overlay(options: &SelinuxLabel, defaults: &str) -> Result<Contexts, Error> {
    let [user, role, kind, level] = [&options.user, &options.role, &options.kind, &options.level]
        .map(|part| part.as_deref().filter(|part| !part.is_empty()));
    // Anything else could end the part, or the mount option that the label goes into.
    for (part, marks) in [(user, "_.-"), (role, "_.-"), (kind, "_.-"), (level, "_.-:,")] {
        if let Some(part) = part.filter(|part| !part.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))) {
            return Err(Error::System(format!(
                "{part:?} cannot be part of an SELinux label; correct the seLinuxOptions"
            )));
        }
    }
    let lay = |base: &str, parts: [Option<&str>; 4]| {
        let mut base = base.splitn(4, ':');
        parts.into_iter().filter_map(|part| part.or(base.next())).collect::<Vec<_>>().join(":")
    };
    Ok(Contexts {
        process: lay(setting(defaults, "process").unwrap_or(PROCESS), [user, role, kind, level]),
        file: lay(setting(defaults, "file").unwrap_or(FILE), [user, None, None, level]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(parts: [&str; 4]) -> SelinuxLabel {
        let [user, role, kind, level] = parts.map(|part| Some(part.to_owned()));
        SelinuxLabel { user, role, kind, level }
    }

    #[test]
    fn options_replace_their_parts_of_the_policys_labels() {
        let listed = "# process = \"no\"\nkvm_process = \"no\"\nprocess = \"u:r:p:s0-s0:c1\"\nfile=\"u:o:f:s0\"\n";
        for (parts, defaults, process, file) in [
            (["", "", "spc_t", ""], "", "system_u:system_r:spc_t:s0", FILE),
            (["", "", "", "s0:c1,c2"], listed, "u:r:p:s0:c1,c2", "u:o:f:s0:c1,c2"),
            (["a", "b", "c", ""], listed, "a:b:c:s0-s0:c1", "a:o:f:s0"),
            (["", "", "c", ""], "process = u:r:p\nfile = u:o:f", "u:r:c", "u:o:f"),
        ] {
            let contexts = overlay(&options(parts), defaults).unwrap();
            assert_eq!((contexts.process.as_str(), contexts.file.as_str()), (process, file));
        }
    }

    #[test]
    fn a_part_cannot_spill_into_another_or_into_mount_options() {
        for parts in [["a:b", "", "", ""], ["", "", "t,ro", ""], ["", "", "", "s0\",dev"], ["", "r\0", "", ""]] {
            assert!(overlay(&options(parts), "").is_err(), "{parts:?}");
        }
    }
}
