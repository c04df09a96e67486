//! Where an HTTP/1 body ends, and a look at its start.

use httparse::{Header, Status};

use crate::protocol::excerpt::MAX_PART;
use crate::protocol::framer::{Input, LOOK_AHEAD, Stop};
use crate::protocol::reader::prefix;

const MALFORMED: Stop = Stop::Opaque("an HTTP body was malformed");

/// A streamed body is held back only until this much of it has come.
const ENOUGH: usize = 32;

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

/// The place in a chunked body.
#[derive(Clone, Copy)]
pub(super) enum Chunks {
    Data,
    Trailers,
}

/// A chunk or a trailer line.
pub(super) struct Piece<'a> {
    pub(super) len: usize,
    /// As much of its data as has come.
    data: &'a [u8],
    pub(super) next: Option<Chunks>,
}

impl Chunks {
    pub(super) fn piece(self, bytes: &[u8]) -> Result<Piece<'_>, Stop> {
        if let Self::Trailers = self {
            let len = bytes.iter().position(|&byte| byte == b'\n').ok_or(Stop::More)? + 1;
            return Ok(Piece { len, data: &[], next: (len > 2).then_some(self) });
        }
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
    /// The body, if all of it is here.
    pub(super) whole: Option<Vec<u8>>,
    /// How many bytes are known to be part of the message, head included.
    pub(super) len: usize,
    /// What follows those bytes.
    pub(super) rest: Option<Chunks>,
}

impl Preview {
    pub(super) fn of(input: Input<'_>, head: usize, length: Length) -> Result<Self, Stop> {
        let body = &input.bytes[head..];
        let (size, wanted) = match length {
            Length::Chunked => return Self::of_chunks(input, head),
            Length::Known(size) if size <= LOOK_AHEAD - head => (size, size),
            Length::Known(size) => (size, MAX_PART),
            Length::UntilClose => (usize::MAX, ENOUGH),
        };
        if body.len() < wanted {
            input.wait()?;
        }
        let whole = body.get(..size).map(<[u8]>::to_vec);
        Ok(Self { start: prefix(body, wanted).to_vec(), whole, len: head.saturating_add(size), rest: None })
    }

    fn of_chunks(input: Input<'_>, head: usize) -> Result<Self, Stop> {
        let (mut data, mut len, mut rest) = (Vec::new(), head, Some(Chunks::Data));
        let mut settled = None;
        while let Some(chunks) = rest {
            let piece = match chunks.piece(&input.bytes[len..]) {
                Ok(piece) => piece,
                // A malformed piece is met again when its turn comes.
                Err(Stop::Opaque(_)) => {
                    settled = settled.or(Some(data.len()));
                    break;
                }
                Err(_) => break,
            };
            data.extend_from_slice(piece.data);
            let arrived = piece.len <= input.bytes.len() - len;
            if data.len() >= MAX_PART || arrived && (data.len() >= ENOUGH || piece.next.is_none()) {
                settled = settled.or(Some(data.len().min(MAX_PART)));
            }
            if !arrived {
                break;
            }
            len += piece.len;
            rest = piece.next;
        }
        if settled.is_none() {
            input.wait()?;
        }
        let start = prefix(&data, settled.unwrap_or(MAX_PART)).to_vec();
        Ok(Self { start, whole: rest.is_none().then_some(data), len, rest })
    }

    /// The start of the body, unless none of it has come yet.
    pub(super) fn seen(&self) -> Option<&[u8]> {
        (self.whole.is_some() || !self.start.is_empty()).then_some(&self.start)
    }
}
