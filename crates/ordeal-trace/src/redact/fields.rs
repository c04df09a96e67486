//! The names under which the values of a row or an object stand.

use ordeal_core::Value;
use ordeal_secrets::{is_credential_field, is_credential_variable, looks_generated};
use serde_json::{Map, Value as Json};

/// Fields that hold the name of the field `value`, as in a table of settings.
const LABELS: [&str; 6] = ["key", "name", "field", "setting", "header", "option"];
const LONGEST_LABEL: usize = 100;

fn is_label(name: &str) -> bool {
    LABELS.iter().any(|label| name.rsplit('_').next().is_some_and(|last| last.eq_ignore_ascii_case(label)))
}

fn is_value(name: &str) -> bool {
    name.rsplit('_').next().is_some_and(|last| last.eq_ignore_ascii_case("value"))
}

fn labels_a_credential(label: &str, value: Option<&str>) -> bool {
    let is_key = || value.is_some_and(|it| looks_generated(it, 16)) && is_credential_variable(label);
    label.len() <= LONGEST_LABEL && (is_credential_field(label) || is_key())
}

/// For each field of an object, the credential's name that it stands under, if it does.
pub(super) fn credential_names(fields: &Map<String, Json>) -> Vec<Option<String>> {
    let name_of = |(name, value): (&String, &Json)| {
        let labels = fields.iter().filter(|(other, _)| is_label(other)).filter_map(|(_, it)| it.as_str());
        match name.as_str() {
            _ if name.eq_ignore_ascii_case("value") => {
                labels.into_iter().find(|it| labels_a_credential(it, value.as_str())).map(str::to_owned)
            }
            _ => is_credential_field(name).then(|| name.clone()),
        }
    };
    fields.iter().map(name_of).collect()
}

/// The same for the rows of a table.
pub(super) struct Columns {
    credentials: Vec<Option<String>>,
    labels: Vec<usize>,
    value: Option<usize>,
}

impl Columns {
    pub(super) fn new(names: &[String]) -> Self {
        Self {
            credentials: names.iter().map(|name| is_credential_field(name).then(|| name.clone())).collect(),
            labels: (0..names.len()).filter(|index| is_label(&names[*index])).collect(),
            value: names.iter().position(|name| is_value(name)),
        }
    }

    pub(super) fn credential_name(&self, row: &[Value], column: usize) -> Option<String> {
        let text = |index: usize| match row.get(index) {
            Some(Value::Text(text)) => Some(text.as_str()),
            _ => None,
        };
        let mut labels = self.labels.iter().filter(|_| self.value == Some(column)).filter_map(|it| text(*it));
        let label = labels.find(|label| labels_a_credential(label, text(column)));
        label.map(str::to_owned).or_else(|| self.credentials.get(column)?.clone())
    }
}
