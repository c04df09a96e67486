//! Brings what Compose 1 prints close to what later versions print.

use std::fmt;
use std::path::Path;

use ordeal_core::limit::{MIB, read_file};
use ordeal_core::text::decode_text;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::tool::default_project_name;
use crate::RuntimeError;

pub(super) fn document(printed: &str, directory: &Path, profiles: &[String]) -> Result<Value, RuntimeError> {
    let mut document =
        parse(printed).map_err(|cause| RuntimeError::failed("read what Compose printed", cause))?;
    let setting = |name: &str| std::env::var(name).ok().or_else(|| from_dotenv(directory, name));

    // Version 1 prints the services of every profile.
    let from_environment = setting("COMPOSE_PROFILES").filter(|_| profiles.is_empty()).unwrap_or_default();
    let enabled: Vec<&str> = profiles.iter().map(String::as_str).chain(from_environment.split(',')).collect();
    if let Some(services) = document.get_mut("services").and_then(Value::as_object_mut) {
        services.retain(|_, service| {
            let wanted = service["profiles"].as_array().filter(|wanted| !wanted.is_empty());
            wanted.is_none_or(|wanted| {
                enabled.iter().any(|name| *name == "*" || wanted.iter().any(|w| w == name))
            })
        });
    }
    if let Some(document) = document.as_object_mut() {
        let name = setting("COMPOSE_PROJECT_NAME").unwrap_or_else(|| default_project_name(directory));
        document.insert("name".to_owned(), name.into());
    }
    Ok(document)
}

fn from_dotenv(directory: &Path, name: &str) -> Option<String> {
    let text = decode_text(&read_file(directory.join(".env"), 16 * MIB).ok()?).ok()?;
    // Line by line, since an apostrophe in another value would open a quote that takes the rest.
    let settings = text.lines().flat_map(|line| dotenvy::from_read_iter(line.as_bytes())).flatten();
    settings.filter(|(key, _)| key == name).last().map(|(_, value)| value)
}

/// Compose 1 writes YAML 1.1, which leaves text such as `1e3` or `y` unquoted. To keep it from turning
/// into a number, one pass learns the shape and a second reads every scalar as the text it was.
fn parse(printed: &str) -> Result<Value, serde_saphyr::Error> {
    let options = || {
        let mut options = serde_saphyr::Options::default();
        options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
        // A snippet could quote a secret.
        options.with_snippet = false;
        // Compose writes an alias wherever two services share a value.
        options.budget.iter_mut().for_each(|budget| budget.enforce_alias_anchor_ratio = false);
        options
    };
    let shape: Value = serde_saphyr::from_str_with_options(printed, options())?;
    serde_saphyr::with_deserializer_from_str_with_options(printed, options(), |yaml| {
        AsText(&shape).deserialize(yaml)
    })
}

struct AsText<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for AsText<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Object(_) => yaml.deserialize_map(self),
            Value::Array(_) => yaml.deserialize_seq(self),
            Value::Null => Value::deserialize(yaml),
            _ => String::deserialize(yaml).map(Value::String),
        }
    }
}

impl<'de> Visitor<'de> for AsText<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(AsText(&self.0[items.len()]))? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Value, A::Error> {
        let mut entries = Map::new();
        while let Some(key) = mapping.next_key::<String>()? {
            let value = mapping.next_value_seed(AsText(&self.0[&key]))?;
            entries.insert(key, value);
        }
        Ok(Value::Object(entries))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_setting_is_read_from_a_dotenv_file_as_people_save_it() {
        let folder = tempfile::tempdir().unwrap();
        let text = "\u{feff}FIRST=1\r\nNOTE=it's\r\nexport COMPOSE_PROFILES=\"a,b\" # both\r\n";
        std::fs::write(folder.path().join(".env"), text).unwrap();
        let read =
            ["FIRST", "COMPOSE_PROFILES", "COMPOSE"].map(|name| super::from_dotenv(folder.path(), name));
        assert_eq!(read, [Some("1".to_owned()), Some("a,b".to_owned()), None]);
    }

    #[test]
    fn scalars_keep_their_text() {
        let printed = "a:\n  n: y\n  sha: 1234e567\n  pin: 089\n  unset: null\n  word: 'null'\n  empty: ''\nb:\n- 1e3\n- 1.10\nc: {}\n";
        let expected = json!({
            "a": {"n": "y", "sha": "1234e567", "pin": "089", "unset": null, "word": "null", "empty": ""},
            "b": ["1e3", "1.10"],
            "c": {},
        });
        assert_eq!(super::parse(printed).unwrap(), expected);
    }
}
