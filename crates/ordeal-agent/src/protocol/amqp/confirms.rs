//! Matches the broker's confirms to the messages that a channel published.

use std::collections::BTreeMap;

use super::frame::{self, ACK, Frame, Method, NACK};
use crate::protocol::script::Script;
use crate::protocol::{CallId, Side};

#[derive(Default)]
pub(super) struct Confirms {
    /// By the broker's number for each.
    waiting: BTreeMap<usize, Published>,
    /// How many the broker has been sent, and how many the client knows of.
    sent: usize,
    known: usize,
    /// The broker's confirms are no longer the ones that the client must get.
    rewritten: bool,
}

struct Published {
    call: CallId,
    /// The client's number for it; none for a duplicate.
    tag: Option<usize>,
    refused: bool,
    ends_call: bool,
}

impl Confirms {
    pub(super) fn publish(&mut self, call: CallId) {
        (self.sent, self.known) = (self.sent + 1, self.known + 1);
        self.waiting
            .insert(self.sent, Published { call, tag: Some(self.known), refused: false, ends_call: true });
    }

    /// Has the latest message refused, whatever the broker says.
    pub(super) fn refuse_latest(&mut self) {
        self.rewritten = true;
        self.waiting.entry(self.sent).and_modify(|latest| latest.refused = true);
    }

    /// Notes that the latest message was sent again without the client's knowledge.
    pub(super) fn repeat_latest(&mut self, call: CallId) {
        self.rewritten = true;
        self.waiting.entry(self.sent).and_modify(|latest| latest.ends_call = false);
        self.sent += 1;
        self.waiting.insert(self.sent, Published { call, tag: None, refused: false, ends_call: true });
    }

    /// Plans a `basic.ack` or `basic.nack` from the broker.
    pub(super) fn confirm(
        &mut self,
        frame: &Frame<'_>,
        method: Method,
        tag: usize,
        multiple: bool,
        script: &mut Script,
    ) {
        let settled = take_settled(&mut self.waiting, tag, multiple);
        for message in &settled {
            let Some(tag) = message.tag else { continue };
            let verdict = if message.refused { NACK } else { method };
            script.outcome(message.call, if verdict == ACK { "ack" } else { "nack" }, false);
            script.reply(message.call, false);
            if self.rewritten {
                let arguments = [&(tag as u64).to_be_bytes()[..], &[0]].concat();
                script.inject(
                    Side::Server,
                    frame::encode(frame.channel, verdict, &arguments),
                    Some(message.call),
                );
            }
        }
        if self.rewritten {
            script.discard(Side::Server, frame.len);
        } else {
            script.pass(Side::Server, frame.len, settled.last().map(|message| message.call));
        }
        for message in settled.iter().filter(|message| message.ends_call) {
            script.end(Side::Server, message.call);
        }
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = CallId> {
        self.waiting.values().map(|message| message.call)
    }
}

/// Removes what an acknowledgement covers: one tag, all up to it, or with 0 everything.
pub(super) fn take_settled<T>(waiting: &mut BTreeMap<usize, T>, tag: usize, multiple: bool) -> Vec<T> {
    if !multiple {
        return waiting.remove(&tag).into_iter().collect();
    }
    let later = if tag == 0 { BTreeMap::new() } else { waiting.split_off(&tag.saturating_add(1)) };
    std::mem::replace(waiting, later).into_values().collect()
}
