//! Unpacks what Kafka and MongoDB compress. The bytes on the wire stay as they are.

use std::io::Read;

/// A zstd frame says how much memory it wants. Clients ask for less than this.
const MAX_WINDOW: u64 = 8 << 20;
/// What starts the snappy blocks of Kafka's Java client.
const XERIAL: &[u8] = b"\x82SNAPPY\0";

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Gzip,
    Zlib,
    Snappy,
    Lz4,
    Zstd,
}

/// The first `limit` bytes, or as many as can be had. Snappy gives all or none, and up to a mebibyte.
pub(super) fn unpack(codec: Codec, packed: &[u8], limit: usize) -> Vec<u8> {
    let start = |reader: &mut dyn Read| {
        let mut plain = Vec::new();
        // What came before an error is still of use.
        let _ = reader.take(limit as u64).read_to_end(&mut plain);
        plain
    };
    match codec {
        Codec::Gzip => start(&mut flate2::bufread::GzDecoder::new(packed)),
        Codec::Zlib => start(&mut flate2::bufread::ZlibDecoder::new(packed)),
        Codec::Lz4 => start(&mut lz4_flex::frame::FrameDecoder::new(packed)),
        Codec::Zstd => ruzstd::decoding::StreamingDecoder::new_with_max_window_size(packed, MAX_WINDOW)
            .map(|mut decoder| start(&mut decoder))
            .unwrap_or_default(),
        Codec::Snappy => snappy(packed).unwrap_or_default(),
    }
}

fn snappy(packed: &[u8]) -> Option<Vec<u8>> {
    let block = match packed.strip_prefix(XERIAL) {
        Some(framed) => {
            let (len, rest) = framed.get(8..)?.split_first_chunk()?;
            rest.get(..u32::from_be_bytes(*len) as usize)?
        }
        None => packed,
    };
    // No block grows by more than this.
    let most = (32 * block.len()).min(1 << 20);
    snap::raw::decompress_len(block).ok().filter(|len| *len <= most)?;
    snap::raw::Decoder::new().decompress_vec(block).ok()
}
