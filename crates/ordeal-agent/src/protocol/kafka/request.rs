//! Reads the requests that carry records and offsets, and makes up their replies.

use super::api::{Api, END_TXN, FETCH, OFFSET_COMMIT, PRODUCE, TXN_OFFSET_COMMIT};
use super::wire::{Fields, Writer, first_record};

/// What could be read of a request.
#[derive(Default)]
pub(super) struct Request {
    pub(super) topics: Vec<Topic>,
    /// Every topic has been read.
    pub(super) is_whole: bool,
    pub(super) expects_no_reply: bool,
    pub(super) is_in_transaction: bool,
    pub(super) is_abort: bool,
    /// It only says what has changed since the last fetch.
    pub(super) is_incremental: bool,
    /// The value and the headers of its first record.
    pub(super) record: Option<(Vec<u8>, Vec<u8>)>,
    /// A producer's id and epoch.
    producer: (i64, i64),
}

#[derive(Clone, PartialEq)]
pub(super) struct Topic {
    /// Its name or its id.
    pub(super) key: Vec<u8>,
    /// Each with the offset that is committed, if one is.
    pub(super) partitions: Vec<(i64, i64)>,
}

impl Request {
    pub(super) fn read(api: Api, mut fields: Fields<'_>) -> Self {
        let mut request = Self::default();
        request.is_whole = request.add(api, &mut fields).is_some();
        request
    }

    fn add(&mut self, api: Api, fields: &mut Fields<'_>) -> Option<()> {
        let version = api.version;
        fields.tags()?;
        match api.key {
            PRODUCE => {
                self.is_in_transaction = version >= 3 && !fields.text()?.is_empty();
                self.expects_no_reply = fields.number(2)? == 0;
                fields.skip(&[(4, 0)])?;
            }
            FETCH => {
                fields.skip(&[(if version < 15 { 4 } else { 0 }, 0), (8, 0), (4, 3), (1, 4), (4, 7)])?;
                self.is_incremental = version >= 7 && fields.number(4)? > 0;
            }
            OFFSET_COMMIT => {
                fields.text()?;
                member(fields, 1, 7)?;
                fields.skip(&[(if version < 5 { 8 } else { 0 }, 2)])?;
            }
            TXN_OFFSET_COMMIT => {
                let (_transaction, _group, _producer) =
                    (fields.text()?, fields.text()?, fields.reader.take(10)?);
                member(fields, 3, 3)?;
            }
            END_TXN => {
                fields.text()?;
                self.producer = (fields.number(8)?, fields.number(2)?);
                self.is_abort = fields.number(1)? == 0;
                return Some(());
            }
            _ => return None,
        }
        fields.each(|fields| {
            self.topics.push(Topic { key: topic(api, fields)?.to_vec(), partitions: Vec::new() });
            fields.each(|fields| {
                let partition = (fields.number(4)?, self.add_partition(api, fields)?);
                self.topics.last_mut().map(|topic| topic.partitions.push(partition))
            })
        })
    }

    fn add_partition(&mut self, api: Api, fields: &mut Fields<'_>) -> Option<i64> {
        match api.key {
            PRODUCE => {
                let records = fields.records()?;
                self.record = self.record.take().or_else(|| first_record(records));
                Some(0)
            }
            FETCH => fields.skip(&[(4, 9), (8, 0), (4, 12), (8, 5), (4, 0)]).map(|()| 0),
            key => {
                let offset = fields.number(8)?;
                let time = if key == OFFSET_COMMIT && api.version == 1 { 8 } else { 0 };
                fields.skip(&[(4, if key == OFFSET_COMMIT { 6 } else { 2 }), (time, 0)])?;
                fields.text().map(|_| offset)
            }
        }
    }

    /// The code of a passing failure, after which the broker has done nothing.
    pub(super) fn passing_error(api: Api) -> i64 {
        const NOT_LEADER_OR_FOLLOWER: i64 = 6;
        const COORDINATOR_LOAD_IN_PROGRESS: i64 = 14;
        const NOT_ENOUGH_REPLICAS: i64 = 19;
        match api.key {
            PRODUCE => NOT_ENOUGH_REPLICAS,
            FETCH => NOT_LEADER_OR_FOLLOWER,
            _ => COORDINATOR_LOAD_IN_PROGRESS,
        }
    }

    /// A whole reply that has this error code for every partition.
    pub(super) fn reply(&self, api: Api, correlation: usize, code: i64) -> Vec<u8> {
        let mut out = Writer { bytes: vec![0; 4], version: api.version, is_flexible: api.is_flexible() };
        out.number(correlation as i64, 4, 0);
        out.tags();
        match api.key {
            PRODUCE => {}
            FETCH => {
                out.number(0, 4, 1);
                out.number(0, 2, 7);
                out.number(0, 4, 7);
            }
            key => out.number(0, 4, if key == OFFSET_COMMIT { 3 } else { 0 }),
        }
        if api.key == END_TXN {
            out.number(code, 2, 0);
            out.number(self.producer.0, 8, 5);
            out.number(self.producer.1, 2, 5);
        } else {
            out.each(&self.topics, |out, topic| {
                if !api.has_topic_ids() {
                    out.length(Some(topic.key.len()), 2);
                }
                out.bytes.extend(&topic.key);
                out.each(&topic.partitions, |out, (index, _)| partition(api, *index, code, out));
            });
        }
        if api.key == PRODUCE {
            out.number(0, 4, 1);
        }
        out.tags();
        let len = out.bytes.len() as u32 - 4;
        out.bytes[..4].copy_from_slice(&len.to_be_bytes());
        out.bytes
    }
}

fn partition(api: Api, index: i64, code: i64, out: &mut Writer) {
    out.number(index, 4, 0);
    out.number(code, 2, 0);
    if api.key == PRODUCE {
        out.number(if code == 0 { 0 } else { -1 }, 8, 0);
        out.number(-1, 8, 2);
        out.number(-1, 8, 5);
        if api.version >= 8 {
            out.length(Some(0), 4);
            out.length(None, 2);
        }
    } else if api.key == FETCH {
        [0, 4, 5].into_iter().for_each(|since| out.number(-1, 8, since));
        if api.version >= 4 {
            out.length(None, 4);
        }
        out.number(-1, 4, 11);
        out.length(Some(0), 4);
    }
}

/// Passes over a consumer's generation and ids.
fn member(fields: &mut Fields<'_>, since: usize, instance_since: usize) -> Option<()> {
    fields.skip(&[(4, since)])?;
    let count = [since, instance_since].iter().filter(|since| fields.version >= **since).count();
    (0..count).try_for_each(|_| fields.text().map(drop))
}

pub(super) fn topic<'a>(api: Api, fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    if api.has_topic_ids() { fields.reader.take(16) } else { fields.text() }
}
