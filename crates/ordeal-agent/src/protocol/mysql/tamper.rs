//! Tampers by putting commands of our own around the client's, and hiding their answers.

use super::packet::{self, DEADLOCK, Packet, UNKNOWN_ERROR};
use super::reply::{Expect, IN_TRANSACTION, Reply};
use super::{Mysql, Owed};
use crate::protocol::framer::{NOT_A_WRITE, SET_UP};
use crate::protocol::script::Script;
use crate::protocol::sql::{CANNOT_FAIL, CANNOT_REPEAT, CANNOT_UNDO, Role};
use crate::protocol::{CallId, CannotTamper, Effect, Side, Tamper};

/// What the client gets to see of an answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    All,
    /// All, but not that it is inside a transaction of ours.
    AsIfIdle,
    Nothing,
    /// Our error in its place, with this code.
    Error(u16),
    /// All, once the transaction has been repeated.
    Later,
}

/// A transaction that is being repeated. MySQL goes on after a failed statement where an application
/// would roll back, so the ending is chosen when the answers are in. The client waits meanwhile.
#[derive(Default)]
pub(super) struct Repeat {
    withheld: Vec<u8>,
    failed: bool,
    is_ending: bool,
}

impl Mysql {
    pub(super) fn apply(&mut self, how: Tamper, script: &mut Script) -> Result<(), CannotTamper> {
        let request = self.latest.as_ref().ok_or(SET_UP)?;
        let id = self.owed.back().and_then(|owed| owed.call).ok_or(SET_UP)?;
        let capabilities = self.session.capabilities;
        let run = |sql| packet::query(sql, capabilities);
        let (before, shown, after) = match (how, request.role) {
            (Tamper::Error, _) if self.continued[Side::Client as usize] => {
                return Err(CannotTamper("the request is longer than 16 MiB"));
            }
            (Tamper::Error, _) if request.rolls_back => return Err(CANNOT_FAIL),
            (Tamper::Error, role) => {
                script.discard_request();
                let stand_in =
                    if role == Role::Commit { run("ROLLBACK") } else { self.session.drop_latest() };
                script.inject(Side::Client, stand_in, Some(id));
                match (request.can_conflict, role) {
                    (false, _) => (vec![], Shown::Error(UNKNOWN_ERROR), vec![]),
                    (true, Role::Commit) => (vec![], Shown::Error(DEADLOCK), vec![]),
                    (true, _) => (vec![run("ROLLBACK")], Shown::Error(DEADLOCK), vec![]),
                }
            }
            _ if matches!(request.effect, Effect::Read | Effect::Handshake) => return Err(NOT_A_WRITE),
            (Tamper::Swallow, role) if role == Role::Mixed || self.continued[Side::Client as usize] => {
                return Err(CANNOT_UNDO);
            }
            (Tamper::Swallow, Role::Commit) => (vec![run("ROLLBACK")], Shown::All, vec![]),
            (Tamper::Swallow, Role::Alone) => (vec![run("BEGIN")], Shown::AsIfIdle, vec![run("ROLLBACK")]),
            (Tamper::Swallow, _) => {
                (vec![run("SAVEPOINT ordeal")], Shown::All, vec![run("ROLLBACK TO ordeal")])
            }
            (Tamper::Duplicate, Role::Alone) => {
                (vec![], Shown::All, request.journal.clone().ok_or(CANNOT_REPEAT)?)
            }
            (Tamper::Duplicate, Role::Commit) => {
                let journal = request.journal.clone().ok_or(CANNOT_REPEAT)?;
                self.repeat = Some(Repeat::default());
                (vec![], Shown::Later, [vec![run("BEGIN")], journal].concat())
            }
            (Tamper::Duplicate, _) => return Err(CANNOT_REPEAT),
        };
        let real = self.owed.pop_back().map(|real| Owed { shown, is_last: false, ..real });
        self.owed.extend(before.iter().map(|_| hidden(id)));
        self.owed.extend(real);
        self.owed.extend(after.iter().map(|_| hidden(id)));
        if let Some(last) = self.owed.back_mut() {
            last.is_last = true;
        }
        script.inject_first(before.concat(), id);
        script.inject(Side::Client, after.concat(), Some(id));
        Ok(())
    }

    /// Passes, drops or replaces one packet of the answer that is owed first.
    pub(super) fn show(&mut self, packet: &Packet<'_>, script: &mut Script) {
        let Some(owed) = self.owed.front() else { return };
        let call = owed.call.filter(|_| owed.announced);
        let substitute = match (owed.shown, owed.reply.flags, packet.bytes()) {
            (Shown::AsIfIdle, Some((_, at)), Some(mut bytes)) => {
                bytes[4 + at] &= !(IN_TRANSACTION as u8);
                bytes
            }
            (Shown::All | Shown::AsIfIdle, ..) => return script.pass(Side::Server, packet.len, call),
            (Shown::Error(code), ..) if owed.reply.is_over() => packet::injected_error(code),
            (Shown::Later, _, Some(bytes)) => {
                self.repeat = Some(Repeat { withheld: bytes, ..Repeat::default() });
                Vec::new()
            }
            _ => Vec::new(),
        };
        script.discard(Side::Server, packet.len);
        script.inject(Side::Server, substitute, call);
    }

    /// Takes an answer that is over, and says whether its call must wait for another.
    pub(super) fn go_on_repeating(&mut self, answered: &Owed, script: &mut Script) -> bool {
        let (Some(repeat), Some(id)) = (&mut self.repeat, answered.call) else { return false };
        repeat.failed |= answered.reply.error.is_some();
        if !answered.is_last || answered.shown != Shown::Nothing {
            return false;
        }
        if repeat.is_ending {
            script.inject(Side::Server, std::mem::take(&mut repeat.withheld), Some(id));
            self.repeat = None;
            return false;
        }
        repeat.is_ending = true;
        let ending =
            packet::query(if repeat.failed { "ROLLBACK" } else { "COMMIT" }, self.session.capabilities);
        script.inject(Side::Client, ending, Some(id));
        self.owed.push_back(Owed { is_last: true, ..hidden(id) });
        true
    }
}

/// The answer to a command of our own.
fn hidden(call: CallId) -> Owed {
    Owed { shown: Shown::Nothing, is_last: false, ..Owed::new(call, Reply::new(Expect::Result)) }
}
