//! What the names of fields, paths and tables suggest.

/// Tables that only record or speed up what happens elsewhere.
const INCIDENTAL: &str = "log audit history event session cache analytic stat statistic metric token notification \
    activity action journal migration alembic flyway databasechangelog goose internal version index search \
    email attempt lock heartbeat visit trace permission offset seq";

/// What a business would mind losing or doubling.
pub(crate) const BUSINESS: &str = "order payment charge invoice transfer booking reservation checkout purchase refund \
    subscription shipment job task account transaction ledger outbox stock message";

/// `orderId` and `order-id` as `order_id`.
pub(crate) fn identifier(text: &str) -> String {
    let mut name = String::new();
    for (before, c) in [' '].into_iter().chain(text.chars()).zip(text.chars()) {
        let starts_word = c.is_uppercase() && before.is_lowercase() || !before.is_ascii_alphanumeric();
        if c.is_ascii_alphanumeric() {
            name.extend((starts_word && !name.is_empty()).then_some('_'));
            name.push(c.to_ascii_lowercase());
        }
    }
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !["uuid", "null"].contains(&name.as_str()) {
        name
    } else {
        format!("_{name}")
    }
}

pub(crate) fn singular(word: &str) -> String {
    match word.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None if word.ends_with("ss") || word.ends_with("us") => word.to_owned(),
        None if word.ends_with("sses") || word.ends_with("xes") => word[..word.len() - 2].to_owned(),
        None => word.strip_suffix('s').unwrap_or(word).to_owned(),
    }
}

/// Whether a word is in a list that has spaces between its words.
pub(crate) fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

/// Whether some word of a name is in such a list, in the singular.
pub(crate) fn has_word(list: &str, name: &str) -> bool {
    identifier(name).split('_').any(|word| is_among(list, word) || is_among(list, &singular(word)))
}

pub(crate) fn ends_with_word(list: &str, name: &str) -> bool {
    identifier(name).rsplit('_').next().is_some_and(|word| is_among(list, word))
}

pub(crate) fn is_incidental(table: &str) -> bool {
    has_word(INCIDENTAL, table)
}

/// The first of `name`, `name_2`, `name_3` and so on that is free.
pub(crate) fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    [name.to_owned()].into_iter().chain(numbered).find(|it| !is_taken(it)).unwrap_or_default()
}

pub(crate) fn json_path(keys: &[impl AsRef<str>]) -> String {
    let step = |key: &str| match key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true if key.parse::<u32>().is_ok() => format!("[{key}]"),
        true if key.starts_with(|c: char| !c.is_ascii_digit()) => format!(".{key}"),
        _ => format!("[{}]", serde_json::Value::from(key)),
    };
    keys.iter().fold("$".to_owned(), |path, key| path + &step(key.as_ref()))
}
