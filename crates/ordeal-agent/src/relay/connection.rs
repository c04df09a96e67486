//! One relayed connection: read, frame, let faults act, write, wait.

mod encryption;
mod faults;

use std::pin::pin;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::Instant;

use self::encryption::Encryption;
use super::edge::Edge;
use super::end::End;
use super::ledger::Ledger;
use super::outbox::{Item, Outbox};
use super::state::Conditions;
use super::strike::Strike;
use super::{Callee, Relay};
use crate::protocol::{CallId, Conversation, Event, PATIENCE, Side};
use crate::socket;

const SIDES: [Side; 2] = [Side::Client, Side::Server];

pub(super) struct Connection {
    relay: Relay,
    bell: watch::Receiver<()>,
    id: u64,
    edge: Edge,
    callee: Callee,
    encryption: Encryption,
    /// This and the other pairs are indexed by [`Side`].
    ends: [End; 2],
    last_heard: [Instant; 2],
    reset_passed_on: [bool; 2],
    conversation: Conversation,
    ledger: Arc<Mutex<Ledger>>,
    strikes: Vec<Strike>,
    conditions: Conditions,
    held: usize,
    /// Both sides ended cleanly. Any other end is a reset.
    complete: bool,
}

impl Connection {
    pub(super) fn new(relay: Relay, streams: [TcpStream; 2], edge: Edge, callee: Callee) -> Self {
        let mut bell = relay.0.bell.subscribe();
        bell.mark_changed();
        let ledger = Arc::default();
        let (id, samples) = relay.state().register(edge.clone(), Arc::clone(&ledger));
        let conversation = Conversation::new(samples);
        Self {
            conversation: if relay.runner().is_some() { conversation.opening_tls() } else { conversation },
            encryption: Encryption::new(&callee),
            relay,
            bell,
            id,
            edge,
            callee,
            ends: streams.map(End::new),
            last_heard: [Instant::now(); 2],
            reset_passed_on: [false; 2],
            ledger,
            strikes: Vec::new(),
            conditions: Conditions::default(),
            held: 0,
            complete: false,
        }
    }

    pub(super) async fn run(mut self) {
        let mut alarm = pin!(tokio::time::sleep_until(Instant::now()));
        loop {
            let now = Instant::now();
            for from in SIDES {
                self.heed_bell();
                if self.conditions.cut {
                    return;
                }
                self.take_in(from, now).await;
            }
            if let Some(refusal) = self.encryption.take_refusal(&self.ends[Side::Client as usize]) {
                return Box::pin(self.report(refusal)).await;
            }
            let Some(next) = self.give_out().await else { return };
            if self.is_due_for_handshake() {
                match Box::pin(self.open_tls()).await {
                    true => continue,
                    false => return,
                }
            }
            // An alarm that rings early costs one turn of the loop; moving it costs every turn.
            if let Some(next) = next.filter(|&next| alarm.is_elapsed() || next < alarm.deadline()) {
                alarm.as_mut().reset(next);
            }
            let [read_client, read_server] = SIDES.map(|side| self.is_reading(side));
            let [client, server] = &mut self.ends;
            tokio::select! {
                biased;
                () = client.ready(read_client) => {}
                () = server.ready(read_server) => {}
                _ = self.bell.changed() => self.bell.mark_changed(),
                () = &mut alarm, if next.is_some() => {}
            }
        }
    }

    fn heed_bell(&mut self) {
        if self.bell.has_changed().unwrap_or(false) {
            self.bell.mark_unchanged();
            self.conditions = self.relay.state().conditions(self.id, &self.edge);
            if self.conditions.cancelled {
                self.strikes.iter_mut().for_each(Strike::on_cancel);
            }
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    fn is_reading(&self, from: Side) -> bool {
        self.encryption.lets_speak(from)
            && !self.ends[from as usize].drained
            && !self.ends[from.other() as usize].outbox.is_full()
    }

    /// When a side that has paused in the middle of something has been waited for long enough.
    fn patience_ends(&self, from: Side) -> Option<Instant> {
        (self.conversation.is_waiting(from) && self.is_reading(from))
            .then(|| self.last_heard[from as usize] + PATIENCE)
    }

    async fn take_in(&mut self, from: Side, now: Instant) {
        if !self.is_reading(from) {
            self.last_heard[from as usize] = now;
            return;
        }
        if !self.ends[from as usize].read(|bytes| self.conversation.receive(from, bytes)) {
            if self.patience_ends(from).is_some_and(|at| at <= now) {
                self.conversation.idle(from);
                self.frame(now).await;
            }
            return;
        }
        self.last_heard[from as usize] = now;
        let End { drained, ended_cleanly, .. } = self.ends[from as usize];
        if drained {
            self.conversation.close(from);
        }
        let hindered = self.conditions.stalled[from as usize] || !self.conditions.latency.is_zero();
        if hindered && !drained && self.relay.state().hinder(&self.edge, from) {
            self.relay.ring();
        }
        self.frame(now).await;
        if drained && ended_cleanly {
            if self.ends[from.other() as usize].tls.is_some() && self.ends[from as usize].has_said_goodbye() {
                self.pass_on(from, Item::Goodbye, now);
            }
            self.pass_on(from, Item::End, now);
        }
    }

    async fn frame(&mut self, now: Instant) {
        while let Some(event) = self.conversation.next_event() {
            match event {
                Event::Bytes { from, call, bytes } => {
                    self.note_speech(from);
                    if self.edge.is_recorded {
                        self.relay.state().record_bytes(
                            self.id,
                            self.edge.link(self.callee.port()),
                            from,
                            &bytes,
                        );
                    }
                    self.pass_on(from, Item::Bytes(bytes, call), now);
                }
                Event::Tls(upgrade) => self.encryption.begin(upgrade),
                Event::ChannelBinding => self.encryption.note_binding(),
                Event::Begin(call) => {
                    let id = call.id;
                    self.ledger().begin(call);
                    if self.conditions.aimed_at {
                        Box::pin(self.take_aim(id, faults::Moment::Begin)).await;
                    }
                }
                Event::Reply { call, empty } => {
                    self.ledger().land(call);
                    self.on_reply(call, !empty).await;
                }
                Event::Data(call) => self.on_reply(call, true).await,
                Event::Messages { call, count } => self.ledger().add_messages(call, count),
                Event::WebSocket(call) => self.ledger().keep_as_websocket(call),
                Event::CancelKey(key) => {
                    if let Some(open) = self.relay.state().connections.get_mut(&self.id) {
                        open.cancel_key = Some(key);
                    }
                }
                Event::Cancel(key) => {
                    self.relay.state().cancel(&self.edge.callee, &key);
                    self.relay.ring();
                }
                Event::End(call) => {
                    for strike in self.strikes.iter_mut().filter(|strike| strike.call == call.id) {
                        strike.on_end(&call, &mut self.ends);
                    }
                    // Under one lock, so that an observer finds the call either open or ended.
                    let mut state = self.relay.state();
                    if let Some(record) =
                        self.ledger().end(call, &self.edge, self.conditions.label.as_deref())
                    {
                        state.record(record);
                    }
                }
                Event::Resend { call, bytes } => {
                    if let Some(strike) = self.strikes.iter_mut().find(|strike| strike.call == call) {
                        strike.resend = Some(bytes);
                    }
                }
                Event::Opaque { .. } => {}
            }
        }
    }

    async fn on_reply(&mut self, call: CallId, has_data: bool) {
        if self.conditions.aimed_at && has_data {
            Box::pin(self.take_aim(call, faults::Moment::Data)).await;
        }
        for strike in self.strikes.iter_mut().filter(|strike| strike.call == call) {
            strike.on_reply(&mut self.ends[Side::Client as usize]);
        }
    }

    fn pass_on(&mut self, from: Side, item: Item, now: Instant) {
        let slowed_since = (!self.conditions.latency.is_zero()).then_some(now);
        self.ends[from.other() as usize].outbox.push(item, slowed_since);
    }

    /// Lets faults act and writes what they allow. `None` if the connection is over; otherwise when
    /// to look again if nothing happens.
    async fn give_out(&mut self) -> Option<Option<Instant>> {
        let now = Instant::now();
        let mut next = None;
        let mut wake_at = |at: Option<Instant>| next = next.into_iter().chain(at).min();
        let cut = !self.strikes.is_empty() && Box::pin(self.advance_strikes(now)).await;
        let progress = |ends: &[End; 2]| ends.each_ref().map(|end| (end.outbox.len(), end.broken));
        let before = progress(&self.ends);
        let (mut over, mut held) = (cut, 0);
        for from in SIDES {
            self.pass_reset_on(from, now);
            let sender_broken = self.ends[from as usize].broken;
            let to = &mut self.ends[from.other() as usize];
            if self.conditions.stalled[from as usize] {
                to.congested = false;
                held += to.outbox.len();
                continue;
            }
            let due = to.flush(self.conditions.latency, now);
            wake_at(due);
            held += due.map_or(0, |_| to.outbox.len());
            // A reset does not queue behind bytes that the receiver is not taking.
            over |= to.reset_due || (sender_broken && to.congested && !to.outbox.is_blocked());
        }
        let settled = self.strikes.is_empty();
        self.complete = !over && settled && self.ends.iter().all(|end| end.drained && end.shut);
        if over || self.complete || self.ends.iter().all(|end| end.broken) {
            return None;
        }
        let after = progress(&self.ends);
        let just_broke = before.iter().zip(&after).any(|(before, after)| before.1 != after.1);
        if just_broke || (!settled && before != after) {
            wake_at(Some(now));
        }
        self.strikes.iter().for_each(|strike| wake_at(strike.deadline()));
        SIDES.into_iter().for_each(|side| wake_at(self.patience_ends(side)));
        self.publish(held);
        Some(next)
    }

    fn pass_reset_on(&mut self, from: Side, now: Instant) {
        let sender = &self.ends[from as usize];
        if !(sender.broken && sender.drained)
            || std::mem::replace(&mut self.reset_passed_on[from as usize], true)
        {
            return;
        }
        let outbox = &mut self.ends[from.other() as usize].outbox;
        // TCP does not send again what a socket had sent in vain before it was reset.
        if self.conditions.stalled[from as usize] && !outbox.is_blocked() {
            *outbox = Outbox::default();
        }
        self.pass_on(from, Item::Reset, now);
    }

    fn publish(&mut self, held: usize) {
        if std::mem::replace(&mut self.held, held) != held
            && let Some(open) = self.relay.state().connections.get_mut(&self.id)
        {
            open.held = held;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.complete {
            self.ends.iter().for_each(|end| socket::reset_on_close(&end.stream));
        }
        {
            let mut state = self.relay.state();
            let calls = self.ledger().end_all(&self.edge, self.conditions.label.as_deref());
            calls.into_iter().for_each(|call| state.record(call));
        }
        self.abandon_strikes();
        let open = self.relay.state().connections.remove(&self.id);
        if open.is_some_and(|open| open.cut) {
            self.relay.ring();
        }
    }
}
