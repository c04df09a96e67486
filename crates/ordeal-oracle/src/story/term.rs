//! Finds a business key in the fields and the text of events.

use crate::key::{is_key_name, stands_alone, words};

/// A named value of an event, or a key that is looked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    /// What the name is about: `order` for `order_id`, `orderId` and `orders.id`. Empty if unknown.
    pub(super) entity: String,
    pub(super) value: String,
    /// The name says that it identifies something.
    pub(super) is_key: bool,
}

impl Term {
    /// `owner` is the table or the operation, which says what a bare `id` is the id of.
    pub(super) fn new(owner: &str, name: &str, value: String) -> Self {
        let entity =
            words(owner).into_iter().chain(words(name)).rfind(|word| word != "id").unwrap_or_default();
        Self { entity: singular(&entity), value, is_key: is_key_name(name) }
    }

    pub(super) fn parse(key: &str) -> Self {
        match key
            .split_once('=')
            .filter(|(_, value)| !value.is_empty() && !value.contains('=') && !stands_alone(value))
        {
            Some((name, value)) => Self::new("", name, value.to_owned()),
            None => Self { entity: String::new(), value: key.to_owned(), is_key: true },
        }
    }

    /// Whether it is worth following: by its name, or because it looks generated.
    pub(super) fn identifies(&self) -> bool {
        let looks_generated = self.value.len() >= 16
            && self.value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            && self.value.bytes().any(|byte| byte.is_ascii_digit());
        !self.value.is_empty() && (self.is_key || looks_generated)
    }

    /// Order 7 is not charge 7, nor a quantity of 7.
    pub(super) fn is(&self, field: &Self) -> bool {
        self.value == field.value
            && (stands_alone(&self.value)
                || self.entity == field.entity
                || (self.entity.is_empty() && field.is_key))
    }

    /// A short value counts only after its entity: `/orders/7`, `order_id=7`, `"orderId": 7`.
    pub(super) fn is_in(&self, text: &str) -> bool {
        const LOOK_BACK: usize = 40;
        let joins = |neighbour: Option<char>| neighbour.is_some_and(char::is_alphanumeric);
        !self.value.is_empty()
            && text.match_indices(&self.value).any(|(start, found)| {
                let (before, after) = (&text[..start], &text[start + found.len()..]);
                // `r-1` is not in `r-1-2`, nor 7 in 7.5.
                let goes_on = after
                    .strip_prefix(['-', '.'])
                    .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
                if joins(before.chars().next_back()) || joins(after.chars().next()) || goes_on {
                    return false;
                }
                let lead_in = &before[before.floor_char_boundary(start.saturating_sub(LOOK_BACK))..];
                stands_alone(&self.value)
                    || words(lead_in)
                        .iter()
                        .rfind(|word| *word != "id")
                        .is_some_and(|word| singular(word) == self.entity)
            })
    }
}

fn singular(word: &str) -> String {
    match word.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => word.strip_suffix('s').unwrap_or(word).to_owned(),
    }
}
