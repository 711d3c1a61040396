//! An ext4 file system in a file, which can lose what was not synced. The caller has a mount namespace of its own.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    process::Command,
};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::device::wait_until;

const SIZE: u64 = 512 << 20;
const LOOP_CONTROL: &str = "/dev/loop-control";
// From linux/loop.h and linux/ext4.h.
const LOOP_CTL_GET_FREE: u32 = 0x4c82;
const LOOP_CONFIGURE: u32 = 0x4c0a;
const LO_FLAGS_AUTOCLEAR: u32 = 4;
const EXT4_IOC_SHUTDOWN: u32 = 0x8004_587d;
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;

/// `struct loop_config`, with names for only the fields that are set.
#[repr(C, align(8))]
struct LoopConfig {
    file: i32,
    before: [u32; 14],
    flags: u32,
    after: [u32; 60],
}

/// Makes an empty file system, or says what this machine lacks.
pub fn format(image: &Path) -> Result<(), &'static str> {
    File::open(LOOP_CONTROL).map_err(|_| "loop devices")?;
    File::create(image).unwrap().set_len(SIZE).unwrap();
    let mkfs = ["/sbin", "/usr/sbin", "/usr/bin"].map(|folder| Path::new(folder).join("mkfs.ext4"));
    let mkfs = mkfs.iter().find(|path| path.exists()).ok_or("mkfs.ext4")?;
    assert!(Command::new(mkfs).args(["-q", "-m0", "-Elazy_itable_init=0"]).arg(image).status().unwrap().success());
    Ok(())
}

/// Mounted until it is dropped.
pub struct Disk {
    /// While this is open, the device cannot be given to another file.
    device: File,
    device_path: PathBuf,
    folder: PathBuf,
}

impl Disk {
    pub fn mount(image: &Path, folder: PathBuf) -> Self {
        let (device, device_path) = attach(image);
        fs::create_dir_all(&folder).unwrap();
        // By default ext4 covers for programs that rename a file without syncing it. Other file systems do not.
        mount(Some(&device_path), &folder, Some("ext4"), MsFlags::empty(), Some("noauto_da_alloc")).unwrap();
        Self { device, device_path, folder }
    }

    /// Commits the journal, as any other program's sync would: new names are then durable, and their contents are not.
    pub fn commit_names(&self) {
        let mut file = File::create(self.folder.join("bystander")).unwrap();
        file.write_all(b"x").and_then(|()| file.sync_all()).unwrap();
    }

    pub fn sync(&self) {
        nix::unistd::syncfs(self.open().unwrap()).unwrap();
    }

    /// From now on nothing reaches the disk, and every write fails.
    pub fn drop_unsynced_writes(&self) {
        let (folder, how) = (self.open().unwrap(), EXT4_GOING_FLAGS_NOLOGFLUSH);
        // SAFETY: this request reads one `u32`, which outlives the call.
        let outcome = unsafe { libc::ioctl(folder.as_raw_fd(), EXT4_IOC_SHUTDOWN as _, &raw const how) };
        assert_eq!(outcome, 0, "cannot shut the file system down: {}", io::Error::last_os_error());
    }

    /// The descriptor itself is checked, so no change of mounts can turn a request on another file system.
    fn open(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)?;
        if folder.metadata()?.dev() != self.device.metadata()?.rdev() {
            return Err(io::Error::other(format!("{} is not on the test's loop device", self.folder.display())));
        }
        Ok(folder)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = umount2(&self.folder, MntFlags::MNT_DETACH);
        // The namespaces of dead processes let go a little later, and the image must not be mounted twice.
        let exclusive = || File::options().read(true).custom_flags(libc::O_EXCL).open(&self.device_path);
        wait_until("the file system is released", || exclusive().is_ok());
    }
}

/// The device frees itself when its last user is gone, even if the test is killed.
fn attach(image: &Path) -> (File, PathBuf) {
    let open = |path: &Path| File::options().read(true).write(true).open(path).unwrap();
    let (control, image) = (open(LOOP_CONTROL.as_ref()), open(image));
    let config = LoopConfig { file: image.as_raw_fd(), before: [0; 14], flags: LO_FLAGS_AUTOCLEAR, after: [0; 60] };
    for _ in 0..100 {
        // SAFETY: this request takes no argument.
        let number = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) };
        assert!(number >= 0, "no loop device is free: {}", io::Error::last_os_error());
        let path = PathBuf::from(format!("/dev/loop{number}"));
        let device = open(&path);
        // SAFETY: this request reads one `loop_config`, which outlives the call.
        if unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &raw const config) } == 0 {
            return (device, path);
        }
        let error = io::Error::last_os_error();
        assert_eq!(error.kind(), ErrorKind::ResourceBusy, "cannot set up {}: {error}", path.display());
    }
    panic!("others took every free loop device first");
}
