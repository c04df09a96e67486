//! Where the values that a client sends have come from.

use std::collections::HashMap;

use ordeal_core::config::Pattern;
use ordeal_core::template::text_of;
use ordeal_engine::traffic::header;
use ordeal_oracle::judge::answer::Document;
use ordeal_secrets::is_credential;
use ordeal_trace::Answer;
use serde_json::Value as Json;

use super::json::leaves;
use super::request::{is_distinctive, is_id};
use crate::names::{ends_with_word, identifier, is_among, json_path, singular};

const ID_WORDS: &str = "id pk uuid guid number iid index key ref reference slug code sku";
/// How many pages back a value is looked for in the text.
const PAGES: usize = 10;

/// A part of a step's answer.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub(super) step: usize,
    /// As a capture is written.
    pub(super) selector: String,
    pub(super) field: String,
    /// What it is a field of.
    pub(super) noun: String,
}

#[derive(Default)]
pub(super) struct Sources {
    by_value: HashMap<String, Vec<Source>>,
    pages: Vec<(usize, String)>,
}

impl Sources {
    pub(super) fn add(&mut self, step: usize, noun: &str, answer: &Answer) {
        let mut add = |value: &str, selector: String, field: &str, noun: &str| {
            let source = Source { step, selector, field: identifier(field), noun: noun.to_owned() };
            self.by_value.entry(value.to_owned()).or_default().push(source);
        };
        let document = Document::new(answer);
        for (keys, value) in document.json().into_iter().flat_map(leaves) {
            let mut names = keys.iter().rev().filter(|key| key.parse::<u32>().is_err());
            let field = names.next().map_or("id", String::as_str);
            let owner = names.next().filter(|it| !is_among("data result results items", it));
            let owner = owner.map_or(noun.to_owned(), |it| singular(&identifier(it)));
            add(&text_of(value), json_path(&keys), field, &owner);
        }
        document.cookies().for_each(|(name, value)| add(value, format!("cookie {name}"), name, noun));
        for (name, value) in answer.headers.iter().filter(|(name, _)| name != "set-cookie") {
            add(value, format!("header {name}"), name, noun);
        }
        let location = header(&answer.headers, "location").split('?').next().unwrap_or_default();
        let segments: Vec<&str> = location.split('/').collect();
        // A word in a redirect is a page, and one in the address of a new thing may be its name.
        let is_an_id = |pair: &&[&str]| {
            !pair[0].is_empty() && !is_id(pair[0]) && (is_id(pair[1]) || answer.status == 201)
        };
        for pair in segments.windows(2).filter(is_an_id) {
            let selector = format!("header location matching /{}/([^/?#]+)", regex::escape(pair[0]));
            add(pair[1], selector, "id", &singular(&identifier(pair[0])));
        }
        if document.json().is_none() && !answer.body.is_empty() {
            document.fields().for_each(|(name, value)| add(&value, format!("field {name}"), &name, noun));
            add(answer.body.trim(), "text".to_owned(), "id", noun);
            self.pages.push((step, answer.body.clone()));
        }
    }

    /// The answer that gave a value which is sent under this name, if that is more than chance.
    pub(super) fn find(&self, name: &str, value: &Json) -> Option<Source> {
        let (text, name) = (text_of(value), identifier(name));
        let all = self.by_value.get(&text).map_or(&[][..], Vec::as_slice);
        // The first to give it, since later answers only repeat it.
        if is_distinctive(&text) || is_credential(&name) && text.len() >= 6 {
            return all.first().cloned().or_else(|| self.in_a_page(&name, &text));
        }
        let is_meant = |it: &&Source| {
            let noun = name.rsplit_once('_').map_or("", |(noun, _)| noun);
            is_among(ID_WORDS, &it.field) && (it.noun == noun || it.noun == name) || it.field == name
        };
        let is_an_id = ends_with_word(ID_WORDS, &name) && !text.is_empty();
        let meant = all.iter().filter(is_meant).filter(|it| is_an_id || it.noun == name);
        // Where an answer has both, as `id` and `number`, the one that is not internal is the address.
        let best = meant.min_by_key(|it| (it.field != name, it.step, it.field == "id")).cloned();
        let is_long = is_an_id && text.len() >= 4 && text.contains(|c: char| c.is_ascii_digit());
        best.or_else(|| self.in_a_page(&name, &text).filter(|_| is_long))
    }

    fn in_a_page(&self, name: &str, value: &str) -> Option<Source> {
        let class = if value.bytes().all(|it| it.is_ascii_digit()) { r"\d+" } else { r"[\w.=+-]+" };
        let pages = self.pages[self.pages.len().saturating_sub(PAGES)..].iter();
        pages
            .flat_map(|(step, page)| page.match_indices(value).take(20).map(move |(at, _)| (step, page, at)))
            .find_map(|(step, page, at)| {
                let before = &page[page.floor_char_boundary(at.saturating_sub(40))..at];
                let start = before.rfind(|c: char| c.is_ascii_digit() || c == '\n').map_or(0, |at| at + 1);
                let before = before[start..].trim_start();
                let tag =
                    before.rmatch_indices('<').map(|(at, _)| &before[at..]).find(|rest| rest.len() >= 6);
                let before = tag.unwrap_or(before);
                let pattern = format!("{}({class})", regex::escape(before));
                let is_sure = before.len() >= 4 && Pattern::parse(&pattern).ok()?.find(page) == Some(value);
                let (selector, field) = (format!("text matching {pattern}"), name.to_owned());
                is_sure.then_some(Source { step: *step, selector, field, noun: String::new() })
            })
    }
}
