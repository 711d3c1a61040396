//! A place in a log, whose monitor may be writing and rotating it.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use super::{HEADER, Kind, LONGEST_TEXT, file_path};
use crate::layout::if_present;

/// One read from a file.
pub const BATCH: usize = 2 * (HEADER + LONGEST_TEXT);

/// Is given a record's kind, time and text, and says whether it wants another.
pub type Visit<'a> = &'a mut dyn FnMut(Kind, i64, &[u8]) -> bool;

pub struct Cursor {
    folder: PathBuf,
    /// Held open, so that rotation cannot take them away.
    files: VecDeque<File>,
    next_number: u64,
    offset: u64,
    follow: bool,
    /// Rotation has deleted a file before it could be opened.
    fell_behind: bool,
}

impl Cursor {
    /// Only one that follows goes on into files that are made later.
    pub fn at_start(folder: PathBuf, follow: bool) -> io::Result<Self> {
        let mut cursor = Self { folder, files: VecDeque::new(), next_number: 0, offset: 0, follow, fell_behind: false };
        cursor.open_new_files()?;
        Ok(Self { fell_behind: false, ..cursor })
    }

    fn at_end(folder: PathBuf) -> io::Result<Self> {
        let mut cursor = Self::at_start(folder, true)?;
        cursor.files.drain(..cursor.files.len().saturating_sub(1));
        cursor.offset = cursor.look_ahead(&mut |_, _, _| true)?;
        Ok(cursor)
    }

    /// Moves past a batch of records at most. False means that there is none for now.
    pub fn advance(&mut self, visit: Visit) -> io::Result<bool> {
        loop {
            // A file is complete only if its successor was known before this read.
            let is_complete = self.files.len() > 1;
            let read = self.files.front().map_or(Ok(0), |file| read_records(file, self.offset, visit))?;
            self.offset += read;
            if read > 0 {
                return Ok(true);
            } else if is_complete {
                self.files.pop_front();
                self.offset = 0;
            } else if !(self.follow && self.open_new_files()?) {
                return Ok(false);
            }
        }
    }

    /// Visits all records of the open files without moving, and returns where those of the last file end.
    pub fn look_ahead(&self, visit: Visit) -> io::Result<u64> {
        let mut offset = 0;
        for file in &self.files {
            offset = 0;
            while let read @ 1.. = read_records(file, offset, visit)? {
                offset += read;
            }
        }
        Ok(offset)
    }

    fn open_new_files(&mut self) -> io::Result<bool> {
        let names =
            if_present(fs::read_dir(&self.folder))?.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let numbers = names.filter_map(|name| name.to_str()?.strip_prefix("log.")?.parse::<u64>().ok());
        let mut numbers: Vec<_> = numbers.filter(|number| (self.next_number..u64::MAX).contains(number)).collect();
        numbers.sort_unstable();
        for number in &numbers {
            let file = if_present(File::open(file_path(&self.folder, *number)))?;
            self.fell_behind |= file.is_none() || *number != self.next_number;
            self.files.extend(file);
            self.next_number = number + 1;
        }
        Ok(!numbers.is_empty())
    }
}

/// Visits a batch of whole records until `visit` says no more, and returns how many bytes they took.
fn read_records(file: &File, offset: u64, visit: Visit) -> io::Result<u64> {
    let mut batch = vec![0; BATCH];
    let length = file.read_at(&mut batch, offset)?;
    let mut rest = &batch[..length];
    while let Some(([kind, low, high, time @ ..], after)) = rest.split_first_chunk::<HEADER>()
        && let Some(kind) = [Kind::Output, Kind::Errors].into_iter().find(|known| *known as u8 == *kind)
        && let Some((text, after)) = after.split_at_checked(usize::from(u16::from_le_bytes([*low, *high])))
    {
        rest = after;
        if !visit(kind, i64::from_le_bytes(*time), text) {
            break;
        }
    }
    Ok((length - rest.len()) as u64)
}

/// The output from now on, exactly as it is written.
pub struct Tap(Cursor);

impl Tap {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        Cursor::at_end(folder).map(Self)
    }

    /// Empty when there is nothing more for now.
    pub fn next_records(&mut self) -> io::Result<Vec<(Kind, Vec<u8>)>> {
        let mut records: Vec<(Kind, Vec<u8>)> = Vec::new();
        self.0.advance(&mut |kind, _, text| {
            match records.last_mut() {
                Some((last, joined)) if *last == kind => joined.extend_from_slice(text),
                _ => records.push((kind, text.to_vec())),
            }
            true
        })?;
        if self.0.fell_behind { Err(io::Error::other("the log was rotated before it was read")) } else { Ok(records) }
    }
}
