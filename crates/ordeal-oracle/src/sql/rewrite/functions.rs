//! The SQL functions that a query may call, and how each treats its arguments.

use super::Kinds;
use crate::sql::functions::PREFIX;

pub(super) const FUNCTIONS: [(Treatment, &str); 11] = [
    (
        Treatment::Plain(Kinds::TEXT),
        "char concat concat_ws format group_concat hex json json_array json_group_array json_group_object \
         json_insert json_object json_patch json_quote json_remove json_replace json_set json_type lower ltrim \
         printf quote replace rtrim string_agg substr substring trim upper",
    ),
    (
        Treatment::Plain(Kinds::NUMBER),
        "cume_dist dense_rank glob instr json_array_length json_valid length like ntile octet_length \
         percent_rank rank row_number sign unicode",
    ),
    (Treatment::Plain(Kinds::BYTES), "unhex"),
    (Treatment::Plain(Kinds::JSON), "json_extract"),
    (Treatment::Opaque(Kinds::NUMBER), "count"),
    (Treatment::Date(Kinds::TEXT, 1), "date datetime time timediff"),
    (Treatment::Date(Kinds::TEXT, 2), "strftime"),
    (Treatment::Date(Kinds::NUMBER, 1), "julianday unixepoch"),
    (Treatment::Choice, "coalesce first_value if ifnull iif lag last_value lead nth_value typeof"),
    (Treatment::Comparison, "max min nullif"),
    (Treatment::Arithmetic, "abs avg round sum total"),
];

/// How a function is rewritten.
#[derive(Clone, Copy)]
pub(super) enum Treatment {
    /// SQLite's own function serves, and gives these kinds.
    Plain(Kinds),
    /// Likewise, and it takes a wide number as it is.
    Opaque(Kinds),
    /// It reads the clock if it has fewer arguments than this.
    Date(Kinds, usize),
    /// It gives one of its arguments.
    Choice,
    /// It gives one of its arguments, by comparing them.
    Comparison,
    /// An exact function stands in for it.
    Arithmetic,
}

/// Whether a rewritten query may call a function or an operator.
pub(in crate::sql) fn is_allowed(name: &str) -> bool {
    name.starts_with(PREFIX)
        || ["->", "->>"].contains(&name)
        || treatment(&name.to_ascii_lowercase()).is_some()
}

pub(super) fn treatment(name: &str) -> Option<Treatment> {
    FUNCTIONS
        .iter()
        .find(|(_, names)| names.split(' ').any(|known| known == name))
        .map(|(treatment, _)| *treatment)
}
