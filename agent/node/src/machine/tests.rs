use std::{
    fs,
    io::Write,
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink},
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};

use super::*;

fn machine() -> (LinuxMachine, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (LinuxMachine::new(folder.path().join("the node")), folder)
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

#[tokio::test]
async fn facts_describe_this_machine_and_do_not_change() {
    let (machine, _folder) = machine();
    let facts = machine.facts().await.unwrap();
    assert!(
        facts.cpus > 0 && facts.memory_bytes > 1 << 20 && facts.disk_bytes > 0 && facts.boot_id.len() == 36,
        "{facts:?}"
    );
    assert_eq!(machine.facts().await.unwrap().session, facts.session);
}

#[test]
fn the_address_is_that_of_the_default_route_or_else_any_that_leads_somewhere() {
    let links = [
        ("127.0.0.1", "lo"),
        ("10.42.0.1", "coracle0"),
        ("10.42.0.1", "coracle-vx"),
        ("169.254.1.1", "usb0"),
        ("192.0.2.1", "eth0"),
        ("192.0.2.9", "wlan0"),
    ];
    let route = |link, metric| format!("{link}\t00000000\t010200C0\t0003\t0\t0\t{metric}\t00000000\t0\t0\t0\n");
    for (count, routes, address) in [
        (6, route("eth0", 600) + &route("wlan0", 50), "192.0.2.9"),
        (6, String::new(), "192.0.2.1"),
        (4, String::new(), "169.254.1.1"),
        (3, String::new(), "127.0.0.1"),
    ] {
        let links = links[..count].iter().map(|(address, link)| (address.parse().unwrap(), link.to_string())).collect();
        assert_eq!(facts::choose_address(links, &routes).to_string(), address);
    }
}

#[tokio::test]
async fn records_are_private_and_an_unfinished_save_is_discarded() {
    let (machine, folder) = machine();
    let records = folder.path().join("the node/records");
    for (name, text) in [("a", "old"), ("a", "new"), ("b", "gone")] {
        machine.save_record(name, text.into()).await.unwrap();
    }
    for _ in 0..2 {
        machine.remove_record("b").await.unwrap();
    }
    fs::write(records.join("a.draft"), "torn").unwrap();
    assert_eq!(machine.records().await.unwrap(), [("a".into(), b"new".into())].into());
    assert_eq!((mode(records.join("a")), mode(&records), fs::read_dir(&records).unwrap().count()), (0o600, 0o700, 1));
}

#[tokio::test]
async fn a_host_path_is_created_or_checked_as_its_type_says() {
    use HostPathType::*;
    let (machine, folder) = machine();
    for (name, kind, fits) in [
        ("a/b", Directory, false),
        ("a/b", DirectoryOrCreate, true),
        ("a/b", Directory, true),
        ("a/b", FileOrCreate, false),
        ("a/f", File, false),
        ("a/f", FileOrCreate, true),
        ("a/f", Socket, false),
        ("a/f", Unchecked, true),
        ("c/f", FileOrCreate, false),
    ] {
        let outcome = machine.ensure_host_path(&folder.path().join(name), kind).await;
        assert_eq!(
            outcome.map_err(|error| error.to_string().contains(name)),
            if fits { Ok(()) } else { Err(true) },
            "{name} {kind:?}"
        );
    }
}

#[tokio::test]
async fn removing_a_pods_folder_follows_no_link() {
    let (machine, folder) = machine();
    fs::write(folder.path().join("precious"), "").unwrap();
    let volume = machine.ensure_empty_dir("uid", "scratch", EmptyDir::default()).await.unwrap();
    let hosts = machine.ensure_pod_file("uid", "hosts", "text".into()).await.unwrap();
    assert_eq!((mode(&volume), mode(&hosts), machine.pod_folders().await.unwrap()), (0o777, 0o644, vec!["uid".into()]));
    symlink(folder.path(), volume.join("out")).unwrap();
    for _ in 0..2 {
        machine.remove_pod_folder("uid").await.unwrap();
    }
    assert!(folder.path().join("precious").exists() && machine.pod_folders().await.unwrap().is_empty());
}

#[test]
fn a_memory_volume_is_bounded_and_removal_enters_no_mount() {
    if !nix::unistd::geteuid().is_root() {
        let name = "a_memory_volume_is_bounded_and_removal_enters_no_mount";
        return writeln!(std::io::stderr(), "SKIPPED (needs root): {name}").unwrap();
    }
    let (machine, folder) = machine();
    let in_own_namespace = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>).unwrap();
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let how = EmptyDir { memory_bytes: Some(8192), group: Some(4000), is_shared: false };
            let volume = machine.ensure_empty_dir("uid", "ram", how).await.unwrap();
            assert!(fs::write(volume.join("big"), [0; 20_000]).is_err());
            machine.ensure_empty_dir("uid", "ram", how).await.unwrap();
            assert_eq!(fs::metadata(volume.join("big")).unwrap().gid(), 4000);
            assert_eq!(
                machine.volume_bytes("uid", "ram").await.unwrap(),
                fs::metadata(volume.join("big")).unwrap().len()
            );

            let (outside, inside) = (folder.path().join("outside"), volume.with_file_name("bound"));
            fs::create_dir_all(outside.join("precious")).and(fs::create_dir(&inside)).unwrap();
            mount(Some(&outside), &inside, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
            machine.remove_pod_folder("uid").await.unwrap();
            assert!(outside.join("precious").exists() && !volume.exists());
        });
    };
    std::thread::scope(|scope| scope.spawn(in_own_namespace).join().unwrap());
}

#[test]
fn removal_takes_off_propagated_mounts_and_leaves_the_machines_own() {
    if !nix::unistd::geteuid().is_root() {
        let name = "removal_takes_off_propagated_mounts_and_leaves_the_machines_own";
        return writeln!(std::io::stderr(), "SKIPPED (needs root): {name}").unwrap();
    }
    let (machine, folder) = machine();
    let change = |path: &Path, flags| mount(None::<&str>, path, None::<&str>, flags, None::<&str>).unwrap();
    let tmpfs = |path: &Path| {
        fs::create_dir_all(path).unwrap();
        mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
    };
    let in_own_namespace = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        change(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_PRIVATE);
        let media = folder.path().join("media");
        tmpfs(&media);
        change(&media, MsFlags::MS_SHARED);
        tmpfs(&media.join("stick"));
        fs::write(media.join("stick/precious"), "").unwrap();
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let how = EmptyDir { is_shared: true, ..EmptyDir::default() };
            machine.ensure_empty_dir("uid", "v", how).await.unwrap();
            let volume = machine.ensure_empty_dir("uid", "v", how).await.unwrap();
            let own = mount_table::read().unwrap().into_iter().filter(|entry| entry.point == volume);
            assert_eq!(own.map(|entry| entry.is_shared).collect::<Vec<_>>(), [true]);

            let inside = volume.join("a b");
            tmpfs(&inside.join("hidden"));
            mount(Some(&media), &inside, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>).unwrap();
            machine.remove_pod_folder("uid").await.unwrap();
            assert!(media.join("stick/precious").exists() && !volume.exists());
        });
    };
    std::thread::scope(|scope| scope.spawn(in_own_namespace).join().unwrap());
}

#[tokio::test]
async fn only_the_end_of_a_plain_file_is_read_and_emptying_renews_it() {
    let (machine, folder) = machine();
    assert_eq!(machine.read_pod_file("uid", "log", 4).await.unwrap(), b"");
    let log = machine.ensure_writable_file("uid", "log").await.unwrap();
    fs::File::options().write(true).open(&log).unwrap().write_all_at(b"the end", 1 << 36).unwrap();
    assert_eq!(machine.read_pod_file("uid", "log", 3).await.unwrap(), b"end");
    fs::set_permissions(&log, fs::Permissions::from_mode(0o400)).unwrap();
    machine.empty_pod_file("uid", "log").await.unwrap();
    assert_eq!((machine.read_pod_file("uid", "log", 3).await.unwrap(), mode(&log)), (vec![], 0o666));

    fs::write(folder.path().join("precious"), "text").unwrap();
    symlink(folder.path().join("precious"), log.with_file_name("link")).unwrap();
    nix::unistd::mkfifo(&log.with_file_name("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for name in ["link", "pipe"] {
        assert!(machine.read_pod_file("uid", name, 4).await.is_err(), "{name}");
        machine.empty_pod_file("uid", name).await.unwrap();
    }
    assert_eq!(fs::read(folder.path().join("precious")).unwrap(), b"text");
}

#[tokio::test]
async fn a_volume_is_charged_once_for_each_block_that_is_in_it() {
    let (machine, folder) = machine();
    assert_eq!(machine.volume_bytes("uid", "v").await.unwrap(), 0);
    let volume = machine.ensure_empty_dir("uid", "v", EmptyDir::default()).await.unwrap();
    let noise: Vec<_> = std::iter::repeat_with(noise()).take(1 << 20).collect();
    fs::create_dir_all(volume.join("d/".repeat(2 * usage::DEEPEST))).unwrap();
    fs::write(volume.join("d/d/file"), &noise).and(fs::write(folder.path().join("outside"), &noise)).unwrap();
    fs::hard_link(volume.join("d/d/file"), volume.join("again")).and(symlink(&folder, volume.join("out"))).unwrap();
    fs::File::create(volume.join("hole")).unwrap().set_len(1 << 30).unwrap();
    assert_eq!(machine.volume_bytes("uid", "v").await.unwrap() >> 20, 1);
}

fn noise() -> impl FnMut() -> u8 {
    let mut state = 1u64;
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    }
}

#[tokio::test]
async fn usage_is_busy_time_and_the_working_set() {
    let memory = "MemTotal: 100 kB\nMemFree: 30 kB\nInactive: 1 kB\nInactive(file): 20 kB\n";
    let usage = facts::usage_from("cpu  1 2 4 1000 1000 8 16 1000 1000 0\ncpu0 1\n", memory).unwrap();
    assert_eq!((usage.cpu_nanos, usage.memory_bytes), (310_000_000, 50 << 10));
    assert!(machine().0.usage().await.unwrap().memory_bytes > 0);
}

#[tokio::test]
async fn an_answer_is_read_in_any_framing_and_within_bounds() {
    let read = async |bytes: &[u8]| calls::read_answer(&mut &bytes[..]).await.map_err(|error| error.to_string());
    let (ok, long) = ("HTTP/1.1 200 OK\r\n", "x".repeat(100_000));
    let chunked = format!("{ok}Transfer-Encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n");
    for (text, expected) in [
        ("HTTP/1.0 200\n\nhello".to_owned(), Ok((200, "hello"))),
        (format!("HTTP/1.1 100 Continue\r\n\r\n{ok}content-length: 2\r\n\r\nhello"), Ok((200, "he"))),
        ("HTTP/1.1 204 No Content\r\nContent-Length: 9\r\n\r\n".to_owned(), Ok((204, ""))),
        (chunked.clone(), Ok((200, "hello"))),
        (format!("{ok}\r\n{long}"), Ok((200, &long[..MAX_BODY]))),
        (format!("{ok}Transfer-Encoding: chunked\r\n\r\nffffff\r\n{long}"), Ok((200, &long[..MAX_BODY]))),
        (format!("{ok}Content-Length: 9\r\n\r\nhello"), Err("unexpected EOF")),
        (format!("{ok}X: {long}\r\n\r\n"), Err("the answer's headers are too long")),
        ("SSH-2.0\r\n".to_owned(), Err("malformed HTTP response \"SSH-2.0\"")),
        (String::new(), Err("EOF")),
    ] {
        let found = read(text.as_bytes()).await.map(|answer| (answer.status().as_u16(), answer.into_body()));
        assert_eq!(found, expected.map(|(code, body)| (code, body.into())).map_err(str::to_owned), "{text:.80}");
    }
    let mut next = noise();
    for _ in 0..2000 {
        let mut damaged = chunked.clone().into_bytes();
        damaged[usize::from(next()) % chunked.len()] = next();
        assert!(read(&damaged).await.ok().is_none_or(|answer| answer.body().len() < damaged.len()));
    }
}

#[tokio::test]
async fn a_provisioned_folder_is_made_once_and_its_erasure_touches_nothing_outside() {
    let (machine, folder) = machine();
    let (volumes, outside) = (folder.path().join("volumes"), folder.path().join("outside"));
    machine.erase_provisioned("a").await.unwrap();
    let path = machine.ensure_provisioned("a").await.unwrap();
    assert_eq!((&path, mode(&path), mode(&volumes)), (&volumes.join("a"), 0o777, 0o700));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
    assert_eq!(mode(machine.ensure_provisioned("a").await.unwrap()), 0o700);

    fs::create_dir(&outside).and(fs::write(outside.join("file"), "kept")).unwrap();
    symlink(&outside, path.join("link")).and(symlink(&outside, volumes.join("b"))).unwrap();
    for name in ["", ".", "..", "../outside", outside.to_str().unwrap()] {
        assert!(machine.erase_provisioned(name).await.is_err() && machine.ensure_provisioned(name).await.is_err());
    }
    machine.erase_provisioned("a").await.and(machine.erase_provisioned("b").await).unwrap();
    assert_eq!(fs::read_dir(&volumes).unwrap().count(), 0);
    assert!(outside.join("file").exists());
}

#[tokio::test]
async fn a_group_gets_all_in_a_volume_but_nothing_behind_a_link() {
    let (machine, folder) = machine();
    let (top, outside) = (machine.ensure_provisioned("a").await.unwrap(), folder.path().join("outside"));
    let file = top.join("inner/file");
    let restrict = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o400)).unwrap();
    fs::create_dir(top.join("inner")).and(fs::write(&file, "")).and(fs::write(&outside, "")).unwrap();
    symlink(&outside, top.join("link")).unwrap();
    [&file, &outside].into_iter().for_each(|path| restrict(path));
    let own = nix::unistd::getegid().as_raw();
    let group = if nix::unistd::geteuid().is_root() { 4321 } else { own };

    machine.set_group(&top, Ownership { group, trusts_top: true }).await.unwrap();
    assert_eq!((mode(&top), mode(top.join("inner")) & 0o2770, mode(&file)), (0o2777, 0o2770, 0o660));
    assert_eq!(
        (file.metadata().unwrap().gid(), outside.metadata().unwrap().gid(), mode(&outside)),
        (group, own, 0o400)
    );
    restrict(&file);
    for (trusts_top, expected) in [(true, 0o400), (false, 0o660)] {
        machine.set_group(&top, Ownership { group, trusts_top }).await.unwrap();
        assert_eq!(mode(&file), expected);
    }
}
