//! Archives of every form, whole and damaged, and the folder that they are put in.

use std::{fs::File, io::Write, os::fd::OwnedFd, sync::Arc};

use coracle_testkit::{Compression, architecture, blob_entry, digest, docker_save, oci_layout, tar_of};

use super::*;

pub fn stacked(top: &str) -> TestImage {
    TestImage::default().layer(layer_of("[base")).layer(layer_of(top))
}

impl Node {
    pub fn import_bytes(&self, bytes: &[u8], name: Option<&str>) -> Result<Vec<String>, ImageError> {
        fs::write(self.path("archive"), bytes).unwrap();
        self.store.import(&File::open(self.path("archive")).unwrap(), name)
    }

    pub fn import(&self, entries: &[Entry]) {
        self.import_bytes(&tar_of(entries, Compression::None), None).unwrap();
    }

    /// The files in the image's layers.
    pub async fn files(&self, reference: &str) -> Vec<String> {
        let image = self.store.find(reference).await.unwrap();
        image.iter().flat_map(|image| &image.layers).flat_map(|layer| names(layer)).collect()
    }

    fn assert_empty(&self) {
        for folder in ["store/layers", "store/images", "store/tmp"] {
            assert_eq!(names(&self.path(folder)), [""; 0], "{folder}");
        }
    }
}

#[tokio::test]
async fn both_forms_are_imported_in_any_order_and_compression_from_a_file_or_a_pipe() {
    let Some(node) = Node::start() else { return };
    let (a, b) = (stacked("a"), stacked("b"));
    let forms = [
        oci_layout(&[("a:1", &a), ("a:2", &a), ("r.test/b:1", &b)]),
        docker_save(&[(&["a:1", "a:2"], &a), (&["r.test/b:1"], &b)]),
    ];
    for mut entries in forms {
        for (compression, is_piped) in [
            (Compression::None, false),
            (Compression::Gzip, true),
            (Compression::Zstd, false),
            (Compression::None, true),
        ] {
            entries.reverse();
            let bytes = tar_of(&entries, compression);
            if is_piped {
                let (reader, mut writer) = std::io::pipe().unwrap();
                std::thread::spawn(move || writer.write_all(&bytes));
                node.store.import(&OwnedFd::from(reader).into(), None).unwrap();
            } else {
                node.import_bytes(&bytes, None).unwrap();
            }
            for (reference, top) in [("a:1", "a"), ("a:2", "a"), ("r.test/b:1", "b")] {
                assert_eq!(node.files(reference).await, ["[base", top]);
                node.store.remove(reference).await.unwrap();
            }
            node.assert_empty();
        }
    }
}

#[tokio::test]
async fn of_an_index_only_this_machines_build_is_needed_or_unpacked() {
    let Some(node) = Node::start() else { return };
    let [ours, theirs, absent] = ["ours", "theirs", "absent"].map(|name| TestImage::default().layer(layer_of(name)));
    let built = [(&absent, "s390x"), (&theirs, "mips"), (&ours, architecture())].map(|(image, architecture)| {
        let mut entry = image.descriptor();
        entry["platform"] = json!({"os": "linux", "architecture": architecture});
        entry
    });
    let inner = json!({"schemaVersion": 2, "manifests": built}).to_string().into_bytes();
    let annotations = json!({"io.containerd.image.name": "r.test/app:1", "org.opencontainers.image.ref.name": "1"});
    let index = json!({"manifests": [{"digest": digest(&inner), "size": inner.len(), "annotations": annotations}]});
    let mut entries = vec![Entry::file("./index.json", index.to_string()), blob_entry(&inner)];
    entries.extend(theirs.blobs());
    let error = node.import_bytes(&tar_of(&entries, Compression::None), None).unwrap_err().to_string();
    assert!(error.contains("only for [linux/mips]"), "{error}");
    entries.extend(ours.blobs());
    node.import(&entries);
    assert_eq!(node.files(&format!("r.test/app@{}", digest(&inner))).await, ["ours"]);
    assert_eq!(names(&node.path("store/layers")).len(), 1);
}

#[tokio::test]
async fn an_image_without_a_name_needs_one() {
    let Some(node) = Node::start() else { return };
    let (a, b) = (stacked("a"), stacked("b"));
    for (entries, given, expected) in [
        (docker_save(&[(&[], &a)]), None, Err("--image-name")),
        (oci_layout(&[("7", &a)]), None, Err("--image-name")),
        (oci_layout(&[("", &a), ("", &b)]), Some("x:1"), Err("several images without names")),
        (oci_layout(&[("", &a)]), Some("X"), Err("invalid reference")),
        (docker_save(&[(&[], &a)]), Some("x:1"), Ok("x:1")),
        (oci_layout(&[("7", &a), ("8", &b)]), Some("x"), Ok("x:7")),
        (oci_layout(&[("own:1", &a)]), Some("more:1"), Ok("more:1")),
    ] {
        match (node.import_bytes(&tar_of(&entries, Compression::None), given), expected) {
            (Ok(_), Ok(reference)) => assert_eq!(node.files(reference).await, ["[base", "a"]),
            (Err(error), Err(reason)) => assert!(error.to_string().contains(reason), "{error}"),
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn a_damaged_archive_or_a_full_disk_leaves_nothing() {
    let Some(node) = Node::start() else { return };
    let plain = |content: Vec<u8>| Layer::with_compression(&[Entry::file("f", content)], Compression::None);
    let image = stacked("a").layer(plain(b"CONTENT".into())).set("User", "SETTING");
    for entries in [oci_layout(&[("a:1", &image)]), docker_save(&[(&["a:1"], &image)])] {
        let whole = tar_of(&entries, Compression::None);
        for word in [b"CONTENT", b"SETTING"] {
            let mut bytes = whole.clone();
            bytes[whole.windows(7).position(|window| window == word).unwrap()] ^= 1;
            assert!(node.import_bytes(&bytes, None).unwrap_err().to_string().contains("has the digest"));
        }
        let (end, packed) = (whole.iter().rposition(|&byte| byte != 0).unwrap(), tar_of(&entries, Compression::Gzip));
        for cut in (0..end)
            .step_by(211)
            .map(|end| &whole[..end])
            .chain((0..packed.len()).step_by(37).map(|end| &packed[..end]))
        {
            assert!(node.import_bytes(cut, None).is_err(), "{} bytes", cut.len());
        }
        node.assert_empty();
    }
    let huge = stacked("a").layer(plain(vec![1; 17 << 20]));
    let error = node.import_bytes(&tar_of(&oci_layout(&[("a:1", &huge)]), Compression::None), None).unwrap_err();
    assert!(error.to_string().contains("free some space"), "{error}");
    node.assert_empty();
}

#[tokio::test]
async fn an_archive_in_the_folder_is_imported_when_whole_and_again_only_after_a_change_or_damage() {
    let Some(node) = Node::start() else { return };
    let (folder, archive) = (node.path("inbox"), |top| {
        tar_of(&oci_layout(&[("app:1", &stacked(top)), ("extra:1", &stacked("x"))]), Compression::Gzip)
    });
    let boot = async |steps: &dyn Fn(), wanted: &str| {
        let store = Arc::new(ImageStore::open(node.path("store")).unwrap());
        let check = async {
            steps();
            store.arrival(wanted).await;
        };
        tokio::select! {
            biased;
            never = store.tend(folder.clone()) => match never {},
            outcome = tokio::time::timeout(Duration::from_secs(60), check) => outcome.unwrap(),
        }
    };
    // Archives are taken in the order of their names, so the arrival of this one shows that the others were seen.
    let last = |name: &str| {
        fs::write(folder.join("z.tar"), tar_of(&oci_layout(&[(name, &stacked("z"))]), Compression::None)).unwrap()
    };

    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a-bad.tar"), "junk").unwrap();
    let mut open = File::create(folder.join("app.tgz")).unwrap();
    open.write_all(&archive("one")).unwrap();
    boot(&|| last("z:1"), "z:1").await;
    assert_eq!(node.files("app:1").await, [""; 0]);
    drop(open);
    boot(&|| last("z:2"), "z:2").await;
    assert_eq!(node.files("app:1").await, ["[base", "one"]);

    node.store.remove("extra:1").await.unwrap();
    boot(&|| last("z:3"), "z:3").await;
    assert_eq!(node.files("extra:1").await, [""; 0]);

    fs::write(node.store.disk.record_path("docker.io/library/app:1"), "").unwrap();
    boot(&|| last("z:4"), "z:4").await;
    assert_eq!(node.files("app:1").await, ["[base", "one"]);
    fs::write(folder.join("app.tgz"), archive("two")).unwrap();
    boot(&|| last("z:5"), "z:5").await;
    assert_eq!(node.files("app:1").await, ["[base", "two"]);
}
