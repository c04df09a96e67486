//! Mutates the transcripts. `ORDEAL_FUZZ_CASES` sets how many cases run, and `ORDEAL_FUZZ_FROM` the first.

use std::panic::catch_unwind;

use ordeal_agent::protocol::{Side, Tamper};

use crate::heap::peak_of;
use crate::player::{Player, passes_unchanged};
use crate::transcript::{Step, connections};

/// Lengths and marks at which a parser changes its mind.
const TELLING: &[&[u8]] = &[
    b"\0",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xfb",
    b"\r\n",
    b"-1",
    b"2147483647",
    b"18446744073709551615",
    b"ffffffffffffffff\r\n",
    b"'",
    b"\"",
    b"$$",
    b"/*",
    b";",
    b"(",
    b"://",
    "é".as_bytes(),
];

#[test]
fn no_input_panics_alters_unfaulted_bytes_or_takes_the_memory_it_claims_to_need() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first, count) = (setting("ORDEAL_FUZZ_FROM", 0), setting("ORDEAL_FUZZ_CASES", 2000));
    let seeds = connections();
    for case in first..first + count {
        let mut random = Random(case);
        let seed = random.pick(&seeds);
        let mut steps = seed.steps.clone();
        for _ in 0..=random.below(6) {
            let donor = if random.below(4) == 0 { random.pick(&seeds) } else { seed };
            mutate(&mut steps, &donor.steps, &mut random);
        }
        assert!(catch_unwind(|| check(&steps)).is_ok(), "case {case}, made from {}", seed.title);
    }
}

fn check(steps: &[Step]) {
    assert!(passes_unchanged(steps));
    let sent: usize =
        steps.iter().map(|step| if let Step::Send(_, bytes) = step { bytes.len() } else { 0 }).sum();
    let peak = peak_of(|| drop(Player::play(steps)));
    assert!(peak < (4 << 20) + 512 * sent, "{sent} bytes took {peak}");
}

fn mutate(steps: &mut Vec<Step>, donor: &[Step], random: &mut Random) {
    let at = random.below(steps.len());
    let side = *random.pick(&[Side::Client, Side::Server]);
    match (random.below(16), &mut steps[at]) {
        (0..=7, Step::Send(_, bytes)) if !bytes.is_empty() => mutate_bytes(bytes, random),
        (8, Step::Send(from, bytes)) => {
            let rest = Step::Send(*from, bytes.split_off(random.below(bytes.len() + 1)));
            steps.insert((at + 1 + random.below(3)).min(steps.len()), rest);
        }
        (9, step) => *step = Step::Pause(side),
        (10, _) => steps.insert(at, Step::Pause(side)),
        (11, _) => steps.insert(at, Step::Close(side)),
        (12, _) => {
            let other = random.below(steps.len());
            steps.swap(at, other);
        }
        (13, _) => steps.insert(at, random.pick(donor).clone()),
        _ => {
            let how = *random.pick(&[Tamper::Error, Tamper::Swallow, Tamper::Duplicate]);
            steps.insert(at, Step::Aim(how, String::new()));
        }
    }
}

/// Mostly keeps the length, so that the parser gets past the framing and into the fields.
fn mutate_bytes(bytes: &mut Vec<u8>, random: &mut Random) {
    let reach = *random.pick(&[16, 256, usize::MAX]);
    let at = random.below(bytes.len().min(reach));
    let telling = *random.pick(TELLING);
    let end = (at + telling.len()).min(bytes.len());
    match random.below(8) {
        0 => bytes[at] ^= 1 << random.below(8),
        1 => bytes[at] = random.below(256) as u8,
        2 => bytes[at] = bytes[at].wrapping_add(*random.pick(&[1, 2, 254, 255])),
        3 | 4 => bytes[at..end].copy_from_slice(&telling[..end - at]),
        5 => drop(bytes.splice(at..at, telling.iter().copied())),
        6 => drop(bytes.drain(at..end)),
        _ => bytes.truncate(at),
    }
}

/// A linear congruential generator, so that a case is the same with every version of every crate.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1);
        let mixed = (self.0 ^ self.0 >> 32).wrapping_mul(0xd134_2543_de82_ef95);
        (mixed >> 32) as usize % bound
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}
