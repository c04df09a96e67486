//! How the network cuts up a conversation changes neither its calls nor its bytes.

use ordeal_agent::protocol::{Call, CallId, Event, Side};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::player::{Player, passes_unchanged};
use crate::transcript::{Step, connections};

#[test]
fn framing_is_the_same_however_the_bytes_are_split() {
    for connection in connections() {
        let expected = Framing::of(&connection.steps);
        let framing = |sizes: &[usize]| Framing::of(&split(&connection.steps, sizes, false));
        assert_eq!(framing(&[1]), expected, "{}", connection.title);
        for_sizes(&connection.title, |sizes| framing(sizes) == expected);
    }
}

#[test]
fn unfaulted_bytes_pass_unchanged_even_if_the_sender_pauses_anywhere() {
    for connection in connections() {
        for_sizes(&connection.title, |sizes| {
            [false, true].into_iter().all(|pauses| passes_unchanged(&split(&connection.steps, sizes, pauses)))
        });
    }
}

fn for_sizes(title: &str, holds: impl Fn(&[usize]) -> bool) {
    let config =
        Config { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let sizes = vec(prop_oneof![1..8usize, 1..200usize, 1..100_000usize], 1..12);
    let result = TestRunner::new(config).run(&sizes, |sizes| {
        prop_assert!(holds(&sizes));
        Ok(())
    });
    assert_eq!(result, Ok(()), "{title}");
}

/// Cuts what is sent into pieces of these sizes, in turn. The middle of a long message is cut
/// coarsely, to keep the test quick.
fn split(steps: &[Step], sizes: &[usize], pauses: bool) -> Vec<Step> {
    let mut sizes = sizes.iter().cycle();
    let mut pieces = Vec::new();
    for step in steps {
        let Step::Send(from, bytes) = step else {
            pieces.push(step.clone());
            continue;
        };
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let least = (bytes.len() - rest.len()).min(rest.len()).saturating_sub(512);
            let piece;
            (piece, rest) = rest.split_at((least + sizes.next().unwrap()).min(rest.len()));
            pieces.push(Step::Send(*from, piece.to_vec()));
            pieces.extend(pauses.then_some(Step::Pause(*from)));
        }
    }
    pieces
}

/// All that the relay acts on, without how the two directions interleave.
#[derive(Debug, Default, PartialEq)]
struct Framing {
    begun: Vec<Call>,
    ended: Vec<Call>,
    notices: Vec<Event>,
    /// For each side, its bytes in runs that belong to one call.
    runs: [Vec<(Option<CallId>, Vec<u8>)>; 2],
}

impl Framing {
    fn of(steps: &[Step]) -> Self {
        let mut framing = Self::default();
        for event in Player::play(steps) {
            match event {
                Event::Bytes { from, call, bytes } => {
                    let runs = &mut framing.runs[usize::from(from == Side::Server)];
                    match runs.last_mut() {
                        Some((owner, run)) if *owner == call => run.extend_from_slice(&bytes),
                        _ => runs.push((call, bytes.to_vec())),
                    }
                }
                Event::Begin(call) => framing.begun.push(call),
                Event::End(call) => framing.ended.push(call),
                // A piece of a body that arrives with its head is not reported apart from it.
                Event::Data(_) | Event::Messages { .. } => {}
                other => framing.notices.push(other),
            }
        }
        framing
    }
}
