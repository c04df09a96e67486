//! JSONPath (RFC 9535), kept with its text.

use serde::Serialize;
use serde_json::Value as Json;

/// A parsed JSONPath.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct JsonPath {
    source: String,
    #[serde(skip)]
    parsed: serde_json_path::JsonPath,
}

impl JsonPath {
    /// Reads a path. The error says what is wrong with it.
    pub fn parse(source: &str) -> Result<Self, String> {
        match serde_json_path::JsonPath::parse(source) {
            Ok(parsed) => Ok(Self { source: source.to_owned(), parsed }),
            Err(error) => Err(format!("`{source}` is not a JSONPath: {error}")),
        }
    }

    /// The path as the user wrote it.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Every match, in document order.
    pub fn matches<'a>(&self, document: &'a Json) -> Vec<&'a Json> {
        self.parsed.query(document).all()
    }

    /// The JSON Pointer of every match.
    pub fn pointers(&self, document: &Json) -> Vec<String> {
        self.parsed.query_located(document).locations().map(|place| place.to_json_pointer()).collect()
    }
}
