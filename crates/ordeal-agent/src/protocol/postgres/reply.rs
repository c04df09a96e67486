//! Follows the server's answer to one request.

use super::message::{Message, error_code};
use crate::protocol::CallId;
use crate::protocol::framer::{Input, Stop};
use crate::protocol::reader::{Reader, is_one_of, prefix};
use crate::protocol::sql::{Asked, Change, Rows};

/// What the client gets to see of an answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    All,
    /// All, but not that it is inside a transaction of ours.
    AsIfIdle,
    Nothing,
    /// Our error in its place, with this SQLSTATE.
    Error(&'static str),
}

/// How far the client is with the rows of a `COPY`, during which the server ignores `Sync`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Upload {
    NotStarted,
    Running,
    /// The `Sync` that came with the request was ignored, so another has to end it.
    NeedsSync,
    Over,
}

/// An answer that is owed.
pub(super) struct Owed {
    pub(super) call: Option<CallId>,
    pub(super) shown: Shown,
    /// The call ends with it.
    pub(super) is_last: bool,
    /// The client has begun to see it.
    pub(super) announced: bool,
    /// The request used the extended protocol.
    pub(super) is_extended: bool,
    pub(super) upload: Upload,
    pub(super) change: Option<Change>,
    pub(super) tally: Tally,
}

impl Owed {
    pub(super) fn new(call: Option<CallId>, answers: Option<usize>) -> Self {
        let tally = Tally { answers, ..Tally::default() };
        Self {
            call,
            shown: Shown::All,
            is_last: true,
            announced: false,
            is_extended: false,
            upload: Upload::NotStarted,
            change: None,
            tally,
        }
    }

    /// Takes a message of `COPY` or a `Sync` from the client, and says whether it is part of this request.
    pub(super) fn takes(&mut self, tag: u8) -> bool {
        let came_with_sync = self.is_extended && self.tally.answers.is_none();
        self.upload = match (tag, self.upload) {
            (b'S', Upload::Running) if self.tally.answers.is_none() => Upload::Running,
            (b'S', Upload::NeedsSync) => Upload::Over,
            (b'S', _) => return false,
            (b'd', _) => Upload::Running,
            _ if came_with_sync => Upload::NeedsSync,
            _ => Upload::Over,
        };
        true
    }

    /// The answer to a request of our own.
    pub(super) fn hidden(call: Option<CallId>) -> Self {
        Self { shown: Shown::Nothing, is_last: false, ..Self::new(call, None) }
    }
}

#[derive(Clone, Default)]
pub(super) struct Tally {
    /// How many messages are yet to be answered, if no `ReadyForQuery` will mark the end.
    pub(super) answers: Option<usize>,
    pub(super) status: Option<String>,
    pub(super) failed: bool,
    pub(super) asked: Asked,
    has_data: bool,
    counted_none: bool,
    /// The statement's only row so far says that there is nothing.
    has_blank_row: bool,
}

impl Tally {
    /// Takes a message, and says whether it was the last.
    pub(super) fn add(&mut self, message: &Message<'_>) -> bool {
        match message.tag {
            b'D' if self.awaits_first_row() && message.is_blank_row() => self.has_blank_row = true,
            b'D' | b'd' => self.has_data = true,
            // The client asked for one row, so no count follows.
            b's' => self.counted_none |= std::mem::take(&mut self.has_blank_row),
            b'E' => {
                (self.failed, self.has_data) = (true, true);
                self.status = Some(format!("ERROR {}", error_code(message.body)));
                // The server skips everything else until the next Sync.
                return self.answers.is_some();
            }
            b'C' => {
                let tag = prefix(Reader(message.body).until_nul(), 64).escape_ascii().to_string();
                let verb = tag.split(' ').next().unwrap_or_default();
                if std::mem::take(&mut self.has_blank_row) && is_one_of(verb, "SELECT FETCH CALL") {
                    self.counted_none = true;
                } else if is_one_of(verb, "SELECT INSERT UPDATE DELETE MERGE FETCH MOVE COPY") {
                    *(if tag.ends_with(" 0") { &mut self.counted_none } else { &mut self.has_data }) = true;
                }
                self.status = Some(tag);
            }
            _ => {}
        }
        match &mut self.answers {
            Some(answers) if b"123TnCIs".contains(&message.tag) => {
                *answers = answers.saturating_sub(1);
                *answers == 0
            }
            _ => message.tag == b'Z',
        }
    }

    /// Whether the next row could be the only one, and blank.
    pub(super) fn awaits_first_row(&self) -> bool {
        !self.has_data && !self.has_blank_row && !self.asked.changes_rows
    }

    pub(super) fn rows(&self) -> Rows {
        match (self.has_data, self.counted_none) {
            (true, _) => Rows::Some,
            (false, true) => Rows::None,
            (false, false) => Rows::Unknown,
        }
    }

    /// Reads ahead to learn whether the answer will have rows.
    pub(super) fn foresee(&self, input: Input<'_>) -> Result<Rows, Stop> {
        let mut tally = self.clone();
        let mut rest = input.bytes;
        loop {
            match Message::at(rest) {
                Ok(message) if message.is_whole() => {
                    if tally.add(&message) || tally.has_data || message.tag == b'G' {
                        return Ok(tally.rows());
                    }
                    rest = &rest[message.len..];
                }
                Ok(row) if row.is_short_row() && tally.awaits_first_row() => {
                    return input.wait().map(|()| Rows::Some);
                }
                Ok(Message { tag: b'D' | b'd' | b'E', .. }) | Err(Stop::Opaque(_)) => return Ok(Rows::Some),
                _ => return input.wait().map(|()| tally.rows()),
            }
        }
    }
}
