//! Adds up what the agent sees of side channels, under names that are the same in every run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ordeal_agent::{Medium, Sighting};
use parking_lot::Mutex;
use tokio_util::io::InspectWriter;

use crate::{SideChannel, Stream};

/// From here up, a port may be one that the kernel picked.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

/// The channels of one copy, from a reset to the next.
#[derive(Default)]
pub(crate) struct Tally {
    /// How often Ordeal has sent the app something since the last [`Self::channels`].
    requests: Arc<AtomicU64>,
    /// By name, each with whether data may have passed on it uncounted.
    channels: Mutex<BTreeMap<String, (SideChannel, bool)>>,
}

impl Tally {
    pub(crate) fn count_request(&self) {
        self.requests.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn count_requests_on(&self, stream: Box<dyn Stream>) -> Box<dyn Stream> {
        let requests = self.requests.clone();
        Box::new(InspectWriter::new(stream, move |_: &[u8]| {
            requests.fetch_add(1, Ordering::Relaxed);
        }))
    }

    /// `services` are those that may be at its ends.
    pub(crate) fn add(&self, name: String, services: Vec<String>, sighting: &Sighting) {
        // Another service cannot know a name that was made up on the spot, and nothing shows that one does.
        let is_private = matches!(&sighting.medium, Medium::Abstract(name) if has_id(name))
            && sighting.services.is_empty();
        if is_private || services.len() < 2 || (sighting.uses == 0 && !sighting.is_uncounted) {
            return;
        }
        let mut channels = self.channels.lock();
        let new = (SideChannel::new(name.clone(), Vec::new(), 0), false);
        let (channel, is_uncounted) = channels.entry(name).or_insert(new);
        channel.services.extend(services);
        channel.services.sort();
        channel.services.dedup();
        channel.uses += sighting.uses;
        *is_uncounted |= sighting.is_uncounted;
    }

    /// Where data cannot be counted, every request is taken to have caused some.
    pub(crate) fn channels(&self) -> Vec<SideChannel> {
        let requests = self.requests.swap(0, Ordering::Relaxed);
        let settle = |(channel, is_uncounted): &mut (SideChannel, bool)| {
            channel.uses += if std::mem::take(is_uncounted) { requests } else { 0 };
            channel.clone()
        };
        self.channels.lock().values_mut().map(settle).collect()
    }
}

/// `locate` splits a path into a stable name for where it starts, and the rest. `owner` is a service that
/// has the port, and `is_assigned` tells a port that changes at each reset.
pub(crate) fn name(
    medium: &Medium,
    locate: impl Fn(&Path) -> (PathBuf, PathBuf),
    owner: &str,
    is_assigned: impl Fn(u16) -> bool,
) -> String {
    let file = |path: &Path| {
        let (start, rest) = locate(path);
        start.join(without_ids(&rest.to_string_lossy())).components().collect::<PathBuf>()
    };
    match medium {
        Medium::Folder(path) => {
            let (mut folder, rest) = locate(path);
            folder.extend(rest.iter().take_while(|name| !is_generated(&name.to_string_lossy())));
            format!("folder {}", folder.display())
        }
        Medium::Socket(path) => format!("socket {}", file(path).display()),
        Medium::Pipe(path) => format!("pipe {}", file(path).display()),
        Medium::Abstract(name) => format!("socket @{}", without_ids(name)),
        Medium::Port(port) if *port >= FIRST_EPHEMERAL_PORT || is_assigned(*port) => {
            format!("loopback port of {owner}")
        }
        Medium::Port(port) => format!("loopback port {port}"),
        Medium::UnknownEnd => format!("network of {owner}"),
    }
}

fn is_id(word: &str) -> bool {
    let digits = word.chars().filter(char::is_ascii_digit).count();
    digits >= 2 || (digits == 1 && word.len() == 1) || (word.len() >= 8 && is_hex(word))
}

fn is_hex(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_hexdigit())
}

fn has_id(name: &str) -> bool {
    name.split(|c: char| !c.is_alphanumeric()).any(is_id)
}

/// Stores spread their files over folders that are named by two digits of a hash.
fn is_generated(folder: &str) -> bool {
    has_id(folder) || (folder.len() == 2 && is_hex(folder) && folder != "db")
}

fn without_ids(name: &str) -> String {
    let parts = name.split_inclusive(|c: char| !c.is_alphanumeric()).flat_map(|part| {
        let word = part.trim_end_matches(|c: char| !c.is_alphanumeric());
        [if is_id(word) { "*" } else { word }, &part[word.len()..]]
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_ids() {
        for (medium, expected) in [
            (Medium::Folder("in/2031-01-05/new".into()), "folder /v24/in"),
            (Medium::Folder("s3/ab/cd".into()), "folder /v24/s3"),
            (Medium::Folder("".into()), "folder /v24"),
            (Medium::Socket("php8/w-4711.sock".into()), "socket /v24/php8/w-*.sock"),
            (Medium::Abstract("pay".into()), "socket @pay"),
            (Medium::Port(6379), "loopback port 6379"),
            (Medium::Port(12_002), "loopback port of db"),
            (Medium::Port(41_000), "loopback port of db"),
        ] {
            let locate = |path: &Path| ("/v24".into(), path.to_owned());
            assert_eq!(name(&medium, locate, "db", |port| port == 12_002), expected);
        }
    }
}
