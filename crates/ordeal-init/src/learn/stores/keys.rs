//! Sorts the keys of a Redis into families, such as `order:*`.

use std::collections::{BTreeMap, HashMap};

use ordeal_oracle::collect::Listed;

use crate::learn::request::is_id;
use crate::names::singular;

/// So many keys that differ in one part have a value there, whatever it looks like.
const MANY: usize = 5;

/// By database and pattern.
pub(super) fn families(keys: &[Listed]) -> BTreeMap<(&str, String), Vec<&Listed>> {
    // A pattern could not spell these.
    let keys: Vec<&Listed> = keys.iter().filter(|key| !key.name.contains(['*', '?', '[', '\\'])).collect();
    let around = |key: &Listed, at: usize| {
        let mut parts: Vec<String> = key.name.split(':').map(without_id).collect();
        let own = std::mem::take(&mut parts[at]);
        ((key.database.clone(), key.kind.clone(), parts), own)
    };
    let mut siblings: HashMap<_, std::collections::HashSet<String>> = HashMap::new();
    for key in &keys {
        for (others, own) in (1..key.name.split(':').count()).map(|at| around(key, at)) {
            siblings.entry(others).or_default().insert(own);
        }
    }
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for key in keys {
        let last = key.name.split(':').count() - 1;
        let part = |at: usize| {
            let (others, own) = around(key, at);
            let siblings = siblings.get(&others).cloned().unwrap_or_default();
            let is_name = at == last && !key.name.split(':').any(is_id) && singular(&own) == own;
            let is_value = siblings.contains("*") || siblings.len() >= if is_name { 2 } else { MANY };
            if is_value { "*".to_owned() } else { own }
        };
        families
            .entry((key.database.as_str(), (0..=last).map(part).collect::<Vec<_>>().join(":")))
            .or_default()
            .push(key);
    }
    families
}

fn without_id(part: &str) -> String {
    let is_version = part.strip_prefix('v').is_some_and(|rest| rest.len() == 1);
    let word = part.find(['-', '_', '.', '/']).map_or("", |at| &part[..=at]);
    let is_word = !is_id(word) && !word.trim_end_matches('-').chars().all(|c| c.is_ascii_hexdigit());
    match is_id(part) && !is_version {
        true if is_word && !part.contains('@') => format!("{word}*"),
        true => "*".to_owned(),
        false => part.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_a_value_are_one_family() {
        let keys = "order:17 order:kqzwhxmdaeui order:17:items order:18:totals account:ann account:bob app:v1:orders \
            app:v1:users job-9 abcdefab-0000-4000-8000-000000000000 user:ann.lee@example.test queue odd[key";
        let key = |name: &str| Listed { name: name.to_owned(), kind: "hash".to_owned(), ..Listed::default() };
        let keys: Vec<Listed> = keys.split(' ').map(key).collect();
        let patterns: Vec<String> = families(&keys).into_keys().map(|(_, pattern)| pattern).collect();
        let expected =
            "* account:* app:v1:orders app:v1:users job-* order:* order:*:items order:*:totals queue user:*";
        assert_eq!(patterns.join(" "), expected);
    }
}
