//! Turns a layer's bytes into a tar stream. The first bytes tell the compression, since media types often lie.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

const BUFFER_SIZE: usize = 32 << 10;

fn is_gzip(magic: &[u8]) -> bool {
    matches!(magic, [0x1f, 0x8b, 8, _])
}

pub fn is_packed(magic: &[u8]) -> bool {
    is_gzip(magic) || matches!(magic, [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18])
}

pub fn decompress<'a>(packed: &'a mut dyn Read) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    packed.take(4).read_to_end(&mut magic)?;
    let source = BufReader::with_capacity(BUFFER_SIZE, Cursor::new(magic.clone()).chain(packed));
    Ok(if is_gzip(&magic) {
        Box::new(MultiGzDecoder::new(source))
    } else if is_packed(&magic) {
        Box::new(ZstdFrames { source, frame: FrameDecoder::new() })
    } else {
        Box::new(source)
    })
}

/// Reads frame after frame, and passes over skippable ones. The decoder refuses windows beyond 128 MiB.
struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.source, one_block).map_err(io::Error::other)?;
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match self.frame.reset(&mut self.source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length, ..
                    })) => {
                        io::copy(&mut (&mut self.source).take(length.into()), &mut io::sink())?;
                    }
                    other => other.map_err(io::Error::other)?,
                }
            }
        }
        self.frame.read(buffer)
    }
}
