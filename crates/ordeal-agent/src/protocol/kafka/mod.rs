//! Kafka. A broker answers the requests of one connection in order.
//!
//! The addresses that a broker advertises pass unchanged, since the agent intercepts every address of a service.

mod api;
mod reply;
mod request;
mod wire;

use std::collections::{BTreeSet, VecDeque};

use self::api::{
    API_VERSIONS, Api, END_TXN, FETCH, JOIN_GROUP, OFFSET_COMMIT, PRODUCE, SASL_HANDSHAKE, SYNC_GROUP,
};
use self::reply::Reply;
use self::request::{Request, Topic};
use self::wire::Fields;
use super::framer::{
    Framer, Input, MAX_WAITING, Match, NO_REPLY, NOT_A_WRITE, SET_UP, Stop, TOO_MANY_WAITING,
};
use super::reader::Reader;
use super::script::Script;
use super::shape::{add_part, identifier, phrase};
use super::{Call, CallId, CannotTamper, Effect, Protocol, Side, Tamper, excerpt};

/// Clients keep a request below a mebibyte, unless they are told otherwise.
const LOOK_AHEAD: usize = 2 << 20;
const MOST_TOPICS: usize = 64;
const MALFORMED: Stop = Stop::Opaque("a Kafka message was malformed");
const TOO_LONG: CannotTamper = CannotTamper("the request is longer than 2 MiB");

/// A request starts with its size, a small key and version, a number, and the client's name.
pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    match (from, bytes) {
        (Side::Client, &[0, a, b, c, 0, 0..=127, 0, 0..=31, _, _, _, _, high, low, ref rest @ ..]) => {
            let (size, name) = (u32::from_be_bytes([0, a, b, c]) as usize, i16::from_be_bytes([high, low]));
            let len = name.max(0) as usize;
            match rest.get(..len) {
                _ if !(-1..256).contains(&name) || size < 10 + len => Match::No,
                Some(name) if excerpt::is_text(name) => Match::Yes(Box::new(Kafka::default())),
                Some(_) => Match::No,
                None => Match::Maybe,
            }
        }
        (Side::Client, [0, ..])
            if bytes.len() < 14 && [4, 6].iter().all(|at| bytes.get(*at).is_none_or(|it| *it == 0)) =>
        {
            Match::Maybe
        }
        _ => Match::No,
    }
}

#[derive(Default)]
struct Kafka {
    owed: VecDeque<Owed>,
    latest: Option<(CallId, Api, Request)>,
    /// The topics of the session of fetches.
    fetched: BTreeSet<String>,
    /// What the last commit that succeeded said.
    committed: Vec<Topic>,
}

#[derive(Clone)]
struct Owed {
    call: CallId,
    api: Api,
    correlation: usize,
    commits: Option<Vec<Topic>>,
    /// What the client gets instead. No bytes for the reply to a duplicate.
    substitute: Option<Vec<u8>>,
    is_last: bool,
}

impl Framer for Kafka {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let len = 4 + Reader(input.bytes).big(4).ok_or(Stop::More)?;
        let message = Reader(&input.first(len)?[4..]);
        match from {
            Side::Client if self.owed.len() >= MAX_WAITING => Err(TOO_MANY_WAITING),
            Side::Client => self.request(message, len, script),
            Side::Server => self.answer(message, len, script).ok_or(MALFORMED),
        }
    }

    fn tamper(&mut self, how: Tamper, bytes: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        let (id, api, request) = self.latest.as_ref().filter(|(_, api, _)| api.is_known()).ok_or(SET_UP)?;
        let bytes = bytes.ok_or(TOO_LONG)?;
        let owed = self.owed.back_mut().filter(|owed| owed.call == *id);
        match (how, owed) {
            _ if !request.is_whole => return Err(SET_UP),
            (Tamper::Swallow | Tamper::Duplicate, _) if api.key == FETCH => return Err(NOT_A_WRITE),
            (Tamper::Error, None) => return Err(NO_REPLY),
            (Tamper::Swallow, None) => script.discard_request(),
            (Tamper::Duplicate, owed) => {
                script.inject_first(bytes.to_vec(), *id);
                if let Some(owed) = owed {
                    let second = Owed { substitute: Some(Vec::new()), ..owed.clone() };
                    owed.is_last = false;
                    self.owed.push_back(second);
                }
            }
            (_, Some(owed)) => {
                let code = if how == Tamper::Error { Request::passing_error(*api) } else { 0 };
                owed.substitute = Some(request.reply(*api, owed.correlation, code));
                // A harmless request in its place keeps the replies in order.
                let start = [0, 0, 0, 10, 0, API_VERSIONS as u8, 0, 0];
                script.discard_request();
                script.inject(
                    Side::Client,
                    [&start[..], &(owed.correlation as u32).to_be_bytes(), &[0, 0]].concat(),
                    Some(*id),
                );
            }
        }
        Ok(())
    }

    fn look_ahead(&self) -> usize {
        LOOK_AHEAD
    }
}

impl Kafka {
    fn request(&mut self, mut reader: Reader<'_>, len: usize, script: &mut Script) -> Result<(), Stop> {
        let mut header = || Some((Api { key: reader.big(2)?, version: reader.big(2)? }, reader.big(4)?));
        let (api, correlation) = header().ok_or(MALFORMED)?;
        if (api.key, api.version) == (SASL_HANDSHAKE, 0) {
            return Err(Stop::Opaque("it logs in to Kafka as clients did before 1.0"));
        }
        let mut fields = Fields { reader, version: api.version, is_flexible: false };
        fields.text().ok_or(MALFORMED)?;
        let request = Request::read(api, Fields { is_flexible: api.is_flexible(), ..fields });
        let call = self.call(api, &request, len, script);
        let id = script.begin(call);
        script.pass(Side::Client, len, Some(id));
        if request.expects_no_reply {
            script.end(Side::Client, id);
        } else {
            let commits = (api.key == OFFSET_COMMIT).then(|| request.topics.clone());
            self.owed.push_back(Owed {
                call: id,
                api,
                correlation,
                commits,
                substitute: None,
                is_last: true,
            });
        }
        self.latest = Some((id, api, request));
        Ok(())
    }

    fn call(&mut self, api: Api, request: &Request, len: usize, script: &Script) -> Call {
        let name = |topic: &Topic| match api.has_topic_ids() {
            true => {
                script.samples.cluster().topics.get(&topic.key).cloned().unwrap_or_else(|| "{id}".to_owned())
            }
            false => identifier(&topic.key),
        };
        let mut topics: BTreeSet<String> = request.topics.iter().take(MOST_TOPICS).map(name).collect();
        let (mut verb, mut effect) = api.describe();
        match api.key {
            FETCH => {
                topics.extend(
                    self.fetched.iter().filter(|_| request.is_incremental).take(MOST_TOPICS).cloned(),
                );
                self.fetched.clone_from(&topics);
            }
            // Consumers commit on a timer, whether or not they have got further.
            OFFSET_COMMIT if request.is_whole && request.topics == self.committed => {
                (topics, effect) = (BTreeSet::new(), Effect::Handshake);
            }
            END_TXN if request.is_abort => (verb, effect) = ("EndTxn abort".to_owned(), Effect::Read),
            PRODUCE if request.is_in_transaction => effect = Effect::InTransaction,
            _ => {}
        }
        let mut parts = Vec::new();
        topics.iter().for_each(|topic| add_part(&mut parts, topic));
        let mut call = Call::new(Protocol::Kafka, phrase(&verb, &parts.join(", ")), effect);
        call.has_reply = !request.expects_no_reply;
        call.blocking = matches!(api.key, FETCH | JOIN_GROUP | SYNC_GROUP);
        if effect == Effect::Write && request.is_whole && api.is_known() {
            call.cannot_duplicate = (len > LOOK_AHEAD).then_some(TOO_LONG);
        }
        show(&mut call, request.record.as_ref());
        call
    }

    fn answer(&mut self, mut reader: Reader<'_>, len: usize, script: &mut Script) -> Option<()> {
        let correlation = reader.big(4)?;
        // A produce without acknowledgements is answered all the same by some brokers.
        let Some(owed) = self.owed.pop_front_if(|owed| owed.correlation == correlation) else {
            script.pass(Side::Server, len, None);
            return Some(());
        };
        let Owed { call, api, substitute, .. } = owed;
        if let Some(shown) = substitute.as_ref().map_or(Some(reader.0), |bytes| bytes.get(8..)) {
            let fields =
                Fields { reader: Reader(shown), version: api.version, is_flexible: api.is_flexible() };
            let reply = Reply::read(api, fields, &script.samples);
            if let Some(commits) = owed.commits.filter(|_| reply.error == 0 && substitute.is_none()) {
                self.committed = commits;
            }
            script.reply(call, reply.is_empty);
            script.outcome(call, reply.status(), reply.is_empty);
            script.call(call).into_iter().for_each(|call| show(call, reply.record.as_ref()));
        }
        script.answer(call, len, substitute);
        if owed.is_last {
            script.end(Side::Server, call);
        }
        Some(())
    }
}

fn show(call: &mut Call, record: Option<&(Vec<u8>, Vec<u8>)>) {
    if let Some((value, headers)) = record {
        excerpt::add_body(&mut call.detail, "", value);
        call.trace_id = excerpt::find_trace_id(headers);
    }
}
