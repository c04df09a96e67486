//! Business keys: the values by which one order is told from another.

/// Last words of the names of columns that identify something.
const KEY_WORDS: [&str; 9] = ["id", "ids", "uuid", "guid", "ref", "reference", "key", "seq", "sku"];
/// A shorter number turns up by chance, as a port, an amount or another table's id.
const DIGITS_THAT_STAND_ALONE: usize = 7;

/// Whether a column's name says that it identifies something: `id`, `order_id`, `orderId`, `ref`.
pub(crate) fn is_key_name(name: &str) -> bool {
    words(name).last().is_some_and(|word| KEY_WORDS.contains(&word.as_str()))
}

/// Whether a value means the same thing wherever it turns up.
pub(crate) fn stands_alone(value: &str) -> bool {
    if value.parse::<f64>().is_ok() {
        value.len() >= DIGITS_THAT_STAND_ALONE && !value.contains('.')
    } else {
        value.chars().count() >= 3
    }
}

/// A key as [`story`](crate::story()) takes it.
pub(crate) fn spell(table: Option<&str>, column: &str, value: &str) -> String {
    match table {
        _ if stands_alone(value) => value.to_owned(),
        Some(table) if column.eq_ignore_ascii_case("id") => format!("{table}.{column}={value}"),
        _ => format!("{column}={value}"),
    }
}

/// The lower-case words of a name in snake case, camel case or with dots.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut after_lower = false;
    for letter in name.chars() {
        if !letter.is_alphanumeric() || (after_lower && letter.is_uppercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_alphanumeric()) {
            word.extend(letter.to_lowercase());
        }
        after_lower = letter.is_lowercase();
    }
    words.retain(|word| !word.is_empty());
    words
}
