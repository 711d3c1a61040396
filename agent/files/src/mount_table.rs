//! The kernel's list of mounts. A bind mount may share its folder's device, so only this tells where mounts are.

use std::{ffi::OsString, fs, io, os::unix::ffi::OsStringExt, path::PathBuf};

pub struct Entry {
    pub id: u64,
    /// What it shows of its file system. For a pinned namespace, that is a name such as `net:[4026531840]`.
    pub root: PathBuf,
    pub point: PathBuf,
    /// What is mounted inside it travels to its copies.
    pub is_shared: bool,
    /// It receives what is mounted inside the mount that it is a copy of.
    pub is_slave: bool,
}

/// Those of the calling thread's mount namespace.
pub fn read() -> io::Result<Vec<Entry>> {
    Ok(fs::read("/proc/thread-self/mountinfo")?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Entry> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let [id, _parent, _device, root, point, ref rest @ ..] = fields[..] else { return None };
    let path = |field: &[u8]| PathBuf::from(OsString::from_vec(unescape(field)));
    let has_tag = |tag: &[u8]| rest.iter().take_while(|field| **field != b"-").any(|field| field.starts_with(tag));
    Some(Entry {
        id: str::from_utf8(id).ok()?.parse().ok()?,
        root: path(root),
        point: path(point),
        is_shared: has_tag(b"shared:"),
        is_slave: has_tag(b"master:"),
    })
}

/// Undoes the kernel's escapes, such as `\040` for a space.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        plain.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        plain.extend(rest);
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_unescaped_and_tags_end_at_the_dash() {
        let entry = parse(br"36 35 0:4 net:[7] /a\040b\134 rw master:1 - nsfs shared:2 rw").unwrap();
        assert_eq!((entry.id, entry.root.to_str(), entry.point.to_str()), (36, Some("net:[7]"), Some(r"/a b\")));
        assert_eq!((entry.is_shared, entry.is_slave), (false, true));
        assert!(parse(b"").is_none());
    }
}
