//! An image store whose registry has every image, until it is told otherwise.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use async_trait::async_trait;
use coracle_clock::{Instant, Watched};
use coracle_runtime::image::{Image, ImageConfig, ImageError, Images, Keyring, Space, StoredImage};
use parking_lot::Mutex;

#[derive(Default)]
pub struct FakeImages(Mutex<Store>, Watched<()>);

#[derive(Default)]
struct Store {
    present: BTreeMap<String, Present>,
    /// Each image takes a hundredth of the disk, and other things this many hundredths.
    other_use: u64,
    unavailable: BTreeSet<String>,
    required: Option<Keyring>,
    pull_time: Duration,
    pulls: Vec<(Instant, String)>,
}

struct Present {
    is_imported: bool,
    since: Instant,
    used: Instant,
}

impl Store {
    fn add(&mut self, reference: &str) -> &mut Present {
        let now = Instant::now();
        let image =
            self.present.entry(reference.into()).or_insert(Present { is_imported: false, since: now, used: now });
        image.used = now;
        image
    }
}

impl FakeImages {
    pub fn import(&self, reference: &str) {
        self.0.lock().add(reference).is_imported = true;
        self.1.send_modify(|()| {});
    }

    /// How much of the disk other things than images take, in percent. Each image takes one more.
    pub fn set_other_use(&self, percent: u64) {
        self.0.lock().other_use = percent;
    }

    pub fn present(&self) -> Vec<String> {
        self.0.lock().present.keys().cloned().collect()
    }

    /// Whether the registry serves this image.
    pub fn set_available(&self, reference: &str, is_available: bool) {
        let unavailable = &mut self.0.lock().unavailable;
        if is_available {
            unavailable.remove(reference)
        } else {
            unavailable.insert(reference.into())
        };
    }

    /// From now on the registry refuses pulls that bring other credentials.
    pub fn require_keyring(&self, keyring: Keyring) {
        self.0.lock().required = Some(keyring);
    }

    pub fn set_pull_time(&self, time: Duration) {
        self.0.lock().pull_time = time;
    }

    /// When each pull began, and of what.
    pub fn pulls(&self) -> Vec<(Instant, String)> {
        self.0.lock().pulls.clone()
    }
}

fn image(reference: &str) -> Result<Image, ImageError> {
    if reference.is_empty() || reference.contains(char::is_uppercase) {
        return Err(ImageError::InvalidName(format!("\"{reference}\" is not the name of an image")));
    }
    let config = ImageConfig { cmd: vec!["default".into()], ..ImageConfig::default() };
    Ok(Image { reference: reference.into(), id: format!("{reference}@fake"), config, ..Image::default() })
}

#[async_trait]
impl Images for FakeImages {
    async fn find(&self, reference: &str) -> Result<Option<Image>, ImageError> {
        let is_present = self.0.lock().present.get_mut(reference).map(|image| image.used = Instant::now()).is_some();
        Ok(Some(image(reference)?).filter(|_| is_present))
    }

    async fn pull(&self, reference: &str, keyring: &Keyring) -> Result<Image, ImageError> {
        let time = {
            let mut store = self.0.lock();
            store.pulls.push((Instant::now(), reference.into()));
            store.pull_time
        };
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
        let mut store = self.0.lock();
        if store.required.as_ref().is_some_and(|required| required != keyring) {
            return Err(ImageError::Failed(format!("access to {reference} is denied")));
        }
        if store.unavailable.contains(reference) {
            return Err(ImageError::Failed(format!("the registry has no image {reference}")));
        }
        image(reference).inspect(|_| _ = store.add(reference))
    }

    async fn arrival(&self, reference: &str) -> Image {
        let mut imports = self.1.subscribe();
        loop {
            if let Ok(Some(image)) = self.find(reference).await {
                return image;
            }
            imports.changed().await;
        }
    }

    async fn list(&self) -> Result<Vec<StoredImage>, ImageError> {
        let stored = |(reference, image): (&String, &Present)| StoredImage {
            id: format!("{reference}@fake"),
            tags: vec![reference.clone()],
            size: 1,
            is_imported: image.is_imported,
            age: image.since.elapsed(),
            idle: Some(image.used.elapsed()),
        };
        Ok(self.0.lock().present.iter().map(stored).collect())
    }

    async fn space(&self) -> Result<Space, ImageError> {
        let store = self.0.lock();
        Ok(Space { capacity: 100, available: 100_u64.saturating_sub(store.other_use + store.present.len() as u64) })
    }

    async fn collect(&self, id: Option<&str>) -> Result<(), ImageError> {
        let reference = id.and_then(|id| id.strip_suffix("@fake"));
        self.0.lock().present.retain(|name, image| image.is_imported || Some(name.as_str()) != reference);
        Ok(())
    }
}
