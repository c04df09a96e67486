//! Kafka's requests, by their keys.

use crate::protocol::Effect::{self, Handshake, InTransaction, Read, Write};

pub(super) const PRODUCE: usize = 0;
pub(super) const FETCH: usize = 1;
pub(super) const METADATA: usize = 3;
pub(super) const OFFSET_COMMIT: usize = 8;
pub(super) const JOIN_GROUP: usize = 11;
pub(super) const SYNC_GROUP: usize = 14;
pub(super) const SASL_HANDSHAKE: usize = 17;
pub(super) const API_VERSIONS: usize = 18;
pub(super) const END_TXN: usize = 26;
pub(super) const TXN_OFFSET_COMMIT: usize = 28;

const NEVER: usize = usize::MAX;

#[derive(Clone, Copy)]
pub(super) struct Api {
    pub(super) key: usize,
    pub(super) version: usize,
}

impl Api {
    pub(super) fn describe(self) -> (String, Effect) {
        let (name, effect) = match self.key {
            PRODUCE => ("Produce", Write),
            FETCH => ("Fetch", Read),
            2 => ("ListOffsets", Read),
            METADATA => ("Metadata", Handshake),
            OFFSET_COMMIT => ("OffsetCommit", Write),
            9 => ("OffsetFetch", Read),
            10 => ("FindCoordinator", Handshake),
            JOIN_GROUP => ("JoinGroup", Handshake),
            12 => ("Heartbeat", Handshake),
            13 => ("LeaveGroup", Handshake),
            SYNC_GROUP => ("SyncGroup", Handshake),
            15 => ("DescribeGroups", Read),
            16 => ("ListGroups", Read),
            SASL_HANDSHAKE => ("SaslHandshake", Handshake),
            API_VERSIONS => ("ApiVersions", Handshake),
            19 => ("CreateTopics", Handshake),
            20 => ("DeleteTopics", Write),
            21 => ("DeleteRecords", Write),
            22 => ("InitProducerId", Handshake),
            23 => ("OffsetForLeaderEpoch", Handshake),
            24 => ("AddPartitionsToTxn", InTransaction),
            25 => ("AddOffsetsToTxn", InTransaction),
            END_TXN => ("EndTxn", Write),
            TXN_OFFSET_COMMIT => ("TxnOffsetCommit", InTransaction),
            29 => ("DescribeAcls", Read),
            32 => ("DescribeConfigs", Read),
            35 => ("DescribeLogDirs", Read),
            36 => ("SaslAuthenticate", Handshake),
            52 => ("Vote", Handshake),
            53 => ("BeginQuorumEpoch", Handshake),
            55 => ("DescribeQuorum", Read),
            60 => ("DescribeCluster", Handshake),
            62 => ("BrokerRegistration", Handshake),
            63 => ("BrokerHeartbeat", Handshake),
            68 => ("ConsumerGroupHeartbeat", Handshake),
            69 => ("ConsumerGroupDescribe", Read),
            71 => ("GetTelemetrySubscriptions", Handshake),
            72 => ("PushTelemetry", Handshake),
            75 => ("DescribeTopicPartitions", Handshake),
            76 => ("ShareGroupHeartbeat", Handshake),
            78 => ("ShareFetch", Write),
            79 => ("ShareAcknowledge", Write),
            88 => ("StreamsGroupHeartbeat", Handshake),
            other => return (format!("Request {other}"), Write),
        };
        (name.to_owned(), effect)
    }

    /// Of the requests whose fields are read: the first flexible version, the first that has ids for topics, and the
    /// latest that is known.
    fn versions(self) -> Option<[usize; 3]> {
        match self.key {
            PRODUCE => Some([9, 13, 13]),
            FETCH => Some([12, 13, 18]),
            METADATA => Some([9, 10, 13]),
            OFFSET_COMMIT => Some([8, 10, 10]),
            END_TXN | TXN_OFFSET_COMMIT => Some([3, NEVER, 5]),
            _ => None,
        }
    }

    pub(super) fn is_known(self) -> bool {
        self.versions().is_some_and(|[.., latest]| self.version <= latest)
    }

    pub(super) fn is_flexible(self) -> bool {
        self.versions().is_some_and(|[since, ..]| self.version >= since)
    }

    pub(super) fn has_topic_ids(self) -> bool {
        self.versions().is_some_and(|[_, since, _]| self.version >= since)
    }
}
