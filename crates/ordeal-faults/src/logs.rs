//! What services print, kept within bounds.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::SystemTime;

use futures_util::{Stream, StreamExt};
use ordeal_core::{LogLine, Unreadable};
use parking_lot::Mutex;

const MAX_LINE_BYTES: usize = 1 << 20;
/// The most that is kept of one service, in lines and in bytes. What has been taken still counts, since
/// it stays in the evidence until the next reset.
const MAX_KEPT: (usize, usize) = (250_000, 32 << 20);
const TAIL_LINES: usize = 20;
const TAIL_LINE_CHARS: usize = 500;

#[derive(Clone, Copy)]
pub(crate) enum Channel {
    Stdout,
    Stderr,
}

/// The output of all services between two resets.
#[derive(Default)]
pub(crate) struct Logs(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    waiting: Vec<LogLine>,
    /// Lines that were dropped or cut short, by service.
    lost: BTreeMap<String, u64>,
    /// The services whose output could not be read for a while.
    missed: BTreeSet<String>,
    printed: HashMap<String, Printed>,
}

#[derive(Default)]
struct Printed {
    lines: usize,
    bytes: usize,
    tail: Tail,
}

impl Logs {
    /// Reads a service's output until it ends.
    pub(crate) async fn follow<B: AsRef<[u8]>, E>(
        &self,
        service: &str,
        output: impl Stream<Item = Result<(Channel, B), E>>,
    ) {
        let mut output = std::pin::pin!(output);
        let mut streams = [("stdout", LineSplitter::default()), ("stderr", LineSplitter::default())];
        while let Some(chunk) = output.next().await {
            let mut kept = self.0.lock();
            let Ok((channel, chunk)) = chunk else {
                kept.missed.insert(service.to_owned());
                break;
            };
            let (stream, lines) = &mut streams[channel as usize];
            lines.feed(chunk.as_ref(), |line| kept.push(service, stream, line));
        }
        for (stream, lines) in streams {
            lines.finish(|line| self.0.lock().push(service, stream, line));
        }
    }

    /// Takes the lines that came since the last time, and says which were lost.
    pub(crate) fn take(&self) -> (Vec<LogLine>, Vec<Unreadable>) {
        let mut kept = self.0.lock();
        let lost = std::mem::take(&mut kept.lost).into_iter().map(|(service, count)| {
            format!(
                "{count} lines of {service} were dropped or cut; Ordeal keeps lines of up to {} MiB, \
                 and {} lines or {} MiB of a service between two resets",
                MAX_LINE_BYTES >> 20,
                MAX_KEPT.0,
                MAX_KEPT.1 >> 20
            )
        });
        let missed = std::mem::take(&mut kept.missed).into_iter();
        let missed = missed.map(|service| format!("the stream of what {service} prints broke off"));
        let lost = lost.chain(missed).map(|reason| Unreadable::new("logs", reason));
        (std::mem::take(&mut kept.waiting), lost.collect())
    }

    /// Says that some of a service's output could not be read.
    pub(crate) fn miss(&self, service: &str) {
        self.0.lock().missed.insert(service.to_owned());
    }

    pub(crate) fn last(&self, service: &str) -> Vec<String> {
        self.0.lock().printed.get(service).map(|it| it.tail.lines()).unwrap_or_default()
    }
}

impl Kept {
    fn push(&mut self, service: &str, stream: &str, line: Line) {
        let printed = self.printed.entry(service.to_owned()).or_default();
        printed.tail.push(&line.text);
        printed.lines = printed.lines.saturating_add(1);
        printed.bytes = printed.bytes.saturating_add(line.text.len());
        let fits = printed.lines <= MAX_KEPT.0 && printed.bytes <= MAX_KEPT.1;
        if line.cut || !fits {
            *self.lost.entry(service.to_owned()).or_default() += 1;
        }
        if fits {
            let (service, stream) = (service.to_owned(), stream.to_owned());
            self.waiting.push(LogLine::new(service, stream, SystemTime::now().into(), line.text));
        }
    }
}

/// The last few lines of something, for an error message.
#[derive(Default)]
pub(crate) struct Tail(VecDeque<String>);

impl Tail {
    pub(crate) fn push(&mut self, line: &str) {
        if self.0.len() == TAIL_LINES {
            self.0.pop_front();
        }
        let end = line.char_indices().nth(TAIL_LINE_CHARS).map_or(line.len(), |(end, _)| end);
        self.0.push_back(line[..end].to_owned());
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }
}

pub(crate) struct Line {
    pub(crate) text: String,
    cut: bool,
}

/// Finds the lines in bytes that arrive in any pieces.
#[derive(Default)]
pub(crate) struct LineSplitter {
    unfinished: Vec<u8>,
    cut: bool,
}

impl LineSplitter {
    pub(crate) fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(Line)) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let content = piece.strip_suffix(b"\n").unwrap_or(piece);
            let room = MAX_LINE_BYTES - self.unfinished.len();
            self.cut |= content.len() > room;
            self.unfinished.extend_from_slice(&content[..content.len().min(room)]);
            if content.len() < piece.len() {
                found(self.take());
            }
        }
    }

    pub(crate) fn finish(mut self, found: impl FnOnce(Line)) {
        if !self.unfinished.is_empty() {
            found(self.take());
        }
    }

    fn take(&mut self) -> Line {
        let content = self.unfinished.strip_suffix(b"\r").unwrap_or(&self.unfinished);
        let line =
            Line { text: String::from_utf8_lossy(content).into_owned(), cut: std::mem::take(&mut self.cut) };
        self.unfinished.clear();
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn logs_of(chunks: Vec<Vec<u8>>) -> Logs {
        let chunks = chunks.into_iter().map(|bytes| Ok::<_, ()>((Channel::Stdout, bytes)));
        let logs = Logs::default();
        logs.follow("app", futures_util::stream::iter(chunks)).await;
        logs
    }

    #[tokio::test]
    async fn lines_are_the_same_however_the_bytes_are_split() {
        let bytes = b"one\r\n\ntw\xc3\xb6\nbad \xff\nunfinished";
        for size in 1..=bytes.len() {
            let (lines, lost) = logs_of(bytes.chunks(size).map(<[u8]>::to_vec).collect()).await.take();
            let lines: Vec<_> = lines.iter().map(|line| line.line.as_str()).collect();
            assert_eq!(lines, ["one", "", "twö", "bad \u{fffd}", "unfinished"]);
            assert_eq!(lost, []);
        }
    }

    #[tokio::test]
    async fn a_flood_is_bounded_however_often_it_is_taken_and_spares_the_others() {
        let logs = Logs::default();
        let print = async |service: &str, text: String| {
            logs.follow(service, futures_util::stream::iter([Ok::<_, ()>((Channel::Stdout, text))])).await;
            logs.take()
        };
        let mut kept = 0;
        for _ in 0..40 {
            kept += print("loud", "x".repeat(MAX_LINE_BYTES)).await.0.len();
        }
        assert_eq!(kept, 32);
        assert!(print("loud", "more".to_owned()).await.1[0].reason.starts_with("1 lines of loud"));
        assert_eq!(logs.last("loud").last().unwrap(), "more");
        assert_eq!(print("calm", "hello".to_owned()).await.0.len(), 1);
    }

    #[tokio::test]
    async fn an_endless_line_is_cut_and_reported() {
        let (lines, lost) = logs_of(vec![vec![b'x'; MAX_LINE_BYTES], b"x\nnext\n".to_vec()]).await.take();
        assert_eq!(lines.iter().map(|line| line.line.len()).collect::<Vec<_>>(), [MAX_LINE_BYTES, 4]);
        assert!(lost[0].reason.starts_with("1 lines of app"), "{lost:?}");
    }
}
