//! Tampers by putting requests of our own around the client's, and hiding their answers. The server
//! then does the hard part: its rows and transaction state are real.

use std::collections::VecDeque;

use super::message::{self, Message, SERIALIZATION_FAILURE, SYSTEM_ERROR, run};
use super::reply::{Owed, Shown};
use crate::protocol::framer::{INJECTED, NOT_A_WRITE, TOO_LONG};
use crate::protocol::script::Script;
use crate::protocol::sql::{CANNOT_FAIL, CANNOT_REPEAT, CANNOT_UNDO, Described, Role};
use crate::protocol::{CannotTamper, Effect, Side, Tamper};

/// Tampers with the last of the requests that are owed an answer.
pub(super) fn apply(
    how: Tamper,
    request: &Described,
    owed: &mut VecDeque<Owed>,
    script: &mut Script,
) -> Result<(), CannotTamper> {
    let unfinished = CannotTamper("the request is an early part of a pipeline");
    let id =
        owed.back().filter(|last| last.tally.answers.is_none()).ok_or(unfinished)?.call.ok_or(TOO_LONG)?;
    let (before, shown, after) = match (how, request.role) {
        (Tamper::Error, _) if request.rolls_back => return Err(CANNOT_FAIL),
        (Tamper::Error, role) => {
            script.discard_request();
            // A real syntax error aborts the transaction, as the client will assume has happened.
            let stand_in = if role == Role::Commit { "ROLLBACK" } else { INJECTED };
            script.inject(Side::Client, run(stand_in), Some(id));
            let code = if request.can_conflict { SERIALIZATION_FAILURE } else { SYSTEM_ERROR };
            (vec![], Shown::Error(code), vec![])
        }
        _ if matches!(request.effect, Effect::Read | Effect::Handshake) => return Err(NOT_A_WRITE),
        (Tamper::Swallow, Role::Commit) => (vec![run("ROLLBACK"), run("BEGIN")], Shown::All, vec![]),
        (Tamper::Swallow, Role::Alone) => (vec![run("BEGIN")], Shown::AsIfIdle, vec![run("ROLLBACK")]),
        (Tamper::Swallow, Role::Inside) => (
            vec![run("SAVEPOINT ordeal")],
            Shown::All,
            vec![run("ROLLBACK TO ordeal"), run("RELEASE ordeal")],
        ),
        (Tamper::Swallow, Role::Mixed) => return Err(CANNOT_UNDO),
        (Tamper::Duplicate, _) => {
            let journal = request.journal.clone().ok_or(CANNOT_REPEAT)?;
            (vec![], Shown::All, [vec![run("BEGIN")], journal, vec![run("COMMIT")]].concat())
        }
    };
    let real = owed.pop_back().map(|real| Owed { shown, is_last: false, ..real });
    owed.extend(before.iter().map(|_| Owed::hidden(Some(id))));
    owed.extend(real);
    owed.extend(after.iter().map(|_| Owed::hidden(Some(id))));
    if let Some(last) = owed.back_mut() {
        last.is_last = true;
    }
    script.inject_first(before.concat(), id);
    script.inject(Side::Client, after.concat(), Some(id));
    Ok(())
}

/// Passes, drops or replaces one message of an answer.
pub(super) fn show(message: &Message<'_>, owed: &Owed, script: &mut Script) {
    match (owed.shown, message.tag) {
        (Shown::AsIfIdle, b'Z') => {
            script.discard(Side::Server, message.len);
            script.inject(Side::Server, message::encode(b'Z', &[b"I"]), owed.call);
        }
        (Shown::Error(code), b'Z') => {
            if let Some(id) = owed.call {
                script.outcome(id, format!("ERROR {code}"), false);
            }
            script.inject(Side::Server, message::injected_error(code), owed.call);
            script.pass(Side::Server, message.len, owed.call);
        }
        (Shown::Nothing | Shown::Error(_), _) => script.discard(Side::Server, message.len),
        _ => script.pass(Side::Server, message.len, owed.call.filter(|_| owed.announced)),
    }
}
