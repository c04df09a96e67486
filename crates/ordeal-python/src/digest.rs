//! The digest by which a manifest is bound to a trace.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

/// The SHA-256 of JSON as Python writes it with sorted keys and no spaces. The text must have been parsed
/// before, which bounds its depth.
pub(crate) fn digest(text: &str) -> Option<String> {
    Some(hex::encode(Sha256::digest(canonical(text.trim()).ok()?)))
}

fn canonical(text: &str) -> serde_json::Result<String> {
    let joined = |parts: serde_json::Result<Vec<String>>| parts.map(|parts| parts.join(","));
    Ok(match text.chars().next() {
        Some('{') => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            let fields =
                fields.iter().map(|(key, it)| Ok(format!("{}:{}", ascii(key), canonical(it.get())?)));
            format!("{{{}}}", joined(fields.collect())?)
        }
        Some('[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            format!("[{}]", joined(items.iter().map(|it| canonical(it.get())).collect())?)
        }
        Some('"') => ascii(&serde_json::from_str::<String>(text)?),
        // Python spells floats in its own way, so a number stays as it is in the file.
        _ => text.to_owned(),
    })
}

fn ascii(text: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    Json::from(text).to_string().encode_utf16().map(spell).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_is_spelt_as_python_spells_it() {
        let text = "{ \"b\": [30.0, 2.5e-05, null],\r\n \"a\": \"é😀\\n\" }";
        let expected = r#"{"a":"\u00e9\ud83d\ude00\n","b":[30.0,2.5e-05,null]}"#;
        assert_eq!(super::canonical(text).ok().as_deref(), Some(expected));
    }
}
