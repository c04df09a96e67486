//! The operations that were drafted from a document.

use toml::Table;

#[derive(Clone, Debug, Default)]
pub(crate) struct Api {
    /// The service that it describes, and the port, where the document or its URL says so.
    pub(crate) service: Option<String>,
    pub(crate) port: Option<u16>,
    /// What comes before each path.
    pub(crate) prefix: String,
    pub(crate) operations: Vec<Operation>,
    pub(crate) scenarios: Vec<Vec<String>>,
    pub(crate) left_out: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Operation {
    pub(crate) name: String,
    pub(crate) method: String,
    /// With its placeholders and query.
    pub(crate) path: String,
    pub(crate) keys: Table,
    /// Lines that the user may want, for a comment.
    pub(crate) advice: Vec<String>,
    /// The fields of its body that are new in each pass, each with the name of its value.
    pub(crate) unique_fields: Vec<(String, String)>,
}
