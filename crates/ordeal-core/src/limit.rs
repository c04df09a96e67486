//! Keeps files and JSON within stated sizes. docs/design/limits.md lists the limits.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::Value as Json;

/// A mebibyte, the unit of most limits.
pub const MIB: u64 = 1 << 20;

/// The most values in one JSON document. Each takes about a hundred bytes once it is parsed, however short
/// its text is.
pub const MOST_JSON_VALUES: usize = 10_000_000;

/// Reads a file of at most `limit` bytes. A pipe or a device is read no further than that.
///
/// A larger one is [`io::ErrorKind::FileTooLarge`], with its size and the limit. As with
/// [`std::fs::read`], the caller puts the path before the error: "cannot read PATH: ERROR".
pub fn read_file(path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > limit {
        return Err(too_large(&format!("it is {}, over", size_text(size)), limit));
    }
    let mut bytes = Vec::with_capacity(usize::try_from(size).unwrap_or_default());
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(too_large("it goes on past", limit));
    }
    Ok(bytes)
}

fn too_large(what: &str, limit: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("{what} the limit of {}", size_text(limit)))
}

/// A size in the largest unit that it reaches, rounded up so that no excess reads as the limit itself.
pub fn size_text(bytes: u64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", MIB), ("KiB", 1 << 10)];
    let Some((name, unit)) = units.into_iter().find(|(_, unit)| bytes >= *unit) else {
        return format!("{bytes} bytes");
    };
    match (u128::from(bytes) * 10).div_ceil(u128::from(unit)) {
        tenths if tenths % 10 == 0 => format!("{} {name}", tenths / 10),
        tenths => format!("{}.{} {name}", tenths / 10, tenths % 10),
    }
}

/// Whether a text is JSON with more than [`MOST_JSON_VALUES`]. This is found out without parsing it.
pub fn has_too_many_values(text: &str) -> bool {
    if text.len() <= MOST_JSON_VALUES || !text.trim_start().starts_with(['[', '{']) {
        return false;
    }
    let (mut count, mut in_string, mut escaped) = (0, false, false);
    // A value follows each comma and each opening bracket.
    text.bytes().any(|byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        count += usize::from(!in_string && matches!(byte, b',' | b'[' | b'{'));
        count > MOST_JSON_VALUES
    })
}

/// About how many bytes a value takes in memory. `None` if it has more than so many levels.
pub fn weight(value: &Json, levels: usize) -> Option<u64> {
    let inner = |value| weight(value, levels.checked_sub(1)?);
    let content = match value {
        Json::String(text) => text.len() as u64,
        Json::Array(items) => items.iter().map(inner).sum::<Option<u64>>()?,
        Json::Object(fields) => {
            fields.iter().map(|(key, field)| Some(key.len() as u64 + inner(field)?)).sum::<Option<u64>>()?
        }
        _ => 0,
    };
    Some(content + size_of::<Json>() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_up_to_the_limit_and_no_further() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        let whole = std::fs::read(path).unwrap();
        let size = whole.len() as u64;
        assert_eq!(read_file(path, size).unwrap(), whole);
        let error = read_file(path, 100).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(error.to_string(), format!("it is {}, over the limit of 100 bytes", size_text(size)));
    }

    #[test]
    fn stops_reading_a_device_that_never_ends() {
        assert_eq!(
            read_file("/dev/zero", MIB).unwrap_err().to_string(),
            "it goes on past the limit of 1 MiB"
        );
    }

    #[test]
    fn a_size_just_over_a_limit_does_not_read_as_the_limit() {
        assert_eq!([16 * MIB, 16 * MIB + 1, 3 << 29].map(size_text), ["16 MiB", "16.1 MiB", "1.5 GiB"]);
    }
}
