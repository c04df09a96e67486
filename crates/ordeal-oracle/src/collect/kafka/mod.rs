//! Kafka: a row for each committed record of a topic. No group is joined and no topic is created.

mod connection;

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiKey, FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, MetadataRequest,
    MetadataResponse, TopicName,
};
use kafka_protocol::records::{Record, RecordBatchDecoder};
use ordeal_core::Value;
use ordeal_core::config::{TableSource, TableSpec};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use self::connection::{Connection, broken};
use super::failure::Failure;
use super::rows::{Rows, Snapshot};
use super::server::{Server, Urls};
use super::{Access, Listed, cell};

pub(super) const URLS: Urls =
    Urls { schemes: &["kafka"], port: 9092, example: "broker:9092", normalise: first_broker };

/// Versions that every broker from 1.0 to 4 has, but for the fetch, which needs 2.1 in order to get zstd.
const METADATA: (ApiKey, i16) = (ApiKey::Metadata, 4);
const LIST_OFFSETS: (ApiKey, i16) = (ApiKey::ListOffsets, 2);
const FETCH: (ApiKey, i16) = (ApiKey::Fetch, 10);
const READ_COMMITTED: i8 = 1;
const AT_ONCE: i32 = 8 << 20;

fn first_broker(text: &str) -> String {
    let brokers = text.split_once("://").map_or(text, |(_, brokers)| brokers);
    let (brokers, options) = brokers.split_once('?').unwrap_or((brokers, ""));
    let tls = if text.to_ascii_lowercase().starts_with("ssl://") { "tls=true&" } else { "" };
    format!("kafka://{}?{tls}{options}", brokers.split(',').next().unwrap_or_default())
}

async fn cluster(server: &Server, access: &dyn Access) -> Result<MetadataResponse, Failure> {
    if !server.user.is_empty() {
        return Err(Failure::misconfigured(
            "Ordeal does not log in to Kafka; name a listener without SASL, or use `run`",
        ));
    }
    // Some brokers create a topic that is asked for by name.
    Connection::open(server, access).await?.ask(METADATA, MetadataRequest::default().with_topics(None)).await
}

pub(super) async fn list(server: &Server, access: &dyn Access) -> Result<Vec<Listed>, Failure> {
    let topics = cluster(server, access).await?.topics.into_iter().filter(|it| !it.is_internal);
    let listed =
        |name: TopicName| Listed { name: name.to_string(), kind: "topic".to_owned(), ..Listed::default() };
    Ok(topics.filter_map(|it| it.name).map(listed).collect())
}

pub(super) async fn read(server: &Server, tables: &[&TableSpec], access: &dyn Access) -> Snapshot {
    let cluster = cluster(server, access).await?;
    let read_table = async |table: &TableSpec| {
        let TableSource::Kafka { topic: name, .. } = &table.source else { return Ok(Rows::default()) };
        let mut rows = Rows::default();
        // A topic that is made on first use is empty until then.
        for topic in
            cluster.topics.iter().filter(|it| it.name.as_ref().is_some_and(|own| own.as_str() == name))
        {
            check(topic.error_code)?;
            let mut partitions: Vec<_> = topic.partitions.iter().collect();
            partitions.sort_by_key(|partition| partition.partition_index);
            for partition in partitions {
                let leader = cluster.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
                let leader =
                    leader.ok_or_else(|| Failure::new(format!("a partition of {name} has no leader")))?;
                // A lone broker often advertises an address that serves only the user's own machine.
                let address = match cluster.brokers.len() {
                    1 => server.clone(),
                    _ => Server { host: leader.host.to_string(), port: leader.port as u16, ..server.clone() },
                };
                let topic = TopicName(name.clone().into());
                read_partition(
                    Connection::open(&address, access).await?,
                    topic,
                    partition.partition_index,
                    &mut rows,
                )
                .await?;
            }
        }
        rows.declare(&table.columns).map(|()| rows)
    };
    let mut results = Vec::new();
    for table in tables {
        results.push(read_table(table).await);
    }
    Ok(results)
}

async fn read_partition(
    mut broker: Connection,
    topic: TopicName,
    index: i32,
    rows: &mut Rows,
) -> Result<(), Failure> {
    const EARLIEST: i64 = -2;
    let partition = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(EARLIEST);
    let asked = ListOffsetsTopic::default().with_name(topic.clone()).with_partitions(vec![partition]);
    let listed: ListOffsetsResponse = broker
        .ask(
            LIST_OFFSETS,
            ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![asked]),
        )
        .await?;
    let first = listed
        .topics
        .iter()
        .flat_map(|it| &it.partitions)
        .next()
        .ok_or_else(|| broken("a partition is missing"))?;
    check(first.error_code)?;
    let (mut next, mut end) = (first.offset, i64::MAX);
    while next < end {
        let partition = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(next)
            .with_partition_max_bytes(AT_ONCE);
        let asked = FetchTopic::default().with_topic(topic.clone()).with_partitions(vec![partition]);
        let request = FetchRequest::default().with_isolation_level(READ_COMMITTED).with_max_bytes(AT_ONCE);
        let fetched: FetchResponse = broker.ask(FETCH, request.with_topics(vec![asked])).await?;
        check(fetched.error_code)?;
        let data = fetched
            .responses
            .into_iter()
            .flat_map(|it| it.partitions)
            .next()
            .ok_or_else(|| broken("a partition is missing"))?;
        check(data.error_code)?;
        end = end.min(data.last_stable_offset);
        let (records, after) = committed(data, next)?;
        if after == next && next < end {
            return Err(Failure::new(format!(
                "Kafka gave no record at offset {next}, and has them up to {end}"
            )));
        }
        next = after;
        records
            .into_iter()
            .filter(|record| record.offset < end)
            .try_for_each(|record| push(rows, index, record))?;
    }
    Ok(())
}

/// The records from an offset on that a consumer of committed ones gets, and the offset to go on at.
fn committed(data: PartitionData, from: i64) -> Result<(Vec<Record>, i64), Failure> {
    let mut aborts = data.aborted_transactions.unwrap_or_default();
    aborts.sort_by_key(|abort| abort.first_offset);
    let (mut aborts, mut aborting) = (VecDeque::from(aborts), HashSet::new());
    let (mut bytes, mut records, mut next) = (data.records.unwrap_or_default(), Vec::new(), from);
    while let Some((mut batch, after)) = whole_batch(&mut bytes) {
        next = next.max(after);
        for record in RecordBatchDecoder::decode(&mut batch).map_err(broken)?.records {
            while let Some(abort) = aborts.pop_front_if(|abort| abort.first_offset <= record.offset) {
                aborting.insert(abort.producer_id.0);
            }
            if record.control {
                aborting.remove(&record.producer_id);
            } else if record.offset >= from
                && !(record.transactional && aborting.contains(&record.producer_id))
            {
                records.push(record);
            }
        }
    }
    Ok((records, next))
}

/// The next batch and the offset after it, which compaction may have left without a record. The last may be cut short.
fn whole_batch(bytes: &mut Bytes) -> Option<(Bytes, i64)> {
    let number = |at: usize| bytes.get(at..)?.first_chunk().map(|it| u32::from_be_bytes(*it));
    let (base, len, last) =
        (i64::from_be_bytes(*bytes.first_chunk()?), 12 + number(8)? as usize, number(23)?);
    (len <= bytes.len()).then(|| (bytes.split_to(len), base.saturating_add(i64::from(last) + 1)))
}

fn push(rows: &mut Rows, partition: i32, record: Record) -> Result<(), Failure> {
    let bytes =
        |bytes: &Option<Bytes>| bytes.as_ref().map_or(Value::Null, |it| cell::text_or_bytes(it.to_vec()));
    let text = |bytes: &Option<Bytes>| Json::from(bytes.as_ref().map(|it| String::from_utf8_lossy(it)));
    let headers: Json = record.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect();
    let fields: IndexMap<String, &RawValue> =
        record.value.as_ref().and_then(|value| serde_json::from_slice(value).ok()).unwrap_or_default();
    let own = [
        ("_partition", Value::Integer(partition.into())),
        ("_offset", Value::Integer(record.offset)),
        ("_key", bytes(&record.key)),
        ("_value", bytes(&record.value)),
        ("_headers", Value::Json(headers.to_string())),
    ];
    rows.push_named(fields.iter().map(|(name, field)| (name.as_str(), cell::json(field.get()))).chain(own))
}

fn check(code: i16) -> Result<(), Failure> {
    ResponseError::try_from_code(code)
        .map_or(Ok(()), |error| Err(Failure::new(format!("Kafka says: {error}"))))
}
