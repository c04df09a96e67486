//! Reads files within bounds, and replaces them whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ordeal_core::limit::{MIB, read_file, size_text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::StoreError;

const LARGEST_JSON: u64 = 16 * MIB;

/// Who may read a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the user, since it holds the app's data.
    Private,
    /// Whoever the umask lets.
    Shared,
}

/// Replaces a file in one step, so that a crash or a full disk leaves the old one whole.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    write_with_access(path, bytes, Access::Shared)
}

/// As [`write_atomically`], for a file that may be private.
pub fn write_with_access(path: &Path, bytes: &[u8], access: Access) -> Result<(), StoreError> {
    Staged::new(path, access, |file| file.write_all(bytes))?.commit()
}

pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}

/// The new content of a file, on the disk beside it. Dropping it removes that.
pub(crate) struct Staged {
    file: NamedTempFile,
    path: PathBuf,
}

impl Staged {
    pub(crate) fn new(
        path: &Path,
        access: Access,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<Self, StoreError> {
        let write = || {
            let mut builder = tempfile::Builder::new();
            // Temporary files are private by default.
            if access == Access::Shared {
                #[cfg(unix)]
                builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
            }
            let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
            fill(file.as_file_mut())?;
            file.as_file().sync_all()?;
            Ok(Self { file, path: path.to_owned() })
        };
        write().map_err(StoreError::write(path))
    }

    pub(crate) fn json(path: &Path, value: &impl Serialize) -> Result<Self, StoreError> {
        Self::new(path, Access::Shared, |file| {
            let text = serde_json::to_string_pretty(value)? + "\n";
            if text.len() as u64 > LARGEST_JSON {
                return Err(io::Error::other(format!(
                    "it would pass the limit of {}",
                    size_text(LARGEST_JSON)
                )));
            }
            file.write_all(text.as_bytes())
        })
    }

    pub(crate) fn commit(self) -> Result<(), StoreError> {
        self.file.persist(&self.path).map(drop).map_err(|failed| StoreError::write(&self.path)(failed.error))
    }
}

/// What is wrong with some JSON, with the limit of nesting by its number.
pub fn json_problem(error: &serde_json::Error) -> String {
    error.to_string().replace("recursion limit exceeded", "it passes the limit of 127 levels of nesting")
}

/// Reads JSON whose `format` must be this one.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path, format: u32) -> Result<T, StoreError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }

    let bytes = read_file(path, LARGEST_JSON).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => {
            StoreError::invalid(path, format!("{error}; restore it from version control"))
        }
        _ => StoreError::read(path)(error),
    })?;
    let text =
        ordeal_core::text::decode_text(&bytes).map_err(|problem| StoreError::invalid(path, problem))?;
    let invalid = |error: serde_json::Error| match text.contains("<<<<<<<") {
        true => StoreError::invalid(path, "it holds merge conflict markers; resolve the conflict"),
        false => StoreError::invalid(
            path,
            format!("{}; restore the file from version control", json_problem(&error)),
        ),
    };
    match serde_json::from_str(&text) {
        Ok(Versioned { format: found }) if !(1..=u64::from(format)).contains(&found) => {
            Err(StoreError::version(path, found, format))
        }
        _ => serde_json::from_str(&text).map_err(invalid),
    }
}
