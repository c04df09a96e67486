//! The HTTP requests that a team's own tests make.

mod exchange;
mod pattern;
mod recorder;

use indexmap::IndexMap;
use ordeal_core::Timestamp;

pub use self::exchange::{Exchange, header};
pub(crate) use self::pattern::recognise;
pub(crate) use self::recorder::is_taken;
pub use self::recorder::{Recorder, addresses};

const MOST_KEPT: usize = 512 << 20;

/// A service, and its own port.
pub type Port = (String, u16);

/// The bytes that have passed between tests and the app.
#[derive(Default)]
pub struct Traffic {
    /// By the caller and its number for the connection.
    connections: IndexMap<(String, u64), Connection>,
    size: usize,
}

struct Connection {
    to: Port,
    /// The client's, then the service's.
    sides: [Side; 2],
}

#[derive(Default)]
struct Side {
    bytes: Vec<u8>,
    /// How many there were by each moment.
    progress: Vec<(usize, Timestamp)>,
}

impl Side {
    fn time_of(&self, byte: usize) -> Option<Timestamp> {
        self.progress.get(self.progress.partition_point(|(len, _)| *len <= byte)).map(|it| it.1)
    }
}

/// A request that was seen on its way to a service.
pub struct Recorded {
    /// Where it went.
    pub to: Port,
    /// It, and its answer.
    pub exchange: Exchange,
    /// When it began.
    pub started: Timestamp,
    /// `None` if no whole answer came.
    pub ended: Option<Timestamp>,
}

impl Traffic {
    pub(crate) fn add(
        &mut self,
        connection: (String, u64),
        to: &Port,
        is_request: bool,
        bytes: &[u8],
        at: Timestamp,
    ) {
        self.size = self.size.saturating_add(bytes.len());
        if !self.is_cut() {
            let new = || Connection { to: to.clone(), sides: Default::default() };
            let side =
                &mut self.connections.entry(connection).or_insert_with(new).sides[usize::from(!is_request)];
            side.bytes.extend(bytes);
            side.progress.push((side.bytes.len(), at));
        }
    }

    /// Only its first 512 MiB were kept.
    pub fn is_cut(&self) -> bool {
        self.size > MOST_KEPT
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.size == 0
    }

    /// In the order in which they began.
    pub fn into_requests(self) -> Vec<Recorded> {
        let mut all = Vec::new();
        for Connection { to, sides: [client, server] } in self.connections.into_values() {
            for (start, exchange, end) in exchange::parse(&origin(&to), &client.bytes, &server.bytes) {
                let ended = end.and_then(|end| server.time_of(end - 1));
                all.extend(client.time_of(start).map(|started| Recorded {
                    to: to.clone(),
                    exchange,
                    started,
                    ended,
                }));
            }
        }
        all.sort_by_key(|it| it.started);
        all
    }
}

pub(crate) fn origin((service, port): &Port) -> String {
    format!("http://{service}:{port}")
}
