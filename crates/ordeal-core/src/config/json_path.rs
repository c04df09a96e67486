//! JSONPath (RFC 9535), kept with its text.

use std::hash::{Hash, Hasher};

use serde::Serialize;
use serde_json::Value as Json;

const LONGEST: usize = 2_000;
/// The parser takes twice as long for each level.
const DEEPEST: usize = 10;
/// Each multiplies the work by the depth of the document.
const MOST_DESCENTS: usize = 4;
const MOST_COMBINATIONS: usize = 1_024;

/// A parsed JSONPath.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct JsonPath {
    source: String,
    #[serde(skip)]
    parsed: serde_json_path::JsonPath,
}

impl Hash for JsonPath {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

impl JsonPath {
    /// Reads a path. The error says what is wrong with it.
    pub fn parse(source: &str) -> Result<Self, String> {
        if let Some(limit) = Self::limit_passed(source) {
            return Err(limit);
        }
        match serde_json_path::JsonPath::parse(source) {
            Ok(parsed) => Ok(Self { source: source.to_owned(), parsed }),
            Err(error) => Err(format!("`{source}` is not a JSONPath: {error}")),
        }
    }

    /// Says which limit a path passes, if it passes one.
    pub(crate) fn limit_passed(source: &str) -> Option<String> {
        let over = |what: String| Some(format!("this JSONPath is over the limit of {what}"));
        if source.len() > LONGEST {
            return over(format!("{LONGEST} bytes"));
        }
        // Each open bracket, with the number of selectors in it so far.
        let mut open: Vec<(char, usize)> = Vec::new();
        let (mut quote, mut previous, mut descents, mut combinations) = (None, ' ', 0, 1_usize);
        for c in source.chars() {
            match (quote, c) {
                (Some(_), _) if previous == '\\' => {
                    previous = ' ';
                    continue;
                }
                (Some(opening), _) => quote = quote.filter(|_| c != opening),
                (None, '\'' | '"') => quote = Some(c),
                (None, '[' | '(') => open.push((c, 1)),
                (None, ',') => open.last_mut().into_iter().for_each(|(_, selectors)| *selectors += 1),
                (None, ']' | ')') => {
                    let selectors = open.pop().filter(|(bracket, _)| *bracket == '[').map_or(1, |it| it.1);
                    combinations = combinations.saturating_mul(selectors);
                }
                (None, '.') => descents += usize::from(previous == '.'),
                // Each would search the whole document once for every item.
                (None, '$') if open.iter().filter(|(bracket, _)| *bracket == '[').count() > 2 => {
                    return over("2 filters around a `$`".to_owned());
                }
                _ => {}
            }
            if open.len() > DEEPEST {
                return over(format!("{DEEPEST} levels of brackets"));
            }
            previous = c;
        }
        if descents > MOST_DESCENTS {
            return over(format!("{MOST_DESCENTS} uses of `..`"));
        }
        (combinations > MOST_COMBINATIONS)
            .then(|| over(format!("{MOST_COMBINATIONS} combinations of selectors")))?
    }

    /// The path as the user wrote it.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Every match, in document order.
    pub fn matches<'a>(&self, document: &'a Json) -> Vec<&'a Json> {
        self.parsed.query(document).all()
    }

    /// The JSON Pointer of every match.
    pub fn pointers(&self, document: &Json) -> Vec<String> {
        self.parsed.query_located(document).locations().map(|place| place.to_json_pointer()).collect()
    }
}
