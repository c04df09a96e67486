//! Drives a conversation as the relay does, and checks the order of its events.

use std::collections::BTreeMap;

use ordeal_agent::protocol::{CallId, CannotTamper, Conversation, Event, Protocol, Samples, Side, Tamper};

use crate::transcript::Step;

pub(crate) struct Player {
    conversation: Conversation,
    aim: Option<(Tamper, String)>,
    /// The name of each open call, and whether its reply has started.
    open: BTreeMap<CallId, (String, bool)>,
    pub(crate) refusal: Option<CannotTamper>,
}

impl Player {
    pub(crate) fn new(samples: Samples) -> Self {
        Self { conversation: Conversation::new(samples), aim: None, open: BTreeMap::new(), refusal: None }
    }

    /// Plays a whole connection.
    pub(crate) fn play(steps: &[Step]) -> Vec<Event> {
        let mut player = Self::new(Samples::default());
        let ending = [Step::Close(Side::Client), Step::Close(Side::Server)];
        let events = steps.iter().chain(&ending).flat_map(|step| player.step(step)).collect();
        assert!(player.open.is_empty(), "calls outlived the connection: {:?}", player.open);
        events
    }

    pub(crate) fn step(&mut self, step: &Step) -> Vec<Event> {
        match step {
            Step::Send(from, bytes) => self.conversation.receive(*from, bytes),
            Step::Pause(from) => self.conversation.idle(*from),
            Step::Close(from) => self.conversation.close(*from),
            Step::Aim(how, name) => self.aim = Some((*how, name.clone())),
        }
        let mut events = Vec::new();
        while let Some(event) = self.conversation.next_event() {
            self.follow(&event);
            events.push(event);
        }
        events
    }

    fn follow(&mut self, event: &Event) {
        match event {
            Event::Begin(call) => {
                assert!(self.open.insert(call.id, (call.name.clone(), false)).is_none());
                if let Some((how, _)) = self.aim.take_if(|(_, name)| name.is_empty() || *name == call.name) {
                    self.refusal = self.conversation.tamper(call.id, how).err();
                }
            }
            Event::Reply { call, .. } => {
                assert!(!std::mem::replace(&mut self.open.get_mut(call).unwrap().1, true), "two replies");
            }
            Event::Bytes { from, call, bytes } => {
                assert!(!bytes.is_empty());
                let replied = call.map(|call| self.open[&call].1);
                assert!(*from == Side::Client || replied != Some(false), "a reply was not announced");
            }
            Event::End(call) => {
                assert_eq!(self.open.remove(&call.id).unwrap().0, call.name);
                assert_eq!(call.opaque_reason.is_some(), call.protocol == Protocol::Opaque, "{call:?}");
                assert!(call.name.len() <= 200 && call.detail.len() <= 1024, "{call:?}");
            }
            Event::Data(call) => assert!(self.open.get(call).is_none_or(|(_, replied)| *replied)),
            _ => {}
        }
    }
}

/// What was forwarded from one side.
pub(crate) fn forwarded(events: &[Event], side: Side) -> Vec<u8> {
    let parts = events.iter().filter_map(|event| match event {
        Event::Bytes { from, bytes, .. } if *from == side => Some(&bytes[..]),
        _ => None,
    });
    parts.collect::<Vec<_>>().concat()
}

/// Whether each side got just what the other sent, once the faults are left out.
pub(crate) fn passes_unchanged(steps: &[Step]) -> bool {
    let steps: Vec<Step> = steps.iter().filter(|step| !matches!(step, Step::Aim(..))).cloned().collect();
    let events = Player::play(&steps);
    [Side::Client, Side::Server].into_iter().all(|side| {
        let sent = steps.iter().filter_map(|step| match step {
            Step::Send(from, bytes) if *from == side => Some(&bytes[..]),
            _ => None,
        });
        sent.collect::<Vec<_>>().concat() == forwarded(&events, side)
    })
}
