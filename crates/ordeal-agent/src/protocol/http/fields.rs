//! Reads the top-level fields of a query string or a request's body, which may be cut off anywhere.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The fields of one request whose values are text.
#[derive(Default)]
pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    /// Those of a query string or a form.
    pub(super) fn of_form(form: &[u8]) -> Self {
        Self(form_urlencoded::parse(form).into_owned().collect())
    }

    /// Those of a JSON object, or of each object in a batch.
    pub(super) fn of_json(json: &[u8]) -> Vec<Self> {
        let mut requests = Vec::new();
        // What came before a cut or a mistake has been kept.
        let _ = Collector(&mut requests).deserialize(&mut serde_json::Deserializer::from_slice(json));
        requests
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

struct Collector<'a>(&'a mut Vec<Fields>);

impl<'de> DeserializeSeed<'de> for Collector<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Collector<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object or a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut batch: A) -> Result<(), A::Error> {
        while batch.next_element_seed(Collector(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let Fields(fields) = self.0.push_mut(Fields::default());
        while let Some((name, value)) = object.next_entry::<String, &RawValue>()? {
            fields.extend(serde_json::from_str(value.get()).ok().map(|text| (name, text)));
        }
        Ok(())
    }
}
