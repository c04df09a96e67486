//! Lets one command at a time change a folder.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// Waits for a folder's lock. It ends when the file is closed, however the process ends.
pub(crate) fn lock(folder: &Path) -> io::Result<File> {
    // Locking the folder itself leaves no file for Git to see. Windows and NFS lock only files.
    match File::open(folder).and_then(wait) {
        Err(error) if error.kind() != io::ErrorKind::TimedOut && !folder.join(".lock").is_symlink() => {
            File::options().append(true).read(true).create(true).open(folder.join(".lock")).and_then(wait)
        }
        outcome => outcome,
    }
}

fn wait(file: File) -> io::Result<File> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() < LONGEST_WAIT => std::thread::sleep(POLL),
            Err(TryLockError::WouldBlock) => {
                let cause = "another command has held its lock for a minute; end that one, and save again";
                return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
            }
        }
    }
}
