//! Copies a live SQLite database without taking its locks.

use std::time::Duration;

use crate::collect::Access;
use crate::collect::failure::Failure;
use crate::collect::rows::{MAX_BYTES, over_limit};

const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(10);
/// Holds the salts, which change whenever the log starts again from its beginning.
const WAL_HEADER: usize = 32;
/// A journal ends with these bytes only if it names the journal of a commit across databases.
const JOURNAL_MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

/// The files as a crash at one moment would have left them. One that is absent is empty.
pub(super) struct Files {
    pub(super) database: Vec<u8>,
    pub(super) wal: Vec<u8>,
    pub(super) journal: Vec<u8>,
}

pub(super) async fn copy(service: &str, path: &str, access: &dyn Access) -> Result<Files, Failure> {
    for attempt in 0..ATTEMPTS {
        if let Some(files) = copy_once(service, path, access).await? {
            return Ok(files);
        }
        tokio::time::sleep(PAUSE * attempt).await;
    }
    Err(Failure::new(format!(
        "{service}:{path} was being written during each of {ATTEMPTS} copies; use WAL mode, or `run` with sqlite3"
    )))
}

/// `None` if the copy may be torn.
///
/// The database is read first and last. If both agree, it stood still while its log and journal
/// were read. The log may grow meanwhile, since SQLite ignores frames after the last whole commit,
/// but it must not start again: half of an old log would put stale pages over new ones.
async fn copy_once(service: &str, path: &str, access: &dyn Access) -> Result<Option<Files>, Failure> {
    let read = async |suffix: &str| {
        let file = access.read_files(service, &[format!("{path}{suffix}")]).await;
        match file.map_err(|reason| Failure::new(reason).at(format!("cannot copy {service}:{path}")))?.pop() {
            Some(Some(bytes)) if bytes.len() > MAX_BYTES => {
                Err(over_limit(format!("{} MiB", MAX_BYTES >> 20)))
            }
            Some(file) => Ok(file),
            None => Err(Failure::new(format!("the copy of {service}:{path}{suffix} never came"))),
        }
    };
    let absent = || Failure::absent(format!("{service} has no file {path}"));
    // Only one copy of a large file is in memory at a time.
    let digest = |database: &[u8]| (database.len(), crc32fast::hash(database));
    let first = digest(&read("").await?.ok_or_else(absent)?);
    let wal = read("-wal").await?.unwrap_or_default();
    let journal = read("-journal").await?.unwrap_or_default();
    let torn = (!wal.is_empty() && read("-wal").await?.unwrap_or_default().get(..WAL_HEADER) != wal.get(..WAL_HEADER))
        || (!journal.is_empty() && read("-journal").await?.as_ref() != Some(&journal))
        // SQLite would look for the named journal on this machine, and wrongly not roll back.
        || journal.ends_with(&JOURNAL_MAGIC);
    let database = if torn { None } else { read("").await? };
    Ok(database.filter(|it| digest(it) == first).map(|database| Files { database, wal, journal }))
}
