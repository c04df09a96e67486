//! Builds requests and replies, and says which calls they make.

use ordeal_agent::protocol::{Call, Event, Side};

use crate::player::Player;
use crate::transcript::Step;

pub(crate) fn ended(steps: &[Step]) -> Vec<Call> {
    let events = Player::play(steps).into_iter();
    events.filter_map(|event| if let Event::End(call) = event { Some(call) } else { None }).collect()
}

pub(crate) fn client(bytes: impl Into<Vec<u8>>) -> Step {
    Step::Send(Side::Client, bytes.into())
}

pub(crate) fn server(bytes: impl Into<Vec<u8>>) -> Step {
    Step::Send(Side::Server, bytes.into())
}

/// A PostgreSQL connection on which each query gets the answer beside it.
pub(crate) fn postgres(exchanges: &[(&str, Answer<'_>)]) -> Vec<Call> {
    let message = |tag: u8, body: &[u8]| [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let mut steps = vec![client(b"\0\0\0\x12\0\x03\0\0user\0app\0\0"), server(message(b'Z', b"I"))];
    let mut state = b"I";
    for (sql, Answer { rows, tag }) in exchanges {
        steps.push(client(message(b'Q', format!("{sql}\0").as_bytes())));
        for row in *rows {
            let columns = row.iter().flat_map(|column| match column {
                Some(text) => [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat(),
                None => vec![0xff; 4],
            });
            let body: Vec<u8> = [0, row.len() as u8].into_iter().chain(columns).collect();
            // In two pieces, since a row is judged only when it is whole.
            let row = message(b'D', &body);
            steps.extend([server(&row[..8]), server(&row[8..])]);
        }
        state = match *tag {
            "BEGIN" => b"T",
            "COMMIT" => b"I",
            _ => state,
        };
        steps.push(server([message(b'C', format!("{tag}\0").as_bytes()), message(b'Z', state)].concat()));
    }
    ended(&steps).split_off(1)
}

#[derive(Clone, Copy)]
pub(crate) struct Answer<'a> {
    pub(crate) rows: &'a [&'a [Option<&'a str>]],
    pub(crate) tag: &'a str,
}

impl<'a> Answer<'a> {
    pub(crate) const fn tag(tag: &'a str) -> Self {
        Self { rows: &[], tag }
    }
}
