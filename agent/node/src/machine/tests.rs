use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::{MetadataExt, symlink},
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
        ("169.254.1.1", "usb0"),
        ("192.0.2.1", "eth0"),
        ("192.0.2.9", "wlan0"),
    ];
    let route = |link, metric| format!("{link}\t00000000\t010200C0\t0003\t0\t0\t{metric}\t00000000\t0\t0\t0\n");
    for (count, routes, address) in [
        (5, route("eth0", 600) + &route("wlan0", 50), "192.0.2.9"),
        (5, String::new(), "192.0.2.1"),
        (3, String::new(), "169.254.1.1"),
        (2, String::new(), "127.0.0.1"),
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
            let how = EmptyDir { memory_bytes: Some(8192), group: Some(4000) };
            let volume = machine.ensure_empty_dir("uid", "ram", how).await.unwrap();
            assert!(fs::write(volume.join("big"), [0; 20_000]).is_err());
            machine.ensure_empty_dir("uid", "ram", how).await.unwrap();
            assert_eq!(fs::metadata(volume.join("big")).unwrap().gid(), 4000);

            let (outside, inside) = (folder.path().join("outside"), volume.with_file_name("bound"));
            fs::create_dir_all(outside.join("precious")).and(fs::create_dir(&inside)).unwrap();
            mount(Some(&outside), &inside, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
            machine.remove_pod_folder("uid").await.unwrap();
            assert!(outside.join("precious").exists() && !volume.exists());
        });
    };
    std::thread::scope(|scope| scope.spawn(in_own_namespace).join().unwrap());
}

#[tokio::test]
async fn a_call_returns_the_first_line_of_the_answer() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        let (mut stream, mut request) = (listener.accept().unwrap().0, [0; 3]);
        stream.read_exact(&mut request).and(stream.write_all(b"HTTP/1.1 204 No Content\r\nMore: x\r\n\r\n")).unwrap();
        request
    });
    assert_eq!(machine().0.call("127.0.0.1", port, b"GET").await.unwrap(), "HTTP/1.1 204 No Content");
    assert_eq!(&server.join().unwrap(), b"GET");
}
