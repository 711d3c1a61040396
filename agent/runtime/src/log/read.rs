//! Reading a log while its monitor may be writing and rotating it.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use jiff::Timestamp;

use super::{HEADER, KIND, LONGEST_TEXT, file_path};
use crate::{LogOptions, layout::if_present, monitor::client::Connection};

/// One read from a file, and the size at which a chunk is handed on.
const BATCH: usize = 2 * (HEADER + LONGEST_TEXT);

pub struct Reader {
    folder: PathBuf,
    /// Held open, so that rotation cannot take them away.
    files: VecDeque<File>,
    next_number: u64,
    offset: u64,
    lines: Lines,
}

/// Applies the options to text that arrives in arbitrary pieces.
struct Lines {
    options: LogOptions,
    to_skip: u64,
    bytes_left: u64,
    /// Inside a line: whether it is being shown.
    showing: Option<bool>,
}

impl Reader {
    pub fn open(folder: PathBuf, options: LogOptions) -> io::Result<Self> {
        let tail = options.tail_lines;
        let lines = Lines { bytes_left: options.limit_bytes.unwrap_or(u64::MAX), options, to_skip: 0, showing: None };
        let mut reader = Self { folder, files: VecDeque::new(), next_number: 0, offset: 0, lines };
        reader.open_new_files()?;
        if let Some(tail) = tail {
            reader.lines.to_skip = reader.count_lines()?.saturating_sub(tail);
        }
        Ok(reader)
    }

    /// Empty when there is nothing more for now.
    pub fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.is_empty() && self.lines.bytes_left > 0 {
            // A file is complete only if its successor was known before this read.
            let is_complete = self.files.len() > 1;
            let read = match self.files.front() {
                Some(file) => read_records(file, self.offset, &mut |time, text| {
                    self.lines.render(time, text, &mut chunk);
                    chunk.len() < BATCH
                })?,
                None => 0,
            };
            self.offset += read;
            if read == 0 && is_complete {
                self.files.pop_front();
                self.offset = 0;
            } else if read == 0 && !(self.lines.options.follow && self.open_new_files()?) {
                break;
            }
        }
        Ok(chunk)
    }

    fn open_new_files(&mut self) -> io::Result<bool> {
        let names =
            if_present(fs::read_dir(&self.folder))?.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let numbers = names.filter_map(|name| name.to_str()?.strip_prefix("log.")?.parse::<u64>().ok());
        let mut numbers: Vec<_> = numbers.filter(|number| (self.next_number..u64::MAX).contains(number)).collect();
        numbers.sort_unstable();
        for number in &numbers {
            self.files.extend(if_present(File::open(file_path(&self.folder, *number)))?);
            self.next_number = number + 1;
        }
        Ok(!numbers.is_empty())
    }

    fn count_lines(&self) -> io::Result<u64> {
        let (mut ended, mut inside_line) = (0, false);
        let mut count = |_, text: &[u8]| {
            ended += text.iter().filter(|byte| **byte == b'\n').count() as u64;
            inside_line = !text.ends_with(b"\n");
            true
        };
        for file in &self.files {
            let mut offset = 0;
            while let read @ 1.. = read_records(file, offset, &mut count)? {
                offset += read;
            }
        }
        Ok(ended + u64::from(inside_line))
    }
}

/// Visits a batch of whole records until `visit` says no more, and returns how many bytes they took.
fn read_records(file: &File, offset: u64, visit: &mut dyn FnMut(i64, &[u8]) -> bool) -> io::Result<u64> {
    let mut batch = vec![0; BATCH];
    let length = file.read_at(&mut batch, offset)?;
    let mut rest = &batch[..length];
    while let Some(([KIND, low, high, time @ ..], after)) = rest.split_first_chunk::<HEADER>()
        && let Some((text, after)) = after.split_at_checked(usize::from(u16::from_le_bytes([*low, *high])))
    {
        rest = after;
        if !visit(i64::from_le_bytes(*time), text) {
            break;
        }
    }
    Ok((length - rest.len()) as u64)
}

impl Lines {
    fn render(&mut self, nanoseconds: i64, text: &[u8], chunk: &mut Vec<u8>) {
        let time = Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default();
        let before = chunk.len();
        for piece in text.split_inclusive(|byte| *byte == b'\n') {
            let showing = self.showing.unwrap_or_else(|| self.start_line(time, chunk));
            if showing {
                chunk.extend_from_slice(piece);
            }
            self.showing = (!piece.ends_with(b"\n")).then_some(showing);
        }
        let added = self.bytes_left.min((chunk.len() - before) as u64);
        chunk.truncate(before + added as usize);
        self.bytes_left -= added;
    }

    fn start_line(&mut self, time: Timestamp, chunk: &mut Vec<u8>) -> bool {
        let showing = self.to_skip == 0 && self.options.since.is_none_or(|since| time >= since);
        self.to_skip = self.to_skip.saturating_sub(1);
        if showing && self.options.timestamps {
            let _ = write!(chunk, "{time:.9} ");
        }
        showing
    }
}

/// With a monitor to follow, which must have been asked before the reader was opened, it lasts until the container ends.
pub fn stream(reader: Reader, monitor: Option<Connection>) -> BoxStream<'static, io::Result<Bytes>> {
    futures_util::stream::try_unfold((reader, monitor), |(mut reader, mut monitor)| async move {
        loop {
            let chunk;
            (chunk, reader) = tokio::task::spawn_blocking(move || (reader.next_chunk(), reader)).await?;
            let chunk = chunk?;
            if !chunk.is_empty() {
                return Ok(Some((Bytes::from(chunk), (reader, monitor))));
            }
            let Some(connection) = monitor.as_mut().filter(|_| reader.lines.bytes_left > 0) else { return Ok(None) };
            if !connection.more_output().await {
                monitor = None;
            }
        }
    })
    .boxed()
}
