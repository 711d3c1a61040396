//! What a layer's entries become on disk.

use std::{
    ffi::{CStr, CString},
    os::unix::{
        fs::{FileTypeExt, MetadataExt},
        process::CommandExt,
    },
    process::Command,
};

use coracle_testkit::Compression;
use proptest::{
    prelude::prop,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

use super::*;
use crate::image::unpack::unpack;

fn xattr(path: &Path, name: &CStr) -> Option<Vec<u8>> {
    let (path, mut value) = (CString::new(path.to_str().unwrap()).unwrap(), [0_u8; 64]);
    // SAFETY: both strings end in NUL, and the buffer's length is its own.
    let size = unsafe { libc::lgetxattr(path.as_ptr(), name.as_ptr(), value.as_mut_ptr().cast(), value.len()) };
    Some(value[..usize::try_from(size).ok()?].to_vec())
}

#[tokio::test]
async fn entries_keep_their_kind_owner_mode_and_time() {
    let Some(node) = Node::start() else { return };
    let long = format!("{0}/{0}", "n".repeat(200));
    let root = node
        .unpack(&[
            Entry::folder("./").mode(0o751),
            Entry::folder("./shared/").mode(0o2775).owner(7, 8).mtime(1000),
            Entry::file("shared/implied/su", "x").mode(0o6755).owner(3_000_000, 9).mtime(2000),
            Entry::hard_link("same", "./shared/implied/su"),
            Entry::symlink("shared/link", &long).owner(5, 6).mtime(3000),
            Entry::fifo("pipe").mode(0o620),
            Entry::character_device("null", 1, 3),
            Entry::file(&long, "long").pax("mtime", b"4000.25").pax("uid", b"4000000000"),
        ])
        .await;
    let facts = |name: &str| fs::symlink_metadata(root.join(name)).unwrap();
    let summary = |name: &str| (facts(name).mode() & 0o7777, facts(name).uid(), facts(name).gid());
    assert_eq!(summary("."), (0o751, 0, 0));
    assert_eq!(summary("shared"), (0o2775, 7, 8));
    assert_eq!(summary("shared/implied"), (0o755, 0, 0));
    assert_eq!(summary("same"), (0o6755, 3_000_000, 9));
    assert_eq!(summary("shared/link"), (0o777, 5, 6));
    assert_eq!(summary("pipe"), (0o620, 0, 0));
    assert_eq!(summary(&long), (0o644, 4_000_000_000, 0));
    assert_eq!(["shared", "same", "shared/link", &long].map(|name| facts(name).mtime()), [1000, 2000, 3000, 4000]);
    assert_eq!(facts(&long).mtime_nsec(), 250_000_000);
    assert_eq!(facts("same").ino(), facts("shared/implied/su").ino());
    assert_eq!(fs::read_link(root.join("shared/link")).unwrap(), Path::new(&long));
    assert!(facts("pipe").file_type().is_fifo() && facts("null").file_type().is_char_device());
    assert_eq!(facts("null").rdev(), libc::makedev(1, 3));
}

#[tokio::test]
async fn gnu_long_names_are_understood() {
    let Some(node) = Node::start() else { return };
    let (name, target) = ("n".repeat(150), "t".repeat(150));
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_entry_type(tar::EntryType::Symlink);
    builder.append_link(&mut header, &name, &target).unwrap();
    unpack(&mut &builder.into_inner().unwrap()[..], node.disk.path()).unwrap();
    assert_eq!(fs::read_link(node.path(&name)).unwrap(), Path::new(&target));
}

#[tokio::test]
async fn file_capabilities_are_kept_and_overlay_attributes_are_not() {
    let Some(node) = Node::start() else { return };
    // The fifth byte is a newline, which must not end the pax record.
    let capability = [&[1, 0, 0, 2, b'\n'][..], &[0; 15]].concat();
    let root = node
        .unpack(&[
            Entry::file("ping", "").owner(1, 1).xattr("security.capability", &capability).xattr("com.apple.x", b"1"),
            Entry::folder("d").xattr("trusted.overlay.opaque", b"y").xattr("trusted.overlay.redirect", b"/etc"),
        ])
        .await;
    assert_eq!(xattr(&root.join("ping"), c"security.capability"), Some(capability));
    assert_eq!(xattr(&root.join("d"), c"trusted.overlay.opaque"), None);
    assert_eq!(xattr(&root.join("d"), c"trusted.overlay.redirect"), None);
}

#[tokio::test]
async fn later_entries_replace_earlier_ones() {
    let Some(node) = Node::start() else { return };
    let root = node
        .unpack(&[
            Entry::file("a", "old"),
            Entry::hard_link("kept", "a"),
            Entry::hard_link("kept", "kept"),
            Entry::file("a", "new"),
            Entry::file("b/c/d", ""),
            Entry::file("b", "file"),
            Entry::symlink("c", "a"),
            Entry::folder("c"),
            Entry::file("c/inner", ""),
            Entry::folder("c").mode(0o700),
        ])
        .await;
    assert_eq!(["a", "kept", "b"].map(|name| text(root.join(name))), ["new", "old", "file"]);
    assert_eq!(names(&root.join("c")), ["inner"]);
}

#[tokio::test]
async fn whiteouts_hide_lower_layers_only() {
    let Some(node) = Node::start() else { return };
    let files = |paths: &[&str]| Layer::new(&paths.iter().map(|path| Entry::file(path, "")).collect::<Vec<_>>());
    let lower = files(&["gone", "stays", "own", "opaque/old", "before/old", "after/old", "merged/old"]);
    let upper = files(&[
        ".wh.gone",
        "own",
        ".wh.own",
        "opaque/new",
        "opaque/.wh..wh..opq",
        ".wh.before",
        "before/new",
        "after/new",
        ".wh.after",
        "merged/new",
    ]);
    let root = node.mount(&node.pull(&TestImage::default().layer(lower).layer(upper)).await);
    assert_eq!(names(&root), ["after", "before", "merged", "opaque", "own", "stays"]);
    for folder in ["opaque", "before", "after"] {
        assert_eq!(names(&root.join(folder)), ["new"], "{folder}");
    }
    assert_eq!(names(&root.join("merged")), ["new", "old"]);
}

#[tokio::test]
async fn repeated_layers_and_those_under_an_opaque_root_are_left_out() {
    let Some(node) = Node::start() else { return };
    let layers = [layer_of("hidden"), layer_of(".wh..wh..opq"), layer_of("a"), layer_of(".wh.a"), layer_of("a")];
    let image = node.pull(&layers.into_iter().fold(TestImage::default(), TestImage::layer)).await;
    assert_eq!(image.layers.len(), 3);
    assert_eq!(names(&node.mount(&image)), ["a"]);
}

#[tokio::test]
async fn every_compression_is_read_to_its_end() {
    let Some(node) = Node::start() else { return };
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 7, 7];
    for (compression, gap) in [(Compression::None, &[][..]), (Compression::Gzip, &[]), (Compression::Zstd, &skippable)]
    {
        let content = format!("{compression:?}").repeat(100_000);
        let mut layer = Layer::with_compression(&[Entry::file("f", &*content)], compression);
        let (front, back) = layer.tar.split_at(1000);
        layer.packed = [gap, &compression.pack(front), gap, &compression.pack(back), gap].concat();
        let image = node.pull(&TestImage::default().layer(layer)).await;
        assert!(text(image.layers[0].join("f")) == content, "{compression:?}");
    }
}

#[tokio::test]
async fn the_shell_image_runs() {
    let Some(node) = Node::start() else { return };
    let root = node.mount(&node.pull(&TestImage::shell()).await);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "id -un 1000"]).env_clear().env("PATH", "/bin").current_dir(root);
    // SAFETY: chroot is one system call, and a short path needs no allocation.
    unsafe { command.pre_exec(|| Ok(nix::unistd::chroot(".")?)) };
    assert_eq!(command.output().unwrap().stdout, b"app\n");
}

/// A folder beside the store, with a file in it. The closure checks that neither has changed.
fn bystander(node: &Node) -> (String, impl Fn() + use<>) {
    let folder = node.path("outside");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("f"), "safe").unwrap();
    let path = folder.to_str().unwrap().to_owned();
    let state = move || {
        let facts = [folder.clone(), folder.join("f")].map(|path| fs::metadata(path).unwrap());
        (
            names(&folder),
            text(folder.join("f")),
            facts.map(|f| (f.mode(), f.uid(), f.nlink(), f.ctime(), f.ctime_nsec())),
        )
    };
    let before = state();
    (path, move || assert_eq!(state(), before))
}

#[tokio::test]
async fn names_and_symlinks_that_point_outside_land_inside() {
    let Some(node) = Node::start() else { return };
    let (outside, assert_untouched) = bystander(&node);
    let root = node
        .unpack(&[
            Entry::file("../../../outside/a", ""),
            Entry::file(&format!("{outside}/b"), ""),
            Entry::symlink("up", "../../../outside"),
            Entry::file("up/c", ""),
            Entry::symlink("deep/absolute", &outside),
            Entry::file("deep/absolute/d", ""),
            Entry::file("deep/absolute/.wh.f", ""),
            Entry::symlink("last", &format!("{outside}/f")).owner(1, 1),
            Entry::hard_link("twin", "last").mode(0o777),
            Entry::file("last", "overwritten"),
            Entry::folder("up").mode(0o777),
        ])
        .await;
    assert_untouched();
    assert_eq!(names(&root.join("outside")), ["a", "c"]);
    assert_eq!(names(&root.join(&outside[1..])), ["b", "d", "f"]);
    assert!(root.join("twin").is_symlink());
}

#[tokio::test]
async fn malformed_layers_are_refused_and_leave_nothing() {
    let Some(node) = Node::start() else { return };
    let (outside, assert_untouched) = bystander(&node);
    for (entries, reason) in [
        (vec![Entry::hard_link("x", &format!("{outside}/f"))], "a hard link must point"),
        (vec![Entry::hard_link("x", "../../../outside/f")], "a hard link must point"),
        (vec![Entry::symlink("s", &outside), Entry::hard_link("x", "s/f")], "a hard link must point"),
        (vec![Entry::symlink("..", &outside)], "the root must be a folder"),
        (vec![Entry::file(".wh...", "")], "a whiteout must name a file"),
        (vec![Entry::symlink("loop", "loop"), Entry::file("loop/x", "")], "cannot unpack \"loop/x\""),
        (vec![Entry::file("f", ""), Entry::file("f/\x1b[2J\n", "")], "Not a directory"),
        (vec![Entry::file(&"d/".repeat(300), "")], "nested too deeply"),
        (vec![Entry::file("f", "").pax("comment", &[b'x'; 1 << 20])], "exceeds 1 MiB"),
        (vec![Entry::file("f", "").pax("size", b"18446744073709551615")], "ends inside a file"),
        (vec![Entry::file("f", "").pax("uid", b"4294967296")], "bad owner"),
        (vec![Entry::file("f", "").pax("GNU.sparse.major", b"1")], "sparse files are not supported"),
    ] {
        node.assert_refused(&node.registry.push("app", "1", &TestImage::new(&entries)), reason).await;
        assert!(names(&node.path("store/tmp")).is_empty() && names(&node.path("store/layers")).is_empty());
    }
    assert_untouched();
}

#[test]
fn no_sequence_of_entries_touches_anything_outside() {
    let Some(node) = Node::start() else { return };
    let (outside, assert_untouched) = bystander(&node);
    let path = prop::sample::select(
        ["a", "b", "a/b", "a/f", "b/f", "a/.wh.f", "a/.wh..wh..opq", ".wh.a", "../outside", "../outside/f", &outside]
            .map(String::from)
            .to_vec(),
    );
    let layers = prop::collection::vec((0..5, path.clone(), path), 1..6);
    let entry = |(kind, path, target): (i32, String, String)| match kind {
        0 => Entry::file(&path, "changed"),
        1 => Entry::folder(&path).owner(1, 1),
        2 => Entry::hard_link(&path, &target),
        _ => Entry::symlink(&path, &target).owner(1, 1),
    };
    let config = Config { cases: 1000, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let check = |plan: Vec<_>| {
        let entries: Vec<_> = plan.into_iter().map(entry).collect();
        let tar = Layer::with_compression(&entries, Compression::None).tar;
        let folder = TempDir::new_in(node.disk.path()).unwrap();
        let _ = unpack(&mut &tar[..], folder.path());
        assert_untouched();
        Ok(())
    };
    runner.run(&layers, check).unwrap();
}
