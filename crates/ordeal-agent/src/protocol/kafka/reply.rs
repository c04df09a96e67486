//! Reads what a broker's reply says of the outcome.

use super::api::{Api, END_TXN, FETCH, METADATA, OFFSET_COMMIT, PRODUCE};
use super::request::topic;
use super::wire::{Fields, first_record};
use crate::protocol::Samples;
use crate::protocol::samples::MAX_REMEMBERED;
use crate::protocol::shape::identifier;

#[derive(Default)]
pub(super) struct Reply {
    /// The first code that is not 0.
    pub(super) error: i64,
    /// It was a fetch's, was read to its end, and had no records.
    pub(super) is_empty: bool,
    /// The value and the headers of its first record.
    pub(super) record: Option<(Vec<u8>, Vec<u8>)>,
}

impl Reply {
    pub(super) fn read(api: Api, mut fields: Fields<'_>, samples: &Samples) -> Self {
        let mut reply = Self { is_empty: api.key == FETCH, ..Self::default() };
        if reply.add(api, &mut fields, samples).is_none() {
            reply.is_empty = false;
        }
        reply
    }

    pub(super) fn status(&self) -> String {
        if self.error == 0 { "ok".to_owned() } else { format!("ERROR {}", self.error) }
    }

    fn add(&mut self, api: Api, fields: &mut Fields<'_>, samples: &Samples) -> Option<()> {
        fields.tags()?;
        match api.key {
            _ if !api.is_known() => return None,
            METADATA => return learn_topics(api, fields, samples),
            PRODUCE => {}
            FETCH => fields.skip(&[(4, 1)])?,
            key => fields.skip(&[(4, if key == OFFSET_COMMIT { 3 } else { 0 })])?,
        }
        if api.key == END_TXN {
            return self.add_error(fields);
        } else if api.key == FETCH && api.version >= 7 {
            self.add_error(fields)?;
            fields.skip(&[(4, 0)])?;
        }
        fields.each(|fields| {
            topic(api, fields)?;
            fields.each(|fields| self.add_partition(api, fields))
        })
    }

    fn add_partition(&mut self, api: Api, fields: &mut Fields<'_>) -> Option<()> {
        fields.skip(&[(4, 0)])?;
        self.add_error(fields)?;
        if api.key == PRODUCE {
            fields.skip(&[(8, 0), (8, 2), (8, 5)])?;
            if api.version >= 8 {
                fields.each(|fields| fields.skip(&[(4, 0)]).and_then(|()| fields.text().map(drop)))?;
                fields.text()?;
            }
        } else if api.key == FETCH {
            fields.skip(&[(8, 0), (8, 4), (8, 5)])?;
            if api.version >= 4 {
                fields.each(|fields| fields.skip(&[(16, 0)]))?;
            }
            fields.skip(&[(4, 11)])?;
            let records = fields.records()?;
            self.is_empty &= records.is_empty();
            self.record = self.record.take().or_else(|| first_record(records));
        }
        Some(())
    }

    fn add_error(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let code = fields.number(2)?;
        self.error = if self.error == 0 { code } else { self.error };
        Some(())
    }
}

fn learn_topics(api: Api, fields: &mut Fields<'_>, samples: &Samples) -> Option<()> {
    api.has_topic_ids().then_some(())?;
    fields.skip(&[(4, 0)])?;
    fields.each(|broker| {
        broker.number(4).and(broker.text()).and(broker.number(4)).and(broker.text()).map(drop)
    })?;
    let (_cluster, _controller) = (fields.text()?, fields.number(4)?);
    fields.each(|fields| {
        let (_error, name, id) = (fields.number(2)?, fields.text()?, fields.reader.take(16)?);
        let topics = &mut samples.cluster().topics;
        if !name.is_empty() && topics.len() < MAX_REMEMBERED {
            topics.insert(id.to_vec(), identifier(name));
        }
        fields.skip(&[(1, 0)])?;
        fields.each(|fields| {
            fields.skip(&[(14, 0)]).and_then(|()| (0..3).try_for_each(|_| fields.skip_numbers()))
        })?;
        fields.skip(&[(4, 0)])
    })
}
