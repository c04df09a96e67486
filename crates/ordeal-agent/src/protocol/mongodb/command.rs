//! What a MongoDB command does, and the replies that faults give it.

use super::bson::{Builder, Value};
use super::message::Content;
use crate::protocol::framer::{INJECTED, NOT_A_WRITE};
use crate::protocol::reader::is_one_of;
use crate::protocol::samples::MAX_REMEMBERED;
use crate::protocol::shape::{add_part, identifier, phrase};
use crate::protocol::{Call, CannotTamper, Effect, Protocol, Samples, excerpt};

const HANDSHAKES: &str = "hello isMaster ping buildInfo saslStart saslContinue authenticate getnonce logout \
    endSessions refreshSessions startSession killCursors connectionStatus getParameter getLastError whatsmyuri \
    createIndexes create replSetHeartbeat replSetUpdatePosition replSetRequestVotes";
const READS: &str = "find getMore aggregate count distinct listCollections listIndexes listDatabases collStats \
    dbStats serverStatus explain currentOp replSetGetStatus replSetGetConfig hostInfo getLog abortTransaction";
/// The fields that say which documents a command is about.
const SHOWN: [&str; 7] = ["filter", "query", "update", "pipeline", "documents", "updates", "deletes"];

pub(super) struct Command {
    pub(super) call: Call,
    /// What a passing failure says.
    pub(super) failure: Builder,
    /// What a success would say, if that can be known.
    pub(super) success: Option<Builder>,
    /// The command that ends its transaction, as the server does when something in it fails.
    pub(super) abort: Option<Builder>,
    /// Its session, and what it adds to that session's transaction.
    pub(super) change: Option<(Vec<u8>, String)>,
}

impl Command {
    pub(super) fn read(content: Option<&Content<'_>>, samples: &Samples) -> Self {
        let first = content.and_then(|content| Some((content, content.body.fields().next()?)));
        let Some((content, (verb, object))) = first else {
            let call = Call::new(Protocol::Mongodb, "command", Effect::Write);
            return Self { call, failure: failure(None, false), success: None, abort: None, change: None };
        };
        let (body, verb) = (content.body, identifier(verb));
        let verb = if verb.eq_ignore_ascii_case("isMaster") { "hello".to_owned() } else { verb };
        let collection = body.get("collection").unwrap_or(object).text().map(identifier).unwrap_or_default();
        let stages = body.get("pipeline").into_iter().flat_map(Value::fields);
        let stores =
            stages.last().is_some_and(|(_, stage)| stage.get("$out").or(stage.get("$merge")).is_some());
        let effect = match () {
            () if is_one_of(&verb, HANDSHAKES) => Effect::Handshake,
            () if is_one_of(&verb, READS) && !stores => Effect::Read,
            () => Effect::Write,
        };
        let is_about_users = verb.ends_with("User") || verb.starts_with("sasl");
        let mut call = Call::new(
            Protocol::Mongodb,
            phrase(&verb, if is_about_users { "" } else { &collection }),
            effect,
        );
        call.has_reply = !content.more_to_come;
        // Only its reply shows whether a cursor waits for more.
        call.blocking = verb == "getMore" || body.get("maxAwaitTimeMS").is_some();
        call.trace_id = body.get("comment").and_then(|comment| excerpt::find_trace_id(comment.bytes));
        let named = SHOWN.iter().filter(|name| **name != verb);
        let shown = named.filter_map(|name| body.get(name)).chain(content.documents.first().copied());
        for value in shown.filter(|_| effect != Effect::Handshake) {
            let mut text = String::new();
            value.show(&mut text);
            excerpt::add(&mut call.detail, " ", text.as_bytes());
        }

        let session = body.get("lsid").zip(body.get("txnNumber"));
        let transaction = session.zip(body.get("autocommit"));
        let change =
            transaction.and_then(|(session, _)| join_transaction(&mut call, &verb, session, samples));
        call.cannot_duplicate = (call.effect != Effect::Write).then_some(NOT_A_WRITE);
        if call.effect == Effect::InTransaction {
            call.cannot_duplicate = Some(CannotTamper("no driver repeats a write inside a transaction"));
        }
        let abort = transaction.map(|((id, number), autocommit)| {
            let command = Builder::default().number("abortTransaction", 1).copy("lsid", id);
            command.copy("txnNumber", number).copy("autocommit", autocommit).text("$db", "admin")
        });
        let failure = failure(transaction.map(|_| verb.as_str()), session.is_some());
        Self { call, failure, success: success(&verb, content), abort, change }
    }
}

/// A transaction may use several connections, so what it has changed is kept for all.
fn join_transaction(
    call: &mut Call,
    verb: &str,
    (session, number): (Value<'_>, Value<'_>),
    samples: &Samples,
) -> Option<(Vec<u8>, String)> {
    let (key, number) = (session.get("id")?.bytes.get(..21)?.to_vec(), number.number()?);
    let transactions = &mut samples.cluster().transactions;
    if verb == "commitTransaction" {
        match transactions.get(&key).filter(|(known, _)| *known == number)? {
            (_, changes) if changes.is_empty() => call.effect = Effect::Read,
            (_, changes) => call.name = format!("{verb}[{}]", changes.join(", ")),
        }
        return None;
    }
    if transactions.len() >= MAX_REMEMBERED {
        transactions.clear();
    }
    let (known, changes) = transactions.entry(key.clone()).or_default();
    if std::mem::replace(known, number) != number {
        changes.clear();
    }
    (call.effect == Effect::Write).then_some(())?;
    call.effect = Effect::InTransaction;
    let is_new = !changes.contains(&call.name);
    add_part(changes, &call.name);
    is_new.then(|| (key, call.name.clone()))
}

/// The errors that drivers retry. `in_transaction` has the command's verb.
fn failure(in_transaction: Option<&str>, is_retryable: bool) -> Builder {
    let (code, name, label) = match in_transaction {
        Some("commitTransaction") => (251, "NoSuchTransaction", Some("TransientTransactionError")),
        Some(_) => (112, "WriteConflict", Some("TransientTransactionError")),
        None => (262, "ExceededTimeLimit", is_retryable.then_some("RetryableWriteError")),
    };
    let reply = Builder::default().double("ok", 0.0).text("errmsg", INJECTED).number("code", code);
    label
        .into_iter()
        .fold(reply.text("codeName", name), |reply, label| reply.list_of_one("errorLabels", label))
}

fn success(verb: &str, content: &Content<'_>) -> Option<Builder> {
    let listed = ["documents", "updates", "deletes"].iter().find_map(|name| content.body.get(name));
    let count = listed.map_or(content.documents.len(), |list| list.fields().count()) as i32;
    let reply = match verb {
        "insert" | "delete" => Builder::default().number("n", count),
        "update" => Builder::default().number("n", count).number("nModified", count),
        "commitTransaction" => Builder::default(),
        _ => return None,
    };
    Some(reply.double("ok", 1.0))
}

/// The code of a reply's error, or 0 for an error without one.
pub(super) fn error_of(reply: Value<'_>) -> Option<i64> {
    let of_write =
        reply.get("writeErrors").and_then(|errors| errors.get("0")).or(reply.get("writeConcernError"));
    let error = of_write.or(Some(reply).filter(|_| reply.get("ok").and_then(Value::number) == Some(0)))?;
    Some(error.get("code").and_then(Value::number).unwrap_or(0))
}

/// Whether a reply says that no document was found or changed.
pub(super) fn is_empty(reply: Value<'_>) -> bool {
    let batch = reply.get("cursor").and_then(|cursor| cursor.get("firstBatch").or(cursor.get("nextBatch")));
    match batch.or(reply.get("values")) {
        Some(batch) => batch.fields().next().is_none(),
        None => reply.get("lastErrorObject").unwrap_or(reply).get("n").and_then(Value::number) == Some(0),
    }
}
