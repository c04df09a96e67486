//! Where an HTTP/1 body ends, and a look at its start.

use httparse::{Header, Status};

use crate::protocol::Side;
use crate::protocol::excerpt::MAX_PART;
use crate::protocol::framer::{Input, LOOK_AHEAD, Stop};
use crate::protocol::reader::prefix;

const MALFORMED: Stop = Stop::Opaque("an HTTP body was malformed");

/// A streamed body is held back only until this much of it has come.
const ENOUGH: usize = 32;

/// The end of a request is waited for through this many chunks. One with more is taken for a stream.
const REQUEST_CHUNKS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Length {
    Known(usize),
    Chunked,
    UntilClose,
}

impl Length {
    /// What the headers say, if anything.
    pub(super) fn of(headers: &[Header<'_>]) -> Result<Option<Self>, Stop> {
        if let Some(last) = items(headers, "transfer-encoding").last() {
            let chunked = last.eq_ignore_ascii_case(b"chunked");
            return Ok(Some(if chunked { Self::Chunked } else { Self::UntilClose }));
        }
        let number = |item| std::str::from_utf8(item).ok()?.parse().ok();
        let mut lengths = items(headers, "content-length").map(number);
        match lengths.next() {
            None if values(headers, "content-length").next().is_none() => Ok(None),
            Some(Some(len)) if lengths.all(|other| other == Some(len)) => Ok(Some(Self::Known(len))),
            _ => Err(MALFORMED),
        }
    }
}

/// The items of a header that is a comma-separated list, over all its lines.
pub(super) fn items<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let all = values(headers, name).flat_map(|list| list.split(|&byte| byte == b','));
    all.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub(super) fn values<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}

/// What is left of a body.
#[derive(Clone, Copy)]
pub(super) enum Rest {
    Chunks,
    Trailers,
    /// All of a body of this length.
    Known(usize),
    UntilClose,
}

/// A chunk, a trailer line, or what has come of a body without chunks.
pub(super) struct Piece<'a> {
    pub(super) len: usize,
    /// As much of its data as has come.
    pub(super) data: &'a [u8],
    pub(super) next: Option<Rest>,
}

impl Rest {
    pub(super) fn of(length: Length) -> Option<Self> {
        match length {
            Length::Known(0) => None,
            Length::Known(len) => Some(Self::Known(len)),
            Length::Chunked => Some(Self::Chunks),
            Length::UntilClose => Some(Self::UntilClose),
        }
    }

    pub(super) fn piece(self, bytes: &[u8]) -> Result<Piece<'_>, Stop> {
        match self {
            Self::Chunks => self.chunk(bytes),
            Self::Trailers => {
                let len = bytes.iter().position(|&byte| byte == b'\n').ok_or(Stop::More)? + 1;
                Ok(Piece { len, data: &[], next: (len > 2).then_some(self) })
            }
            Self::Known(len) => Ok(Piece { len, data: prefix(bytes, len), next: None }),
            Self::UntilClose => Ok(Piece { len: bytes.len(), data: bytes, next: Some(self) }),
        }
    }

    /// The next piece, once enough of it has come to tell whether it has data.
    pub(super) fn telling_piece(self, input: Input<'_>) -> Result<Piece<'_>, Stop> {
        let piece = self.piece(input.bytes)?;
        let is_telling = match self {
            Self::UntilClose => piece.len >= ENOUGH || piece.data.ends_with(b"\n"),
            _ => piece.len <= input.bytes.len(),
        };
        if !is_telling {
            input.wait()?;
        }
        Ok(piece)
    }

    fn chunk(self, bytes: &[u8]) -> Result<Piece<'_>, Stop> {
        match httparse::parse_chunk_size(bytes).map_err(|_| MALFORMED)? {
            Status::Partial => Err(Stop::More),
            Status::Complete((len, 0)) => Ok(Piece { len, data: &[], next: Some(Self::Trailers) }),
            Status::Complete((line, size)) => {
                let size = usize::try_from(size).map_err(|_| MALFORMED)?;
                let len = size.checked_add(line + 2).ok_or(MALFORMED)?;
                Ok(Piece { len, data: prefix(&bytes[line..], size), next: Some(self) })
            }
        }
    }
}

/// What can be seen of a message when its head has come.
pub(super) struct Preview {
    /// The start of the body: the same however the bytes arrive, unless the sender pauses.
    pub(super) start: Vec<u8>,
    /// More of the start of a request's body, and as independent of how it arrives.
    pub(super) known: Vec<u8>,
    /// The body, if all of it is here.
    pub(super) whole: Option<Vec<u8>>,
    /// How many bytes are known to be part of the message, head included.
    pub(super) len: usize,
    /// What follows those bytes.
    pub(super) rest: Option<Rest>,
}

impl Preview {
    pub(super) fn of(from: Side, input: Input<'_>, head: usize, length: Length) -> Result<Self, Stop> {
        let body = &input.bytes[head..];
        let (size, wanted) = match length {
            Length::Chunked => return Self::of_chunks(from, input, head),
            Length::Known(size) if size <= LOOK_AHEAD - head => (size, size),
            Length::Known(size) => (size, MAX_PART),
            Length::UntilClose => (usize::MAX, ENOUGH),
        };
        if body.len() < wanted {
            input.wait()?;
        }
        let whole = body.get(..size).map(<[u8]>::to_vec);
        let (len, rest) = match length {
            _ if body.is_empty() => (0, Rest::of(length)),
            Length::UntilClose => (body.len(), Some(Rest::UntilClose)),
            _ => (size, None),
        };
        let start = prefix(body, wanted).to_vec();
        let known = if from == Side::Client { start.clone() } else { Vec::new() };
        Ok(Self { start, known, whole, len: head.saturating_add(len), rest })
    }

    fn of_chunks(from: Side, input: Input<'_>, head: usize) -> Result<Self, Stop> {
        let (mut data, mut len, mut rest) = (Vec::new(), head, Some(Rest::Chunks));
        let mut settled = None;
        // A request's variant can be anywhere in its body, and only a whole one can be duplicated.
        let mut awaited = if from == Side::Client { REQUEST_CHUNKS } else { 0 };
        let mut known = 0;
        while let Some(chunks) = rest {
            let piece = match chunks.piece(&input.bytes[len..]) {
                Ok(piece) => piece,
                // A malformed piece is met again when its turn comes.
                Err(Stop::Opaque(_)) => {
                    (settled, awaited) = (settled.or(Some(data.len())), 0);
                    break;
                }
                Err(_) => break,
            };
            data.extend_from_slice(piece.data);
            let arrived = piece.len <= input.bytes.len() - len;
            if data.len() >= MAX_PART || arrived && (data.len() >= ENOUGH || piece.next.is_none()) {
                settled = settled.or(Some(data.len().min(MAX_PART)));
            }
            if awaited > 0 {
                known = data.len();
            }
            if !arrived {
                break;
            }
            awaited = awaited.saturating_sub(1);
            len += piece.len;
            rest = piece.next;
        }
        if settled.is_none() || awaited > 0 && rest.is_some() {
            input.wait()?;
        }
        let start = prefix(&data, settled.unwrap_or(MAX_PART)).to_vec();
        Ok(Self { start, known: data[..known].to_vec(), whole: rest.is_none().then_some(data), len, rest })
    }
}
