//! The client/server protocol of MySQL and MariaDB, version 4.1 and later.

mod binding;
mod packet;
mod reply;
mod session;
mod tamper;

use std::collections::VecDeque;

use self::packet::{Capabilities, DEADLOCK, MALFORMED, Packet};
use self::reply::{AUTOCOMMIT, Expect, IN_TRANSACTION, NO_BACKSLASH_ESCAPES, Reply};
use self::session::{Prepared, Request, Session};
use self::tamper::{Repeat, Shown};
use super::framer::{Framer, Input, Match, Stop};
use super::script::Script;
use super::sql::{Change, Described, Rows};
use super::{CallId, CannotTamper, Effect, Side, Tamper, Upgrade};

/// The server speaks first: a short packet numbered 0, protocol 10, and its version.
pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    match (from, bytes) {
        (Side::Server, [_, 0..=1, 0, 0, 10, b'1'..=b'9', ..]) => Match::Yes(Box::new(Mysql::default())),
        (Side::Server, [_] | [_, 0..=1, ..]) if bytes.len() < 6 => Match::Maybe,
        _ => Match::No,
    }
}

#[derive(Default)]
struct Mysql {
    phase: Phase,
    session: Session,
    owed: VecDeque<Owed>,
    /// The latest command, if it ran statements.
    latest: Option<Described>,
    /// For each side, whether its next packet is the rest of a payload.
    continued: [bool; 2],
    /// The client is sending a file, which ends with an empty packet.
    uploading: bool,
    repeat: Option<Repeat>,
}

#[derive(Default, Clone, Copy)]
enum Phase {
    #[default]
    Greeting,
    Login,
    /// The client has asked for TLS.
    Encrypting,
    EncryptedLogin,
    Commands,
}

/// An answer that is owed.
struct Owed {
    call: Option<CallId>,
    reply: Reply,
    shown: Shown,
    /// The call ends with it.
    is_last: bool,
    /// The client has begun to see it.
    announced: bool,
    change: Option<Change>,
    prepares: Option<Box<Prepared>>,
}

impl Owed {
    fn new(call: CallId, reply: Reply) -> Self {
        Self {
            call: Some(call),
            reply,
            shown: Shown::All,
            is_last: true,
            announced: false,
            change: None,
            prepares: None,
        }
    }
}

impl Framer for Mysql {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if from == Side::Client && self.repeat.is_some() {
            return Err(Stop::More);
        }
        if let (Side::Client, Phase::Encrypting) = (from, self.phase) {
            self.phase = Phase::EncryptedLogin;
            return Err(Stop::Tls(Upgrade::Mysql));
        }
        let packet = Packet::first(input)?;
        let continues = std::mem::replace(&mut self.continued[from as usize], packet.is_continued());
        match (from, self.phase) {
            (Side::Server, Phase::Greeting) => {
                self.session.capabilities = Capabilities::of_server(packet.payload).ok_or(MALFORMED)?;
                self.phase = Phase::Login;
                script.pass(from, packet.len, None);
            }
            (Side::Client, Phase::Greeting | Phase::Encrypting) => return Err(MALFORMED),
            (Side::Client, Phase::Login | Phase::EncryptedLogin) => self.log_in(&packet, script)?,
            (Side::Client, Phase::Commands) if continues || self.uploading || packet.sequence != 0 => {
                self.uploading &= continues || !packet.payload.is_empty();
                script.pass(from, packet.len, self.owed.back().and_then(|owed| owed.call));
            }
            (Side::Client, Phase::Commands) => match self.session.request(&packet)? {
                Some(request) => self.begin(request, packet.len, script),
                None => script.pass(from, packet.len, None),
            },
            (Side::Server, _) if self.owed.is_empty() => script.pass(from, packet.len, None),
            (Side::Server, _) if continues => self.show(&packet, script),
            (Side::Server, _) => self.answer(&packet, script)?,
        }
        Ok(())
    }

    fn tamper(&mut self, how: Tamper, _: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        self.apply(how, script)
    }
}

impl Mysql {
    fn log_in(&mut self, packet: &Packet<'_>, script: &mut Script) -> Result<(), Stop> {
        let client = Capabilities::of_client(packet.payload).ok_or(MALFORMED)?;
        let agreed = Capabilities(client.0 & self.session.capabilities.0);
        if client.has(Capabilities::TLS) && matches!(self.phase, Phase::Login) {
            self.phase = Phase::Encrypting;
            script.pass(Side::Client, packet.len, None);
            return Ok(());
        } else if agreed.has(Capabilities::COMPRESSION) {
            return Err(Stop::Opaque("MySQL turned on compression"));
        } else if !agreed.has(Capabilities::PROTOCOL_41) {
            return Err(Stop::Opaque("it is MySQL's protocol from before 4.1"));
        }
        self.session.capabilities = agreed;
        self.phase = Phase::Commands;
        self.begin(Request::plain("CONNECT", Effect::Handshake, Expect::Authentication), packet.len, script);
        Ok(())
    }

    fn begin(&mut self, request: Request, mut len: usize, script: &mut Script) {
        let id = script.begin(request.call);
        if let Some(patch) = request.patch {
            script.discard(Side::Client, patch.replaces);
            script.inject(Side::Client, patch.bytes, Some(id));
            len -= patch.replaces;
        }
        script.pass(Side::Client, len, Some(id));
        self.latest = request.described;
        let change = self.latest.as_mut().and_then(|described| described.change.take());
        self.owed.push_back(Owed { change, prepares: request.prepares, ..Owed::new(id, request.reply) });
    }

    fn answer(&mut self, packet: &Packet<'_>, script: &mut Script) -> Result<(), Stop> {
        let Some(owed) = self.owed.front_mut() else { return Ok(()) };
        owed.reply.add(packet, self.session.capabilities)?;
        self.uploading |= owed.reply.wants_file;
        let is_over = owed.reply.is_over();
        // Column definitions come first, and tell the client nothing of the outcome.
        if let Some(id) =
            owed.call.filter(|_| owed.shown != Shown::Nothing && (is_over || owed.reply.has_data()))
        {
            if let Shown::Error(code) = owed.shown {
                owed.reply.error = Some(usize::from(code));
            }
            let empty = self.session.answers.is_empty(owed.reply.asked, owed.reply.rows());
            if !std::mem::replace(&mut owed.announced, true) {
                script.reply(id, empty);
            }
            if is_over {
                script.outcome(id, owed.reply.status(), empty);
            }
        }
        self.show(packet, script);
        match self.owed.pop_front_if(|_| is_over) {
            Some(answered) => self.finish(answered, script),
            None => Ok(()),
        }
    }

    fn finish(&mut self, answered: Owed, script: &mut Script) -> Result<(), Stop> {
        let goes_on = self.go_on_repeating(&answered, script);
        if let Some(id) = answered.call.filter(|_| answered.is_last && !goes_on) {
            script.end(Side::Server, id);
        }
        if let Some((flags, _)) = answered.reply.flags {
            self.session.no_backslash_escapes = flags & NO_BACKSLASH_ESCAPES != 0;
        }
        let (reply, transaction) = (answered.reply, &mut self.session.transaction);
        self.session.answers.add(reply.asked, reply.rows());
        if let Some(change) = answered.change.filter(|_| reply.rows() == Rows::None || reply.error.is_some())
        {
            transaction.retract(&change);
        }
        match (reply.flags, reply.error) {
            _ if !self.owed.is_empty() => {}
            (Some((flags, _)), _) => {
                transaction.correct(flags & IN_TRANSACTION != 0, flags & AUTOCOMMIT == 0)
            }
            (_, Some(code)) if code == usize::from(DEADLOCK) => transaction.end(),
            _ => {}
        }
        match answered.prepares.zip(reply.prepared) {
            Some((prepared, (id, parameters))) => self.session.prepared(*prepared, id, parameters),
            None => Ok(()),
        }
    }
}
