//! The trace file: a signature, a version, then checksummed MessagePack records.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use memchr::memmem;
use ordeal_core::limit::{MIB, size_text};
use serde::Deserialize;

use crate::disk::{Access, Staged, create_private};
use crate::{Entry, Event, FirstReads, Header, Lifecycle, StoreError};

const MAGIC: &[u8; 8] = b"ORDEALTR";
/// Each version only adds to the one before, so one decoder reads them all.
const VERSION: u32 = 2;
const START: u64 = (MAGIC.len() + size_of::<u32>()) as u64;
const LARGEST: u64 = 4096 * MIB;
/// JSON from the app has 127 levels at most, and an entry adds a few.
const DEEPEST: usize = 160;

/// Appends entries to a trace. Each reaches the file at once, so a killed run leaves a readable one.
#[derive(Debug)]
pub struct TraceWriter {
    file: File,
    path: PathBuf,
    size: u64,
}

impl TraceWriter {
    /// Starts a trace that only the user can read, replacing any file at that path.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        let mut file = create_private(path).map_err(StoreError::write(path))?;
        file.write_all(&opening()).map_err(StoreError::write(path))?;
        Ok(Self { file, path: path.to_owned(), size: 0 })
    }

    /// Writes a whole trace, or leaves no file.
    pub fn write<'a>(path: &Path, entries: impl IntoIterator<Item = &'a Entry>) -> Result<(), StoreError> {
        let fill = |file: &mut File| {
            let (mut file, mut size) = (BufWriter::new(file), START);
            file.write_all(&opening())?;
            for entry in entries {
                let record = record(entry)?;
                size += record.len() as u64;
                if size > LARGEST {
                    return Err(io::Error::other(too_large()));
                }
                file.write_all(&record)?;
            }
            file.flush()
        };
        Staged::new(path, Access::Private, fill)?.commit()
    }

    /// Changes the entries of a trace that nothing is writing. If that fails, the trace ends before the first
    /// entry that had to change.
    pub fn amend(path: &Path, change: impl Fn(&mut Entry)) -> Result<(), StoreError> {
        let changed = |entry: &Entry| {
            let mut entry = entry.clone();
            change(&mut entry);
            entry
        };
        let mut records = Records::open(path)?;
        let (kept, first) = loop {
            let offset = records.offset;
            let Next::Entry(entry) = records.next()? else { return Ok(()) };
            let new = changed(&entry);
            if new != *entry {
                break (offset, new);
            }
        };
        let fill = |file: &mut File| {
            io::copy(&mut File::open(path)?.take(kept), file)?;
            let mut file = BufWriter::new(file);
            file.write_all(&record(&first)?)?;
            while let Next::Entry(mut entry) = records.next().map_err(io::Error::other)? {
                change(&mut entry);
                file.write_all(&record(&entry)?)?;
            }
            file.flush()
        };
        Staged::new(path, Access::Private, fill).and_then(Staged::commit).inspect_err(|_| {
            let cut = File::options().write(true).open(path).and_then(|file| file.set_len(kept));
            let _ = cut.or_else(|_| std::fs::remove_file(path));
        })
    }

    /// Adds all the entries of another trace that this process wrote, and removes its file.
    pub fn absorb(&mut self, other: Self) -> Result<(), StoreError> {
        let mut copy = || {
            let mut file = File::open(&other.path)?;
            file.seek(SeekFrom::Start(START))?;
            io::copy(&mut file, &mut self.file)?;
            std::fs::remove_file(&other.path)
        };
        copy().map_err(StoreError::write(&self.path))
    }

    /// Adds an entry.
    pub fn append(&mut self, entry: &Entry) -> Result<(), StoreError> {
        let record = record(entry).map_err(StoreError::write(&self.path))?;
        self.size += record.len() as u64;
        self.file.write_all(&record).map_err(StoreError::write(&self.path))
    }

    /// How many bytes have been appended.
    pub fn size(&self) -> u64 {
        self.size
    }
}

fn opening() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

fn record(entry: &Entry) -> io::Result<Vec<u8>> {
    let mut record = vec![0; 2 * size_of::<u32>()];
    rmp_serde::encode::write_named(&mut record, entry).map_err(io::Error::other)?;
    let (heading, body) = record.split_at_mut(2 * size_of::<u32>());
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    heading.copy_from_slice(&[length.to_le_bytes(), crc32fast::hash(body).to_le_bytes()].concat());
    Ok(record)
}

fn too_large() -> String {
    format!("it passes the limit of {} for a trace", size_text(LARGEST))
}

/// Reads a trace one entry at a time.
struct Records<'a> {
    file: BufReader<File>,
    path: &'a Path,
    offset: u64,
    is_masked: bool,
}

enum Next {
    Entry(Box<Entry>),
    End,
    Damage(&'static str),
}

impl<'a> Records<'a> {
    fn open(path: &'a Path) -> Result<Self, StoreError> {
        let file = File::open(path).map_err(StoreError::read(path))?;
        let size = file.metadata().map_err(StoreError::read(path))?.len();
        let mut records = Self { file: BufReader::new(file), path, offset: 0, is_masked: false };
        let is_trace = records.take(8)? == MAGIC;
        match number(&records.take(4)?).filter(|_| is_trace) {
            Some(1..=VERSION) => records.require_within_limit(size).map(|()| records),
            Some(other) => Err(StoreError::version(path, other.into(), VERSION)),
            None => Err(StoreError::invalid(
                path,
                "this is not an Ordeal trace; those end in .trace and are under .ordeal/runs",
            )),
        }
    }

    fn require_within_limit(&self, size: u64) -> Result<(), StoreError> {
        let refusal = || format!("{}; open the trace of one finding, or make a shorter run", too_large());
        if size > LARGEST { Err(StoreError::invalid(self.path, refusal())) } else { Ok(()) }
    }

    fn take(&mut self, count: u64) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        (&mut self.file).take(count).read_to_end(&mut bytes).map_err(StoreError::read(self.path))?;
        self.offset += bytes.len() as u64;
        // A pipe has no size to ask for.
        self.require_within_limit(self.offset).map(|()| bytes)
    }

    fn next(&mut self) -> Result<Next, StoreError> {
        let (length, checksum) = (self.take(4)?, number(&self.take(4)?));
        let (Some(length), Some(checksum)) = (number(&length), checksum) else {
            return Ok(if length.is_empty() { Next::End } else { Next::Damage("is cut short") });
        };
        let body = self.take(length.into())?;
        if body.len() as u64 != u64::from(length) {
            return Ok(Next::Damage("is cut short"));
        }
        if crc32fast::hash(&body) != checksum {
            return Ok(Next::Damage("is damaged"));
        }
        self.is_masked = self.is_masked
            || ["REDACTED", "999999"].iter().any(|it| memmem::find(&body, it.as_bytes()).is_some());
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&body);
        decoder.set_max_depth(DEEPEST);
        match Entry::deserialize(&mut decoder) {
            Ok(entry) => Ok(Next::Entry(entry.into())),
            Err(rmp_serde::decode::Error::DepthLimitExceeded) => Err(StoreError::invalid(
                self.path,
                format!(
                    "an entry passes the limit of {DEEPEST} levels of nesting, so Ordeal did not write it"
                ),
            )),
            Err(_) => Ok(Next::Damage("is damaged")),
        }
    }
}

/// A trace that has been read.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Trace {
    /// Its entries, up to any damage.
    pub entries: Vec<Entry>,
    /// Why reading stopped before the end of the file, if it did.
    pub damage: Option<String>,
    /// Some text in it holds the stand-in of a secret.
    is_masked: bool,
}

impl Trace {
    /// Whether some text in it holds the stand-in of a secret.
    pub fn is_masked(&self) -> bool {
        self.is_masked
    }

    /// Reads as much of a trace as is whole.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let (mut records, mut entries) = (Records::open(path)?, Vec::new());
        let mut first_reads = FirstReads::default();
        let damage = loop {
            match records.next()? {
                Next::Entry(entry) => first_reads.restore(&mut entries.push_mut(*entry).event),
                Next::End => break None,
                Next::Damage(damage) => {
                    break Some(format!("the trace {damage} after {} events", entries.len()));
                }
            }
        };
        Ok(Self { entries, damage, is_masked: records.is_masked })
    }

    /// Why it does not hold a whole run or a whole finding, if it does not. A cut between two entries leaves no damage.
    pub fn shortfall(&self) -> Option<String> {
        let has = |is: fn(&Event) -> bool| self.entries.iter().any(|entry| is(&entry.event));
        let is_whole = match has(|it| matches!(it, Event::Sought { .. })) {
            true => has(|it| matches!(it, Event::TrialEnded { failures, .. } if !failures.is_empty())),
            false => has(|it| *it == Event::Lifecycle(Lifecycle::Stopped)),
        };
        let count = self.entries.len();
        let unfinished =
            || format!("the trace is cut short after {count} events, or the run never came to its end");
        self.damage.clone().or_else(|| (!is_whole).then(unfinished))
    }

    /// Its first event.
    pub fn header(&self) -> Option<&Header> {
        match &self.entries.first()?.event {
            Event::Opened(header) => Some(header),
            _ => None,
        }
    }
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.try_into().ok().map(u32::from_le_bytes)
}
