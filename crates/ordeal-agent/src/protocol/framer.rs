//! The trait that each protocol implements.

use super::script::Script;
use super::{CannotTamper, Side, Tamper, Upgrade};

/// How far most framers read ahead to name a call or judge a reply. The rest of a message streams.
pub(super) const LOOK_AHEAD: usize = 64 * 1024;

/// How many requests of one connection may be waiting for replies.
pub(super) const MAX_WAITING: usize = 65_536;
pub(super) const TOO_MANY_WAITING: Stop = Stop::Opaque("more than 65,536 requests were waiting for replies");

/// The text of every error that is made up.
pub(super) const INJECTED: &str = "fault injected by Ordeal";

pub(super) const TOO_LONG: CannotTamper = CannotTamper("the request is streamed or longer than 64 KiB");
pub(super) const NOT_A_WRITE: CannotTamper = CannotTamper("the call changes nothing");
pub(super) const NO_REPLY: CannotTamper = CannotTamper("the call has no reply in which to report an error");
pub(super) const SET_UP: CannotTamper = CannotTamper("the call only sets up the connection");

/// Finds the calls of one protocol.
///
/// A framer never moves bytes. It looks at what has arrived and adds to a [`Script`], which may
/// cover bytes that are yet to come. It is asked about a side again once that side's script has run.
pub(super) trait Framer: Send {
    /// Plans the next message from one side. Begins at most one call.
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop>;

    /// Changes the plan for the call that the last step began. `request` is what that step passed,
    /// if it has all arrived. A refusal must leave everything as it was.
    fn tamper(
        &mut self,
        how: Tamper,
        request: Option<&[u8]>,
        script: &mut Script,
    ) -> Result<(), CannotTamper>;

    /// How far it reads ahead.
    fn look_ahead(&self) -> usize {
        LOOK_AHEAD
    }

    /// Notes that a side has fallen silent.
    fn pause(&mut self, _from: Side, _script: &mut Script) {}
}

/// The bytes from one side that no script covers yet.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    /// Never empty, and cut at `limit` so that no decision depends on how much more has come.
    pub(super) bytes: &'a [u8],
    /// No more will be shown: decide with what there is, if that is possible at all.
    pub(super) hurried: bool,
    /// The framer's look-ahead.
    pub(super) limit: usize,
}

impl<'a> Input<'a> {
    /// Bytes to which no more will be added.
    pub(super) fn complete(bytes: &'a [u8]) -> Self {
        Self { bytes, hurried: true, limit: LOOK_AHEAD }
    }

    /// The first line, with its end.
    pub(super) fn line(self) -> Result<&'a [u8], Stop> {
        memchr::memchr(b'\n', self.bytes).map(|end| &self.bytes[..=end]).ok_or(Stop::More)
    }

    /// Whether the look-ahead is used up, as opposed to the peer having paused.
    pub(super) fn is_full(self) -> bool {
        self.bytes.len() == self.limit
    }

    /// The first `len` bytes, or as many of them as the look-ahead holds.
    pub(super) fn first(self, len: usize) -> Result<&'a [u8], Stop> {
        self.bytes.get(..len.min(self.limit)).ok_or(Stop::More)
    }

    /// Waits for more bytes, unless it is time to make do.
    pub(super) fn wait(self) -> Result<(), Stop> {
        if self.hurried { Ok(()) } else { Err(Stop::More) }
    }
}

/// Why a step planned nothing.
pub(super) enum Stop {
    /// It needs more bytes.
    More,
    /// The rest of the connection cannot be understood, for this reason.
    Opaque(&'static str),
    /// The rest of the connection is opaque for this reason, and this framer can still tell something of it.
    Tunnel(&'static str, Box<dyn Framer>),
    /// The client's bytes begin a TLS handshake. The framer goes on with what TLS carries, if it is opened.
    Tls(Upgrade),
    /// The rest of the connection is for another framer.
    Switch(Box<dyn Framer>),
}

/// Whether a connection's first bytes are those of a protocol.
pub(super) enum Match {
    Yes(Box<dyn Framer>),
    /// Too few bytes to tell.
    Maybe,
    No,
}

impl Match {
    /// Matches a connection that opens with fixed bytes.
    pub(super) fn opening<F: Framer + Default + 'static>(bytes: &[u8], opening: &[u8]) -> Self {
        if bytes.starts_with(opening) {
            Self::Yes(Box::new(F::default()))
        } else if opening.starts_with(bytes) {
            Self::Maybe
        } else {
            Self::No
        }
    }
}
