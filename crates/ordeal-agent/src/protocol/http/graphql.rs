//! Finds which operation a GraphQL document runs.

/// An operation in a document.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    /// `query`, `mutation` or `subscription`.
    pub(super) kind: &'a str,
    pub(super) name: Option<&'a str>,
    pub(super) first_field: Option<&'a str>,
}

/// The operation with this name, or else the only one. `None` if the text is no GraphQL.
pub(super) fn operation<'a>(document: &'a str, name: Option<&str>) -> Option<Operation<'a>> {
    let tokens = tokens(document);
    let (mut rest, mut operations) = (&tokens[..], Vec::new());
    while let Some(&first) = rest.first() {
        // Variables can have braces in their defaults, which is why arguments are not among the tokens.
        let (head, selection) = rest.split_at(rest.iter().position(|&token| token == "{")?);
        let first_field = match selection {
            [_, alias, ":", field, ..] if is_name(alias) => Some(*field),
            [_, field, ..] if is_name(field) => Some(*field),
            _ => None,
        };
        let name = head.get(1).copied().filter(|name| is_name(name));
        match first {
            "{" => operations.push(Operation { kind: "query", name, first_field }),
            "query" | "mutation" | "subscription" => {
                operations.push(Operation { kind: first, name, first_field });
            }
            "fragment" => {}
            _ => return None,
        }
        let mut depth = 0;
        let end = selection.iter().position(|&token| {
            depth += i32::from(token == "{") - i32::from(token == "}");
            depth == 0
        })?;
        rest = &selection[end + 1..];
    }
    match operations[..] {
        // Another query language, written as JSON in a string, has no field there.
        [only] => Some(only).filter(|only| only.name.or(only.first_field).is_some()),
        _ => operations.into_iter().find(|operation| name.is_some() && operation.name == name),
    }
}

/// Names and marks, without comments and arguments. A string is a lone quote.
fn tokens(mut text: &str) -> Vec<&str> {
    let (mut tokens, mut parentheses) = (Vec::new(), 0usize);
    while let Some(first) = text.chars().next() {
        let len = match first {
            '#' => text.find('\n').unwrap_or(text.len()),
            '"' => string_len(text),
            _ if is_in_name(first) => text.find(|c| !is_in_name(c)).unwrap_or(text.len()),
            _ => first.len_utf8(),
        };
        match first {
            '(' => parentheses += 1,
            ')' => parentheses = parentheses.saturating_sub(1),
            _ if parentheses > 0 || first.is_whitespace() || "#,".contains(first) => {}
            '"' => tokens.push("\""),
            _ => tokens.push(&text[..len]),
        }
        text = &text[len..];
    }
    tokens
}

fn string_len(text: &str) -> usize {
    let quote = if text.starts_with(r#"""""#) { r#"""""# } else { "\"" };
    let mut chars = text.char_indices().skip(quote.len());
    while let Some((at, c)) = chars.next() {
        if c == '\\' {
            chars.next();
        } else if text[at..].starts_with(quote) {
            return at + quote.len();
        }
    }
    text.len()
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_name(token: &str) -> bool {
    token.starts_with(is_in_name)
}
