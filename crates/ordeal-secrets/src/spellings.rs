//! Finds secrets in a text, however they are spelt there.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

use crate::escapes::Scheme;

/// Shorter values occur by chance too often to be replaced inside other words.
pub const SHORTEST: usize = 6;
/// Shorter values occur by chance even as words.
pub const SHORTEST_WORD: usize = 4;
/// A table may hold a million password hashes. Those past this many are not looked for in hex or base64.
const MOST_ENCODED: usize = 20_000;
/// A line of a secret that is this long, and is one word, is taken for key material.
const SHORTEST_LINE: usize = 20;
/// A message quotes a body, which quotes a URL.
const MOST_LAYERS: u32 = 3;

/// What takes a secret's place. It holds the secret's number.
#[derive(Clone, Copy, Debug)]
pub enum StandIn {
    /// `REDACTED_` and the number.
    Word(usize),
    /// For a secret that may stand where JSON, TOML or a column needs a number.
    Number(usize),
}

impl StandIn {
    /// One of the same kind as the secret.
    pub fn of(secret: &str, number: usize) -> Self {
        let is_number = !secret.starts_with('0') && secret.bytes().all(|byte| byte.is_ascii_digit());
        if is_number { Self::Number(number) } else { Self::Word(number) }
    }
}

impl std::fmt::Display for StandIn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Word(number) => write!(f, "REDACTED_{number}"),
            Self::Number(number) => write!(f, "999999{number:06}"),
        }
    }
}

/// Where a text may have been shortened.
#[derive(Clone, Copy, PartialEq)]
pub enum Cuts {
    /// Before an ellipsis. A cell that merely starts as a secret does is another value.
    Ellipsis,
    /// At its end, and before an ellipsis.
    Marked,
    /// After any of its parts too, as in the detail of a call.
    AfterParts,
}

/// Known secrets, in each of the ways in which a text may spell them.
#[derive(Clone, Debug, Default)]
pub struct Spellings {
    sorted: BTreeMap<Vec<u8>, StandIn>,
    /// Rules out most places in a text quickly.
    starts: HashSet<[u8; SHORTEST_WORD]>,
    /// The spellings that count only as whole words.
    words: HashSet<Vec<u8>>,
}

impl Spellings {
    /// Whether this secret has been added.
    pub fn knows(&self, secret: &str) -> bool {
        self.sorted.contains_key(secret.as_bytes())
    }

    /// Takes back [`Self::add_word`].
    pub fn forget(&mut self, word: &str) {
        self.sorted.remove(word.as_bytes());
    }

    /// Adds a secret that is left alone inside a longer word.
    pub fn add_word(&mut self, secret: &str, own: StandIn) {
        self.words.insert(secret.into());
        self.add(secret, own);
    }

    /// Adds a secret that is found anywhere, also when it is encoded.
    pub fn add(&mut self, secret: &str, own: StandIn) {
        let (StandIn::Word(number) | StandIn::Number(number)) = own;
        // It may be another secret's spelling already.
        self.forget(secret);
        self.insert(secret.to_owned(), own);
        if secret.len() < SHORTEST || number > MOST_ENCODED {
            return;
        }
        // As messages, forms, SQL and blobs spell it.
        let in_one_line = secret.split_whitespace().collect::<Vec<_>>().join(" ");
        let reworded =
            [in_one_line, secret.replace(' ', "+"), secret.replace('\'', "''"), hex::encode(secret)];
        let lines =
            secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE && !line.contains(' '));
        for spelling in reworded.into_iter().chain(lines.map(str::to_owned)).chain(in_base64(secret)) {
            self.insert(spelling, StandIn::Word(number));
        }
    }

    fn insert(&mut self, spelling: String, stand_in: StandIn) {
        if let Some(start) = spelling.as_bytes().first_chunk() {
            self.starts.insert(*start);
            self.sorted.entry(spelling.into_bytes()).or_insert(stand_in);
        }
    }

    /// The parts of a text that are secrets. They may overlap.
    pub fn find(&self, text: &str, cuts: Cuts) -> Vec<(Range<usize>, StandIn)> {
        if self.sorted.is_empty() {
            return Vec::new();
        }
        self.find_under(text.as_bytes(), cuts, MOST_LAYERS)
    }

    fn find_under(&self, text: &[u8], cuts: Cuts, layers: u32) -> Vec<(Range<usize>, StandIn)> {
        let (mut found, mut at) = (Vec::new(), 0);
        while let Some(start) = text[at..].first_chunk() {
            let opener = self.starts.contains(start).then(|| self.opener(&text[at..], cuts)).flatten();
            match opener.filter(|(length, it)| !self.is_in_longer(text, at..at + length, *it)) {
                Some((length, stand_in)) => {
                    found.push((at..at + length, stand_in));
                    at += length;
                }
                None => at += 1,
            }
        }
        for plain in Scheme::ALL.iter().filter(|_| layers > 0).filter_map(|scheme| scheme.undo(text)) {
            let inner = self.find_under(&plain.bytes, cuts, layers - 1);
            found.extend(inner.into_iter().map(|(part, stand_in)| (plain.original(&part), stand_in)));
        }
        found
    }

    fn is_in_longer(&self, text: &[u8], part: Range<usize>, stand_in: StandIn) -> bool {
        let mut beside = [text[..part.start].last(), text.get(part.end)].into_iter().flatten();
        match stand_in {
            _ if self.words.contains(&text[part]) => {
                beside.any(|it| it.is_ascii_alphanumeric() || *it == b'_')
            }
            StandIn::Number(_) => beside.any(u8::is_ascii_digit),
            StandIn::Word(_) => false,
        }
    }

    /// The length of the longest secret that opens a text, or else of one that was cut off there.
    fn opener(&self, text: &[u8], cuts: Cuts) -> Option<(usize, StandIn)> {
        let up_to = |end: &[u8]| self.sorted.range::<[u8], _>((Unbounded, Included(end))).next_back();
        let mut start = text;
        while let Some((spelling, stand_in)) = up_to(start).filter(|_| start.len() >= SHORTEST_WORD) {
            if start.starts_with(spelling) {
                return Some((spelling.len(), *stand_in));
            }
            start = &start[..shared(start, spelling)];
        }
        // The spellings that share most with it are its neighbours in their order.
        let next = self.sorted.range::<[u8], _>((Excluded(text), Unbounded)).next();
        let neighbours =
            up_to(text).into_iter().chain(next).map(|(it, stand_in)| (shared(text, it), *stand_in));
        let (common, stand_in) = neighbours.max_by_key(|(common, _)| *common)?;
        let mut lengths = (SHORTEST.max(common.saturating_sub(3))..=common).rev();
        Some((lengths.find(|length| is_cut_at(text, *length, cuts))?, stand_in))
    }
}

/// The characters that the secret alone decides, for each place that it can have in a group of three bytes.
fn in_base64(secret: &str) -> impl Iterator<Item = String> {
    (0..3).flat_map(move |offset: usize| {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|it| it.encode(&shifted)[own.clone()].to_owned())
    })
}

fn shared(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}

fn is_cut_at(text: &[u8], length: usize, cuts: Cuts) -> bool {
    let is_ellipsis = |rest: &[u8]| rest.starts_with(b"...") || rest.starts_with("…".as_bytes());
    // Without a mark, a short text may just happen to start as a secret does.
    let is_telling = length >= 2 * SHORTEST;
    match &text[length..] {
        [] => is_telling && cuts != Cuts::Ellipsis,
        [b' ' | b';' | b'[', ..] => is_telling && cuts == Cuts::AfterParts,
        // The cut went through an escape.
        rest @ [first, ..] if Scheme::ALL.iter().any(|scheme| scheme.opener() == *first) => {
            (1..rest.len().min(r"\ud83d\ude00".len())).any(|skipped| is_ellipsis(&rest[skipped..]))
        }
        rest => is_ellipsis(rest),
    }
}
