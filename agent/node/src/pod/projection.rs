//! The files of configMap, secret, downwardAPI and projected volumes. The first three are treated as a projected volume
//! with one source. Nothing here does I/O.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use bytes::Bytes;
use k8s_openapi::api::core::v1::{
    ConfigMapProjection, DownwardAPIProjection, KeyToPath, Pod, SecretProjection, ServiceAccountTokenProjection,
    Volume, VolumeProjection,
};

use super::{containers, downward, spec};
use crate::{
    Facts, ProjectedFile, Projection,
    feed::{Copies, Reference, Token},
};

/// What the server calls the volume that it adds to every pod.
pub const AUTOMATIC_PREFIX: &str = "kube-api-access-";
/// What a pod's volumes may hold, in equal shares. They are in memory, and one key can be named any number of times.
const MAX_POD_BYTES: usize = 128 << 20;
/// The least that a file takes of it.
const PAGE: usize = 4096;

pub struct Recipe {
    pub name: String,
    sources: Vec<VolumeProjection>,
    default_mode: Option<i32>,
}

/// Why a volume's files cannot be made.
#[derive(Debug, PartialEq)]
pub enum Lack {
    /// The server has not answered about this yet.
    Awaited(String),
    Broken(String),
}

pub struct Ingredients<'a> {
    pub pod: &'a Pod,
    pub facts: &'a Facts,
    pub copies: &'a Copies,
    /// One for each of [`Recipe::tokens`].
    pub tokens: &'a [Token],
}

pub fn is_projected(volume: &Volume) -> bool {
    volume.projected.is_some()
        || volume.config_map.is_some()
        || volume.secret.is_some()
        || volume.downward_api.is_some()
}

/// Of the volumes that some container mounts.
pub fn recipes(pod: &Pod) -> Vec<Recipe> {
    super::mounted_volumes(pod).filter(|volume| is_projected(volume)).cloned().map(Recipe::new).collect()
}

impl Recipe {
    fn new(volume: Volume) -> Self {
        let (mut only, mut default_mode) = (VolumeProjection::default(), None);
        if let Some(map) = volume.config_map {
            only.config_map = Some(ConfigMapProjection { name: map.name, items: map.items, optional: map.optional });
            default_mode = map.default_mode;
        } else if let Some(secret) = volume.secret {
            let name = secret.secret_name.unwrap_or_default();
            only.secret = Some(SecretProjection { name, items: secret.items, optional: secret.optional });
            default_mode = secret.default_mode;
        } else if let Some(downward) = volume.downward_api {
            only.downward_api = Some(DownwardAPIProjection { items: downward.items });
            default_mode = downward.default_mode;
        }
        let (sources, default_mode) = match volume.projected {
            Some(projected) => (projected.sources.unwrap_or_default(), projected.default_mode),
            None => (vec![only], default_mode),
        };
        Self { name: volume.name, sources, default_mode }
    }

    /// Nobody asked for it, so a pod need not wait for it while the server is away.
    pub fn is_automatic(&self) -> bool {
        self.name.starts_with(AUTOMATIC_PREFIX)
    }

    pub fn references(&self) -> impl Iterator<Item = Reference> {
        self.sources.iter().filter_map(|source| Some(object_of(source)?.0))
    }

    pub fn tokens(&self) -> impl Iterator<Item = &ServiceAccountTokenProjection> {
        self.sources.iter().filter_map(|source| source.service_account_token.as_ref())
    }

    /// The files of the sources that can give theirs, and what the first of the others lacks. A later source replaces
    /// the files of an earlier one.
    pub fn render(&self, with: &Ingredients) -> (Projection, Option<Lack>) {
        let group = super::fs_group(with.pod);
        let mut made = Projection { group, mount_points: self.mount_points(with.pod), ..Projection::default() };
        let mut tokens = with.tokens.iter();
        let volumes = spec(with.pod).volumes.iter().flatten().filter(|volume| is_projected(volume)).count();
        let mut room = MAX_POD_BYTES / volumes.max(1);
        let lacks =
            self.sources.iter().filter_map(|source| self.add(&mut made, &mut room, source, with, &mut tokens).err());
        let lacks: Vec<_> = lacks.collect();
        (made, lacks.into_iter().min_by_key(|lack| matches!(lack, Lack::Awaited(_))))
    }

    fn add(
        &self,
        made: &mut Projection,
        room: &mut usize,
        source: &VolumeProjection,
        with: &Ingredients,
        tokens: &mut std::slice::Iter<Token>,
    ) -> Result<(), Lack> {
        let has_group = made.group.is_some();
        let mut put = |path: &str, bytes: Bytes, mode: Option<i32>, user: Option<u32>| {
            *room = room.checked_sub(bytes.len().max(PAGE)).ok_or_else(|| {
                let most = MAX_POD_BYTES >> 20;
                Lack::Broken(format!("its files exceed its share of a pod's {most} MiB; mount fewer items"))
            })?;
            let mode = mode.or(self.default_mode).unwrap_or(0o644).cast_unsigned() & 0o777;
            let file = ProjectedFile { bytes, mode: if has_group { mode | 0o440 } else { mode }, user };
            made.files.insert(file_path(path).map_err(Lack::Broken)?, file);
            Ok(())
        };
        if let Some(wanted) = &source.service_account_token {
            let token = match tokens.next().unwrap_or(&Token::Awaited) {
                Token::Issued(token) => token.clone(),
                Token::Awaited => return Err(Lack::Awaited("a token".into())),
                Token::Unavailable(why) => return Err(Lack::Awaited(format!("a token ({why})"))),
                Token::Refused(why) => return Err(Lack::Broken(format!("failed to fetch token: {why}"))),
            };
            // If it is known who must read it, nobody else may.
            let user = common_user(with.pod);
            put(&wanted.path, token, (has_group || user.is_some()).then_some(0o600), user)?;
        }
        for item in source.downward_api.iter().flat_map(|downward| downward.items.iter().flatten()) {
            let text = match &item.resource_field_ref {
                Some(selector) => downward::resource(with.pod, with.facts, None, selector),
                None => downward::field(with.pod, item.field_ref.as_ref().map_or("", |field| &field.field_path)),
            };
            put(&item.path, text.map_err(Lack::Broken)?.into(), item.mode, None)?;
        }
        let Some((reference, items, is_optional)) = object_of(source) else { return Ok(()) };
        let content = match with.copies.get(&reference) {
            None => return Err(Lack::Awaited(reference.to_string())),
            Some(None) if is_optional => return Ok(()),
            Some(None) => return Err(Lack::Broken(format!("{reference} not found"))),
            Some(Some(content)) => content,
        };
        let all = content.keys().filter(|_| items.is_empty()).map(|key| (key, key, None));
        for (key, path, mode) in items.iter().map(|item| (&item.key, &item.path, item.mode)).chain(all) {
            match content.get(key) {
                Some(bytes) => put(path, Bytes::copy_from_slice(bytes), mode, None)?,
                None if is_optional => {}
                None => return Err(Lack::Broken(format!("{reference} has no key {key:?}"))),
            }
        }
        Ok(())
    }

    /// Where containers mount something else inside this volume. The runtime cannot make those folders, as the volume
    /// is read-only by then.
    fn mount_points(&self, pod: &Pod) -> BTreeSet<PathBuf> {
        let mut points = BTreeSet::new();
        for mounts in super::mount_lists(pod) {
            let target = |path: &str| Path::new("/").join(path);
            for outer in mounts.iter().filter(|mount| mount.name == self.name).map(|mount| target(&mount.mount_path)) {
                let inner = mounts.iter().map(|mount| target(&mount.mount_path));
                points.extend(inner.filter_map(|inner| file_path(inner.strip_prefix(&outer).ok()?.to_str()?).ok()));
            }
        }
        points
    }
}

/// The object that a source names, its items, and whether it is optional.
fn object_of(source: &VolumeProjection) -> Option<(Reference, &[KeyToPath], bool)> {
    let (reference, items, optional) = match (&source.config_map, &source.secret) {
        (Some(map), _) => (Reference::ConfigMap(map.name.clone()), &map.items, map.optional),
        (_, Some(secret)) => (Reference::Secret(secret.name.clone()), &secret.items, secret.optional),
        _ => return None,
    };
    Some((reference, items.as_deref().unwrap_or_default(), optional == Some(true)))
}

/// The server checks paths too, but the node writes them as root. Names that start with `..` are the volume's own.
pub fn file_path(text: &str) -> Result<PathBuf, String> {
    let path: PathBuf = Path::new(text).components().filter(|part| *part != Component::CurDir).collect();
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
    if is_inside && path.to_str().is_some_and(|path| !path.is_empty() && !path.starts_with("..")) {
        Ok(path)
    } else {
        Err(format!("the path {text:?} must name a file inside the volume, and must not start with '..'"))
    }
}

/// The user that all containers are told to run as, if there is one.
fn common_user(pod: &Pod) -> Option<u32> {
    let shared = spec(pod).security_context.as_ref().and_then(|security| security.run_as_user);
    let mut users = containers(pod)
        .map(|(_, one)| one.security_context.as_ref().and_then(|security| security.run_as_user).or(shared));
    let first = users.next()??;
    first.try_into().ok().filter(|_| users.all(|user| user == Some(first)))
}
