//! One thing that a server holds.

/// A collection of MongoDB, a topic of Kafka or a key of Redis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    /// Empty for a topic.
    pub database: String,
    /// Its name there.
    pub name: String,
    /// `collection`, `topic`, or the type of the key.
    pub kind: String,
    /// The server removes it or its rows by itself: a key with a time to live, or a capped collection.
    pub expires: bool,
    /// A write is lost if the server is killed, as in a Redis without an append-only file.
    pub is_in_memory: bool,
}
