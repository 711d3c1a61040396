//! The table of contents of an image archive, and the images that it describes: an OCI layout, or the older form
//! of `docker save`. Newer Dockers write both into one archive, and the layout then comes first.

use std::{collections::BTreeMap, io::Read};

use serde::Deserialize;

use super::{
    archive::{Entry, Kind},
    digest::Digest,
    failure::{Failure, Result, printable},
    manifest::{
        Config, Descriptor, LARGEST_DOCUMENT, MOST_NESTED_INDEXES, Machine, Manifest, check_layer_count, parse,
    },
    reference::Reference,
    tree::components,
};

const MOST_ENTRIES: usize = 20_000;
/// For all paths and documents together.
const MOST_MEMORY: usize = 32 << 20;
const MOST_LINKS: usize = 8;

enum Item {
    /// Its content is kept if it may be a JSON document.
    File {
        place: usize,
        size: u64,
        document: Option<Vec<u8>>,
    },
    Link(String),
}

#[derive(Default)]
pub struct Contents {
    items: BTreeMap<String, Item>,
    count: usize,
    memory: usize,
}

pub struct Packed {
    /// The number of its entry in the archive.
    pub place: usize,
    pub size: u64,
    /// The older form states none.
    pub digest: Option<Digest>,
}

pub struct Described {
    pub names: Vec<Reference>,
    /// A tag without a repository, which is all that some tools record.
    bare_tag: Option<String>,
    pub digest: Digest,
    pub config: Config,
    pub layers: Vec<Packed>,
}

/// An entry of the older form's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// Paths are only ever keys of the table, so one that climbs out reaches nothing.
fn normal(path: &str) -> String {
    String::from_utf8_lossy(&components(path.as_bytes()).join(&b'/')).into_owned()
}

fn blob(digest: &Digest) -> String {
    format!("blobs/{}", digest.to_string().replace(':', "/"))
}

fn reference(name: &str) -> Result<Reference> {
    name.parse().map_err(|error: super::ImageError| Failure(error.to_string()))
}

impl Contents {
    /// Takes in the archive's next entry, and reads no more of a layer than its first block.
    pub fn add(&mut self, entry: &Entry, content: &mut dyn Read) -> Result<()> {
        let (path, target) = (normal(&String::from_utf8_lossy(&entry.path)), String::from_utf8_lossy(&entry.target));
        let place = self.count;
        self.count += 1;
        let item = match entry.kind {
            Kind::File => {
                let document = read_document(entry.size, content).map_err(Failure::unreadable)?;
                self.memory += document.as_ref().map_or(0, Vec::len);
                Some(Item::File { place, size: entry.size, document })
            }
            Kind::Symlink => Some(Item::Link(normal(&format!("{path}/../{target}")))),
            Kind::HardLink => Some(Item::Link(normal(&target))),
            _ => None,
        };
        self.memory += 2 * path.len() + target.len();
        if self.count > MOST_ENTRIES || self.memory > MOST_MEMORY {
            return Err(Failure("it holds too many files; save fewer images in each archive".into()));
        }
        self.items.extend(item.map(|item| (path, item)));
        Ok(())
    }

    fn file(&self, path: &str) -> Result<(usize, u64, Option<&[u8]>)> {
        let mut item = self.items.get(&normal(path));
        for _ in 0..MOST_LINKS {
            match item {
                Some(Item::File { place, size, document }) => return Ok((*place, *size, document.as_deref())),
                Some(Item::Link(target)) => item = self.items.get(target),
                None => break,
            }
        }
        Err(Failure(format!("it lacks {}; save or copy it again", printable(path))))
    }

    fn document(&self, path: &str) -> Result<&[u8]> {
        let odd = || Failure(format!("{} is not a JSON document of at most 4 MiB; save it again", printable(path)));
        self.file(path)?.2.ok_or_else(odd)
    }

    fn checked(&self, what: &str, digest: &Digest) -> Result<&[u8]> {
        let bytes = self.document(&blob(digest))?;
        digest.check(what, bytes).map(|()| bytes)
    }

    /// This machine's images, each with at least one name. `given` names those that have none, or else the only one.
    pub fn images(&self, given: Option<&str>) -> Result<Vec<Described>> {
        #[derive(Deserialize)]
        struct Index {
            manifests: Option<Vec<Descriptor>>,
        }
        let optional = |path| self.file(path).is_ok().then(|| self.document(path)).transpose();
        let index: Option<Index> = optional("index.json")?.map(|bytes| parse("index.json", bytes)).transpose()?;
        let saved: Option<Vec<Saved>> =
            optional("manifest.json")?.map(|bytes| parse("manifest.json", bytes)).transpose()?;
        let (index, saved) = (index.and_then(|index| index.manifests).unwrap_or_default(), saved.unwrap_or_default());
        let mut images = if index.is_empty() {
            saved.iter().map(|image| self.saved_image(image)).collect::<Result<_>>()?
        } else {
            self.layout_images(index, &saved)?
        };
        if images.is_empty() {
            return Err(Failure("it holds no image; make it with `docker save`, or as an OCI archive".into()));
        }
        name(&mut images, given)?;
        Ok(images)
    }

    fn saved_image(&self, saved: &Saved) -> Result<Described> {
        let bytes = self.document(&saved.config)?;
        let file_name = saved.config.rsplit(['/', ':']).next().unwrap_or_default();
        if let Some(stated) = Digest::from_hex(file_name.trim_end_matches(".json")) {
            stated.check("its config", bytes)?;
        }
        check_layer_count(saved.layers.len())?;
        let packed = |path: &String| self.file(path).map(|(place, size, _)| Packed { place, size, digest: None });
        Ok(Described {
            names: saved.repo_tags.iter().flatten().map(|name| reference(name)).collect::<Result<_>>()?,
            bare_tag: None,
            digest: Digest::sha256(bytes),
            config: Config::parse(bytes, saved.layers.len())?.for_this_machine()?,
            layers: saved.layers.iter().map(packed).collect::<Result<_>>()?,
        })
    }

    fn layout_images(&self, index: Vec<Descriptor>, saved: &[Saved]) -> Result<Vec<Described>> {
        // Entries with one name are builds for several platforms. Without a name, only a platform says so.
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for entry in index.into_iter().filter(|entry| !entry.is_attachment()) {
            let alone = (entry.name().is_none() && !entry.has_platform()).then(|| entry.digest.clone());
            groups.entry((entry.name().map(str::to_owned), alone)).or_default().push(entry);
        }
        let mut images = Vec::new();
        for ((name, _), entries) in groups {
            let digest = self.choose(&entries)?;
            let (config, layers) = self.resolve(digest.clone())?;
            let (names, bare_tag) = match name {
                Some(name) if name.contains(['/', ':', '@']) => (vec![reference(&name)?], None),
                tag => {
                    let same = saved.iter().filter(|image| normal(&image.config) == blob(&config.digest));
                    let names = same.flat_map(|image| image.repo_tags.iter().flatten()).map(|name| reference(name));
                    (names.collect::<Result<_>>()?, tag)
                }
            };
            let packed = |layer: &Descriptor| {
                let (place, size, _) = self.file(&blob(&layer.digest))?;
                Ok(Packed { place, size, digest: Some(layer.digest.clone()) })
            };
            let config =
                Config::parse(self.checked("its config", &config.digest)?, layers.len())?.for_this_machine()?;
            let layers = layers.iter().map(packed).collect::<Result<_>>()?;
            images.push(Described { names, bare_tag, digest, config, layers });
        }
        Ok(images)
    }

    /// An index may list platforms that the archive leaves out.
    fn choose(&self, entries: &[Descriptor]) -> Result<Digest> {
        let present: Vec<_> = entries.iter().filter(|entry| self.file(&blob(&entry.digest)).is_ok()).cloned().collect();
        Ok(Machine::current().choose(if present.is_empty() { entries } else { &present })?.digest.clone())
    }

    fn resolve(&self, mut digest: Digest) -> Result<(Descriptor, Vec<Descriptor>)> {
        for _ in 0..=MOST_NESTED_INDEXES {
            match Manifest::parse(self.checked("its manifest", &digest)?)? {
                Manifest::Image { config, layers } => return Ok((config, layers)),
                Manifest::Index(entries) => digest = self.choose(&entries)?,
            }
        }
        Err(Failure("its indexes are nested too deeply; rebuild it".into()))
    }
}

fn read_document(size: u64, content: &mut dyn Read) -> std::io::Result<Option<Vec<u8>>> {
    if size > LARGEST_DOCUMENT as u64 {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    content.take(512).read_to_end(&mut bytes)?;
    // A layer's first file may be called `[`, but a tar header has NUL bytes, and JSON has none.
    if !matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[')) || bytes.contains(&0) {
        return Ok(None);
    }
    content.read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

fn name(images: &mut Vec<Described>, given: Option<&str>) -> Result<()> {
    let named: Vec<_> =
        images.iter().filter(|image| !image.names.is_empty()).map(|image| image.digest.clone()).collect();
    images.retain(|image| !image.names.is_empty() || !named.contains(&image.digest));
    let is_single = images.iter().all(|image| image.digest == images[0].digest);
    let mut unnamed: Vec<_> = images.iter_mut().filter(|image| image.names.is_empty()).collect();
    let refuse = |why: &str| Err(Failure(why.into()));
    match (given, &mut unnamed[..]) {
        (None, []) => {}
        (None, _) => {
            return refuse("it holds an image without a name; import it with --image-name, or save it by name");
        }
        (Some(given), []) if is_single => images[0].names.push(reference(given)?),
        (Some(_), []) => return refuse("its images all have names; leave out --image-name"),
        (Some(given), unnamed) => {
            let has_version = given.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
            let is_alone = unnamed.len() == 1;
            for image in unnamed {
                image.names.push(match &image.bare_tag {
                    Some(tag) if !has_version => reference(&format!("{given}:{tag}"))?,
                    _ if is_alone => reference(given)?,
                    _ => return refuse("it holds several images without names; save them by name, or one at a time"),
                });
            }
        }
    }
    for image in images {
        if let Some(name) = image.names.iter().find(|name| name.digest.as_ref().is_some_and(|it| *it != image.digest)) {
            return Err(Failure(format!("{name} names an image whose digest is {}; save it by tag", image.digest)));
        }
    }
    Ok(())
}
