//! Makes one directory a copy of another, with owners, modes, times and links. It follows no link.

use std::collections::HashMap;
use std::fs::{self, File, FileTimes, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

const MAX_DEPTH: usize = 256;

/// An instant that can be compared with a file's change time, which no program can set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(i64, i64);

impl Stamp {
    pub(crate) fn now() -> Self {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(time.as_secs() as i64, time.subsec_nanos().into())
    }
}

/// `equal_at` is when the two were last the same; files untouched since then are left alone.
/// Sockets, pipes and devices are not copied.
pub fn mirror(from: &Path, to: &Path, equal_at: Option<Stamp>) -> io::Result<()> {
    Mirror { equal_at, linked: HashMap::new() }.directory(from, to, 0)
}

struct Mirror {
    equal_at: Option<Stamp>,
    /// The first copy of each file that has several names, by device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl Mirror {
    fn directory(&mut self, from: &Path, to: &Path, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("directories are nested more than {MAX_DEPTH} deep")));
        }
        let mut present = HashMap::new();
        for entry in fs::read_dir(to)? {
            let entry = entry?;
            present.insert(entry.file_name(), entry.metadata()?);
        }
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (source, name) = (entry.path(), entry.file_name());
            self.entry(&source, &to.join(&name), &entry.metadata()?, present.remove(&name), depth)?;
        }
        for (name, extra) in present {
            remove(&to.join(name), &extra)?;
        }
        copy_attributes(&fs::metadata(from)?, to)
    }

    fn entry(
        &mut self,
        from: &Path,
        to: &Path,
        wanted: &Metadata,
        found: Option<Metadata>,
        depth: usize,
    ) -> io::Result<()> {
        match found {
            Some(found) if wanted.is_dir() && found.is_dir() => return self.directory(from, to, depth + 1),
            Some(found) if self.is_untouched(wanted, &found) => return Ok(()),
            Some(found) => remove(to, &found)?,
            None => {}
        }
        if wanted.is_dir() {
            fs::create_dir(to)?;
            self.directory(from, to, depth + 1)
        } else if wanted.is_symlink() {
            symlink(fs::read_link(from)?, to)?;
            lchown(to, Some(wanted.uid()), Some(wanted.gid()))
        } else if !wanted.is_file() {
            Ok(())
        } else if let Some(first) = self.linked.get(&(wanted.dev(), wanted.ino())) {
            fs::hard_link(first, to)
        } else {
            if wanted.nlink() > 1 {
                self.linked.insert((wanted.dev(), wanted.ino()), to.to_owned());
            }
            fs::copy(from, to)?;
            copy_attributes(wanted, to)
        }
    }

    /// The other attributes matter too, since renaming a directory leaves its files' change times alone.
    fn is_untouched(&self, wanted: &Metadata, found: &Metadata) -> bool {
        let facts = |file: &Metadata| {
            (file.mode(), file.uid(), file.gid(), file.len(), file.mtime(), file.mtime_nsec(), file.nlink())
        };
        let unchanged = self.equal_at.is_some_and(|then| Stamp(found.ctime(), found.ctime_nsec()) <= then);
        unchanged && wanted.is_file() && wanted.nlink() == 1 && facts(wanted) == facts(found)
    }
}

fn remove(path: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

fn copy_attributes(wanted: &Metadata, to: &Path) -> io::Result<()> {
    // The owner comes first, since changing it clears the set-user-id bit.
    lchown(to, Some(wanted.uid()), Some(wanted.gid()))?;
    fs::set_permissions(to, wanted.permissions())?;
    File::open(to)?
        .set_times(FileTimes::new().set_accessed(wanted.accessed()?).set_modified(wanted.modified()?))
}
