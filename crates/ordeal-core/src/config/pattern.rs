//! Patterns in which `*` stands for any text.

/// Whether the pattern matches the whole text. `*` stands for any text, also none; nothing else is special.
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((start, after_start)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = after_start.rsplit_once('*').unwrap_or(("", after_start));
    let between = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    })
}
