//! `pki/date`: the last date that the server knew, by which it judges credentials while the machine's clock is unset.
//!
//! The file is one line in RFC 3339 form. Keeping it current would wear the disk, so the database's time of
//! modification stands in for it, and it is written only when that would not do. A server on etcd has no database, and
//! writes it once a day.

use std::{fs, path::PathBuf};

use coracle_clock::{Clock, EARLIEST_DATE, Timestamp};

use crate::{
    Fatal,
    data_dir::{self, DATABASE, DataDir},
};

const DAY: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

pub struct LastDate {
    path: PathBuf,
    database: PathBuf,
    stored: Option<Timestamp>,
}

impl LastDate {
    /// Returns the server's clock too. The database must not have been opened yet.
    pub fn recall(data: &DataDir, machine: Clock) -> (Self, Clock) {
        let path = data.join("pki/date");
        let stored = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
        let modified = ["", "-wal"].map(|ending| {
            let file = data.join(&format!("{DATABASE}{ending}"));
            Timestamp::try_from(fs::metadata(file).ok()?.modified().ok()?).ok()
        });
        let known = modified.into_iter().chain([stored]).flatten().fold(EARLIEST_DATE, Timestamp::max);
        let (mut this, clock) = (Self { path, database: data.join(DATABASE), stored }, machine.or_from(known));
        if !clock.is_set() {
            tracing::warn!("the machine's clock is not set, so until it is, the server counts on from {known:.0}");
            // The next write will date the database 1970.
            if known > stored.unwrap_or(EARLIEST_DATE) {
                this.store(known);
            }
        }
        (this, clock)
    }

    /// Stores the date if a credential that was refused would otherwise come back to life, or if the stored one has
    /// turned out to lie in the future.
    pub fn update(&mut self, clock: &Clock) {
        let (now, stored) = (clock.now(), self.stored.unwrap_or(EARLIEST_DATE));
        let is_stale = now.duration_since(stored) >= DAY && !self.database.exists();
        if is_stale || (stored < clock.latest_expiry() && clock.latest_expiry() <= now) || now < stored {
            self.store(now);
        }
    }

    fn store(&mut self, date: Timestamp) {
        match data_dir::write(&self.path, &format!("{date}\n")) {
            Ok(()) => self.stored = Some(date),
            Err(Fatal(why)) => tracing::debug!("{why}"),
        }
    }
}
