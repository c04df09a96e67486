//! One thing that a server holds.

/// A collection of MongoDB, a topic of Kafka or a key or database of Redis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    /// Empty for a topic.
    pub database: String,
    /// Its name there.
    pub name: String,
    /// `collection`, `topic`, [`Self::DATABASE`], or the type of the key.
    pub kind: String,
    /// The server removes it or its rows by itself: a key with a time to live, or a capped collection.
    pub expires: bool,
    /// A write is lost if the server is killed, as in a Redis without an append-only file.
    pub is_in_memory: bool,
}

impl Listed {
    /// The kind of a database of Redis that a client has selected. It has no name, and may have no keys.
    pub const DATABASE: &str = "database";
}
