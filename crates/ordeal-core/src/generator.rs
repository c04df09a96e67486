//! Values that are made up anew for each pass.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

const LONGEST_STRING: usize = 1 << 20;

/// A placeholder that makes up its value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// `{uuid}`: a version 4 UUID.
    Uuid,
    /// `{int 1..3}`: a whole number, both ends included.
    Int(i64, i64),
    /// `{string 12}`: that many lower-case letters and digits, starting with a letter.
    String(usize),
    /// `{choice tea|coffee}`: one of the words.
    Choice(Vec<String>),
    /// `{null}`: JSON null, which TOML cannot spell.
    Null,
}

impl Generator {
    /// Reads what stood between braces. `None` means that it does not name a generator.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>, String> {
        let generator = match text.split_once(' ').map(|(name, argument)| (name, argument.trim())) {
            None if text == "uuid" => Self::Uuid,
            None if text == "null" => Self::Null,
            Some(("int", range)) => range
                .split_once("..")
                .and_then(|(low, high)| Some((low.trim().parse().ok()?, high.trim().parse().ok()?)))
                .filter(|(low, high)| low <= high)
                .map(|(low, high)| Self::Int(low, high))
                .ok_or("expected a range from low to high, as in `{int 1..3}`")?,
            Some(("string", length)) => length
                .parse()
                .ok()
                .filter(|length| (1..=LONGEST_STRING).contains(length))
                .map(Self::String)
                .ok_or(format!("expected a length from 1 to {LONGEST_STRING}, as in `{{string 12}}`"))?,
            Some(("choice", words)) => {
                Self::Choice(words.split('|').map(|word| word.trim().to_owned()).collect())
            }
            _ => return Ok(None),
        };
        Ok(Some(generator))
    }

    /// Makes up a value.
    pub fn generate(&self, random: &mut Random) -> Json {
        match self {
            Self::Uuid => {
                let digits = random.hex(16);
                let variant = ['8', '9', 'a', 'b'][random.below(4)];
                let [a, b, c, d, e] = [0..8, 8..12, 13..16, 17..20, 20..32].map(|range| &digits[range]);
                format!("{a}-{b}-4{c}-{variant}{d}-{e}").into()
            }
            Self::Int(low, high) => random.0.random_range(*low..=*high).into(),
            Self::String(length) => {
                const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";
                let letter = |index| char::from(ALPHABET[random.below(if index == 0 { 26 } else { 36 })]);
                (0..*length).map(letter).collect::<String>().into()
            }
            Self::Choice(words) => words.get(random.below(words.len())).map(String::as_str).into(),
            Self::Null => Json::Null,
        }
    }
}

/// A stream of random numbers that is the same on every machine.
#[derive(Clone, Debug)]
pub struct Random(ChaCha8Rng);

impl Random {
    /// The stream for one purpose. Streams with different labels are independent, so removing a
    /// step from a plan leaves the values of the others as they were.
    pub fn new(seed: u64, label: &str) -> Self {
        let digest = Sha256::new().chain_update(seed.to_le_bytes()).chain_update(label).finalize();
        Self(ChaCha8Rng::from_seed(digest.into()))
    }

    /// A number from 0 up to but not including `limit`; 0 if `limit` is 0.
    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit.max(1) as u64) as usize
    }

    /// A seed for further streams, small enough for any JSON reader to keep exactly.
    pub fn seed(&mut self) -> u64 {
        self.0.random::<u64>() >> 11
    }

    /// That many random bytes in lower-case hex.
    pub fn hex(&mut self, bytes: usize) -> String {
        hex::encode((0..bytes).map(|_| self.0.random()).collect::<Vec<u8>>())
    }

    /// Puts the items in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        rand::seq::SliceRandom::shuffle(items, &mut self.0);
    }
}
