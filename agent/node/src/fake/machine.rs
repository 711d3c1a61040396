//! A machine whose disk is a map.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_runtime::{Room, Usage};
use http::{Request, Response, Version};
use parking_lot::Mutex;

use crate::{EmptyDir, Facts, HostFile, HostPathType, Machine, Ownership, Projection, machine::Levels, record};

const REQUESTS_KEPT: usize = 100;

pub struct FakeMachine {
    address: IpAddr,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    boots: u32,
    size: Option<(u64, u64)>,
    records: BTreeMap<String, Vec<u8>>,
    /// Removed since the last save, so a power cut brings them back.
    removed: BTreeMap<String, Vec<u8>>,
    saves: usize,
    save_time: Duration,
    is_full: bool,
    folders: BTreeSet<String>,
    /// By UID and name.
    projections: BTreeMap<(String, String), Projection>,
    empty_dirs: BTreeMap<(String, String), EmptyDir>,
    written: BTreeMap<(String, String), Vec<u8>>,
    /// By folder.
    sizes: BTreeMap<PathBuf, Room>,
    levels: Levels,
    host_paths: BTreeSet<PathBuf>,
    provisioned: BTreeSet<String>,
    groups: BTreeMap<PathBuf, Ownership>,
    ports: BTreeMap<u16, u16>,
    requests: VecDeque<String>,
}

impl FakeMachine {
    pub fn new(address: IpAddr) -> Self {
        Self { address, state: Mutex::default() }
    }

    pub fn set_size(&self, cpus: u64, memory_bytes: u64) {
        self.state.lock().size = Some((cpus, memory_bytes));
    }

    /// How many records have been written.
    pub fn saves(&self) -> usize {
        self.state.lock().saves
    }

    /// How long a save takes to return. It is durable from its beginning.
    pub fn set_save_time(&self, time: Duration) {
        self.state.lock().save_time = time;
    }

    /// While the disk is full, no record can be saved.
    pub fn set_full(&self, is_full: bool) {
        self.state.lock().is_full = is_full;
    }

    /// Cuts a pod's record short.
    pub fn damage_record(&self, uid: &str) {
        self.state.lock().records.get_mut(uid).into_iter().for_each(|bytes| bytes.truncate(bytes.len() / 2));
    }

    /// What a pod's volume was last given.
    pub fn projection(&self, uid: &str, name: &str) -> Option<Projection> {
        self.state.lock().projections.get(&(uid.into(), name.into())).cloned()
    }

    pub fn empty_dir(&self, uid: &str, name: &str) -> Option<EmptyDir> {
        self.state.lock().empty_dirs.get(&(uid.into(), name.into())).copied()
    }

    /// Fills a writable file, as a container would.
    pub fn write_pod_file(&self, uid: &str, name: &str, bytes: &[u8]) {
        self.state.lock().written.insert((uid.into(), name.into()), bytes.into());
    }

    pub fn set_volume_bytes(&self, uid: &str, name: &str, bytes: u64) {
        self.set_room_taken(self.volume_path(uid, name), Room { bytes, inodes: 1 });
    }

    pub fn set_room_taken(&self, folder: PathBuf, room: Room) {
        self.state.lock().sizes.insert(folder, room);
    }

    /// Until this is called, nothing is ever short.
    pub fn set_levels(&self, levels: Levels) {
        self.state.lock().levels = levels;
    }

    pub fn add_host_path(&self, path: &str) {
        self.state.lock().host_paths.insert(path.into());
    }

    /// The names of the provisioned volumes that have a folder.
    pub fn provisioned(&self) -> Vec<String> {
        self.state.lock().provisioned.iter().cloned().collect()
    }

    /// How a folder was last handed to a group.
    pub fn ownership(&self, folder: &str) -> Option<Ownership> {
        self.state.lock().groups.get(Path::new(folder)).copied()
    }

    /// Makes this port of every address answer with an HTTP status, and serve gRPC if that is 200. Other ports refuse
    /// connections.
    pub fn listen(&self, port: u16, status: u16) {
        self.state.lock().ports.insert(port, status);
    }

    /// The URLs of the latest requests, oldest first.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.iter().cloned().collect()
    }

    fn status_at(&self, port: u16) -> io::Result<u16> {
        Ok(self.state.lock().ports.get(&port).copied().ok_or(io::ErrorKind::ConnectionRefused)?)
    }

    pub(super) fn cut_power(&self) {
        let state = &mut *self.state.lock();
        state.boots += 1;
        state.projections.clear();
        state.records.append(&mut state.removed);
    }

    pub(super) fn traces(&self) -> Vec<String> {
        let state = self.state.lock();
        let records = state.records.keys().filter(|name| *name != record::NODE).map(|uid| format!("record {uid}"));
        records.chain(state.folders.iter().map(|uid| format!("folder {uid}"))).collect()
    }

    fn in_pod_folder(&self, uid: &str, name: &str) -> io::Result<PathBuf> {
        self.state.lock().folders.insert(uid.into());
        Ok(self.volume_path(uid, name))
    }
}

#[async_trait]
impl Machine for FakeMachine {
    async fn facts(&self) -> io::Result<Facts> {
        let boot_id = format!("boot-{}", self.state.lock().boots);
        let (cpus, memory_bytes) = self.state.lock().size.unwrap_or((4, 4 << 30));
        let (architecture, session) = ("amd64".into(), boot_id.clone());
        Ok(Facts { cpus, memory_bytes, disk_bytes: 32 << 30, architecture, boot_id, session, ..Facts::default() })
    }

    async fn usage(&self) -> io::Result<Usage> {
        Ok(Usage { cpu_nanos: 1_000_000_000, memory_bytes: 256 << 20 })
    }

    fn levels(&self) -> Levels {
        self.state.lock().levels
    }

    async fn room_taken(&self, folder: &Path) -> io::Result<Room> {
        Ok(self.state.lock().sizes.get(folder).copied().unwrap_or_default())
    }

    fn address(&self) -> IpAddr {
        self.address
    }

    async fn host_file(&self, _: HostFile) -> String {
        String::new()
    }

    async fn records(&self) -> io::Result<BTreeMap<String, Vec<u8>>> {
        Ok(self.state.lock().records.clone())
    }

    async fn save_record(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        let time = {
            let mut state = self.state.lock();
            if state.is_full {
                return Err(io::ErrorKind::StorageFull.into());
            }
            state.saves += 1;
            state.removed.clear();
            state.records.insert(name.into(), bytes);
            state.save_time
        };
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
        Ok(())
    }

    async fn remove_record(&self, name: &str) -> io::Result<()> {
        let state = &mut *self.state.lock();
        state.removed.extend(state.records.remove_entry(name));
        Ok(())
    }

    async fn ensure_pod_file(&self, uid: &str, name: &str, _: String) -> io::Result<PathBuf> {
        self.in_pod_folder(uid, name)
    }

    async fn ensure_writable_file(&self, uid: &str, name: &str) -> io::Result<PathBuf> {
        self.in_pod_folder(uid, name)
    }

    async fn empty_pod_file(&self, uid: &str, name: &str) -> io::Result<()> {
        self.state.lock().written.remove(&(uid.into(), name.into()));
        self.in_pod_folder(uid, name).map(drop)
    }

    async fn read_pod_file(&self, uid: &str, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = self.state.lock().written.get(&(uid.into(), name.into())).cloned().unwrap_or_default();
        Ok(bytes.split_off(bytes.len().saturating_sub(limit.try_into().unwrap_or(usize::MAX))))
    }

    async fn volume_bytes(&self, uid: &str, name: &str) -> io::Result<u64> {
        Ok(self.room_taken(&self.volume_path(uid, name)).await?.bytes)
    }

    async fn ensure_empty_dir(&self, uid: &str, name: &str, how: EmptyDir) -> io::Result<PathBuf> {
        self.state.lock().empty_dirs.insert((uid.into(), name.into()), how);
        self.in_pod_folder(uid, name)
    }

    fn volume_path(&self, uid: &str, name: &str) -> PathBuf {
        Path::new("/fake/pods").join(uid).join(name)
    }

    async fn project(&self, uid: &str, name: &str, projection: Projection) -> io::Result<()> {
        self.state.lock().projections.insert((uid.into(), name.into()), projection);
        self.in_pod_folder(uid, name).map(drop)
    }

    async fn projected_files(&self, uid: &str, name: &str) -> io::Result<Option<BTreeMap<PathBuf, Bytes>>> {
        let files = self.projection(uid, name).map(|projection| projection.files.into_iter());
        Ok(files.map(|files| files.map(|(path, file)| (path, file.bytes)).collect()))
    }

    async fn ensure_host_path(&self, path: &Path, kind: HostPathType) -> io::Result<()> {
        let creates =
            matches!(kind, HostPathType::Unchecked | HostPathType::DirectoryOrCreate | HostPathType::FileOrCreate);
        if creates || self.state.lock().host_paths.contains(path) {
            Ok(())
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    async fn ensure_provisioned(&self, name: &str) -> io::Result<PathBuf> {
        self.state.lock().provisioned.insert(name.into());
        Ok(Path::new("/fake/volumes").join(name))
    }

    async fn erase_provisioned(&self, name: &str) -> io::Result<()> {
        self.state.lock().provisioned.remove(name);
        Ok(())
    }

    async fn set_group(&self, folder: &Path, how: Ownership) -> io::Result<()> {
        self.state.lock().groups.insert(folder.into(), how);
        Ok(())
    }

    async fn pod_folders(&self) -> io::Result<Vec<String>> {
        Ok(self.state.lock().folders.iter().cloned().collect())
    }

    async fn remove_pod_folder(&self, uid: &str) -> io::Result<()> {
        let mut state = self.state.lock();
        state.folders.remove(uid);
        state.projections.retain(|(owner, _), _| owner != uid);
        state.empty_dirs.retain(|(owner, _), _| owner != uid);
        state.written.retain(|(owner, _), _| owner != uid);
        state.sizes.retain(|folder, _| !folder.starts_with(self.volume_path(uid, "")));
        Ok(())
    }

    async fn connect(&self, _: &str, port: u16) -> io::Result<()> {
        self.status_at(port).map(drop)
    }

    async fn exchange(&self, request: Request<Bytes>) -> io::Result<Response<Vec<u8>>> {
        {
            let requests = &mut self.state.lock().requests;
            if requests.len() == REQUESTS_KEPT {
                requests.pop_front();
            }
            requests.push_back(request.uri().to_string());
        }
        let status = self.status_at(request.uri().port_u16().unwrap_or(80))?;
        let answer = match request.version() {
            Version::HTTP_2 => Response::builder().header("grpc-status", 0).body(vec![
                0,
                0,
                0,
                0,
                2,
                8,
                if status == 200 { 1 } else { 2 },
            ]),
            _ => Response::builder().status(status).body(Vec::new()),
        };
        answer.map_err(io::Error::other)
    }
}
