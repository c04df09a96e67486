//! Reads the `.wire` files.
//!
//! | Line | Meaning |
//! |---|---|
//! | `== TITLE` | a new connection to the same server |
//! | `> BYTES`, `< BYTES` | the client, or the server, sends |
//! | `> (pauses)`, `< (closes)` | that side falls silent, or closes |
//! | `! swallow NAME` | tamper with the next call of that name; also `error`, and `duplicate` or `replay` |
//! | indented | what the line above must cause |

use std::path::{Path, PathBuf};

use ordeal_agent::protocol::{Side, Tamper};

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Send(Side, Vec<u8>),
    Pause(Side),
    Close(Side),
    /// An empty name matches any call.
    Aim(Tamper, String),
}

impl Step {
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let (mark, rest) = line.split_once(' ')?;
        let side = match mark {
            ">" => Side::Client,
            "<" => Side::Server,
            "!" => {
                let (how, name) = rest.split_once(' ').unwrap();
                let how = match how {
                    "error" => Tamper::Error,
                    "swallow" => Tamper::Swallow,
                    "duplicate" | "replay" => Tamper::Duplicate,
                    _ => panic!("no such fault: {line}"),
                };
                return Some(Self::Aim(how, name.into()));
            }
            _ => return None,
        };
        Some(match rest {
            "(pauses)" => Self::Pause(side),
            "(closes)" => Self::Close(side),
            _ => Self::Send(side, unescape(rest)),
        })
    }
}

pub(crate) struct Connection {
    pub(crate) title: String,
    pub(crate) steps: Vec<Step>,
}

pub(crate) fn files() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/protocols");
    let entries = ["written", "recorded"].into_iter().flat_map(|kind| folder.join(kind).read_dir().unwrap());
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// Those of every file.
pub(crate) fn connections() -> Vec<Connection> {
    let mut connections: Vec<Connection> = Vec::new();
    for file in files() {
        for line in std::fs::read_to_string(&file).unwrap().lines() {
            if let Some(title) = line.strip_prefix("== ") {
                let title = format!("{}: {title}", file.display());
                connections.push(Connection { title, steps: Vec::new() });
            } else if let Some(step) = Step::parse(line) {
                connections.last_mut().unwrap().steps.push(step);
            }
        }
    }
    connections
}

fn unescape(mut text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = text.split_once('\\') {
        bytes.extend(plain.bytes());
        let (kind, mut rest) = rest.split_at(1);
        match kind {
            "0" => bytes.push(0),
            "r" => bytes.push(b'\r'),
            "n" => bytes.push(b'\n'),
            "t" => bytes.push(b'\t'),
            "\\" => bytes.push(b'\\'),
            "x" => {
                bytes.push(u8::from_str_radix(&rest[..2], 16).unwrap());
                rest = &rest[2..];
            }
            "{" => {
                let count;
                (count, rest) = rest.split_once('}').unwrap();
                bytes.resize(bytes.len() - 1 + count.parse::<usize>().unwrap(), *bytes.last().unwrap());
            }
            _ => panic!("no such escape: \\{kind}"),
        }
        text = rest;
    }
    bytes.extend(text.bytes());
    bytes
}
