//! Deleting a tree that a workload has filled.
//!
//! The standard library spends a stack frame and a descriptor on each level, so a deep enough tree would overflow the
//! stack at every start. Deep folders are therefore moved to the top first.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

/// This many names of the greatest length take half of the longest path.
const DEEPEST: usize = 8;

/// Deletes whatever is at `path`, if anything is, and follows no link. Nothing may be writing or mounted in it.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let remove = || {
        if !fs::symlink_metadata(path)?.is_dir() {
            return fs::remove_file(path);
        }
        let mut flattening = Flattening { top: path, ahead: vec![path.to_owned()], moved: 0 };
        while let Some(folder) = flattening.ahead.pop() {
            unless_missing(flattening.visit(&folder, 0))?;
        }
        fs::remove_dir_all(path)
    };
    unless_missing(remove())
}

struct Flattening<'a> {
    top: &'a Path,
    /// Folders that are still to be visited.
    ahead: Vec<PathBuf>,
    moved: u64,
}

impl Flattening<'_> {
    fn visit(&mut self, folder: &Path, depth: usize) -> io::Result<()> {
        if depth == DEEPEST {
            let place = self.free_place();
            return fs::rename(folder, &place).map(|()| self.ahead.push(place));
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                unless_missing(self.visit(&entry.path(), depth + 1))?;
            }
        }
        Ok(())
    }

    fn free_place(&mut self) -> PathBuf {
        loop {
            self.moved += 1;
            let place = self.top.join(format!("deep-{}", self.moved));
            if place.symlink_metadata().is_err() {
                return place;
            }
        }
    }
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::symlink, thread};

    use super::*;

    #[test]
    fn a_tree_of_any_depth_is_removed_on_a_small_stack_and_no_link_is_followed() {
        let root = tempfile::tempdir().unwrap();
        let [tree, outer, outside] = ["tree", "outer", "outside"].map(|name| root.path().join(name));
        let precious = outside.join("a/".repeat(2 * DEEPEST));
        fs::create_dir_all(&precious).and(fs::create_dir(&tree)).unwrap();
        for _ in 0..3000 {
            fs::create_dir(&outer).and(fs::rename(&tree, outer.join("deep-1"))).and(fs::rename(&outer, &tree)).unwrap();
        }
        symlink(&outside, tree.join("link")).and(symlink(&outside, &outer)).unwrap();

        let remove = move || [&tree, &tree, &outer].into_iter().try_for_each(|path| remove_tree(path));
        thread::Builder::new().stack_size(64 << 10).spawn(remove).unwrap().join().unwrap().unwrap();
        assert!(precious.exists());
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
    }
}
