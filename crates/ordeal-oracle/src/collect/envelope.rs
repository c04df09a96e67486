//! What the JSON around a table's rows says of them: that there are more, or that the read failed.

use ordeal_core::text::excerpt;
use serde_json::{Map, Value as Json};

use super::failure::Failure;

type Fields = Map<String, Json>;

// Names are spelt as `plain` gives them.
const SECTIONS: &str = "cursor cursors info links meta metadata page pageinfo pager pages pagination paging responsemetadata resultinfo";
const HAS_MORE: &str = "hasmore hasnext hasnextpage istruncated";
const NEXT_PAGE: &str = "continuationtoken nextcursor nextlink nextmarker nextoffset nextpage nextpagetoken \
    nextpageuri nextpageurl nexttoken nexturl odatanextlink";
const ROW_COUNTS: &str = "count numfound odatacount recordstotal total totalcount totalelements totalentries \
    totalhits totalitems totalrecords totalresults totalrows totalsize";
const PAGE_COUNTS: &str = "lastpage numpages pagecount pages totalpages";
const PAGE_SIZES: &str = "limit maxresults pagelimit pagesize perpage";
const ERRORS: &str = "err errmsg errno error errorcode errormessage errors exception";

/// The objects that hold a list of rows, and their sections such as `meta`. A lone row has none, since
/// its own fields may well be called `total` or `next`.
pub(super) struct Envelope<'a> {
    document: &'a Json,
    /// Each field's name as written, as `plain` gives it, and its value.
    fields: Vec<(&'a str, String, &'a Json)>,
    list: &'a [Json],
}

impl<'a> Envelope<'a> {
    /// `way` leads from the document to its list of rows, or to what they are picked from.
    pub(super) fn new(document: &'a Json, way: &[&'a Json]) -> Self {
        let list = way.last().and_then(|last| last.as_array()).map_or(&[][..], Vec::as_slice);
        let mut objects: Vec<&Fields> = way.iter().filter_map(|json| json.as_object()).collect();
        let mut fields = Vec::new();
        while let Some(object) = objects.pop() {
            for (name, value) in object.iter().filter(|(_, it)| !way.iter().any(|on| std::ptr::eq(*on, *it)))
            {
                let plain = plain(name);
                objects.extend(value.as_object().filter(|_| is_among(&plain, SECTIONS)));
                fields.push((name.as_str(), plain, value));
            }
        }
        Self { document, fields, list }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The field which says that another page follows.
    pub(super) fn sign_of_more(&self) -> Option<&'a str> {
        let beside_rows = self.find(|name, value| match name {
            "next" | "more" | "truncated" => leads_on(value),
            "last" | "islast" | "islastpage" => *value == false,
            "link" | "links" => value
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["rel"] == "next" || it["relation"] == "next"),
            _ => false,
        });
        beside_rows.map(|(name, _)| name).or_else(|| plain_sign_of_more(self.document))
    }

    /// What says that there are more than these many items, or pages.
    pub(super) fn shortfall(&self, items: usize, pages: usize) -> Option<String> {
        let exceeds = |value: &Json, read: usize| count(value).is_some_and(|stated| stated > read);
        let (name, value) = self.find(|name, value| {
            is_among(name, ROW_COUNTS) && exceeds(value, items) && !(name == "total" && self.is_sum(value))
                || is_among(name, PAGE_COUNTS) && exceeds(value, pages)
        })?;
        Some(format!("`{name}` is {}", count(value)?))
    }

    /// Whether it has a field that would show a further page, if there were one.
    pub(super) fn would_show_more(&self) -> bool {
        let names = ["next last islast islastpage", HAS_MORE, NEXT_PAGE, ROW_COUNTS, PAGE_COUNTS];
        // `count` often counts the page alone.
        self.find(|name, _| name != "count" && names.iter().any(|names| is_among(name, names))).is_some()
    }

    /// The field that gives this as the most that a page holds.
    pub(super) fn page_size_of(&self, items: usize) -> Option<&'a str> {
        self.find(|name, value| is_page_size(name) && count(value) == Some(items)).map(|(name, _)| name)
    }

    /// Fails if it reports an error where there are no rows. GraphQL also leaves out the parts that failed.
    pub(super) fn refuse_errors(&self, has_rows: bool) -> Result<(), Failure> {
        let is_graphql = self.document.get("data").is_some();
        self.refuse(|name, value| match name {
            _ if has_rows => is_graphql && name == "errors" && value.is_array() && is_set(value),
            "ok" | "success" => *value == false,
            "code" | "status" | "statuscode" => {
                value.as_i64().is_some_and(|code| (400..600).contains(&code))
                    || is_word_among(value, "error fail failure")
            }
            _ => is_among(name, ERRORS) && is_set(value),
        })
    }

    /// Go prints an empty list as null, but many servers put null in place of what they failed to get.
    pub(super) fn refuse_explained_null(&self) -> Result<(), Failure> {
        let is_success = |value: &Json| {
            count(value).is_some_and(|code| code == 0 || (200..300).contains(&code))
                || is_word_among(value, "ok success")
        };
        self.refuse(|name, value| {
            is_among(name, "code detail message msg reason") && is_set(value) && !is_success(value)
        })
    }

    fn refuse(&self, is_error: impl Fn(&str, &Json) -> bool) -> Result<(), Failure> {
        self.find(is_error).map_or(Ok(()), |(name, value)| {
            let said = excerpt(&value.to_string(), 200);
            Err(Failure::new(format!("it reports trouble beside the rows: `{name}` is {said}")))
        })
    }

    fn find(&self, matches: impl Fn(&str, &Json) -> bool) -> Option<(&'a str, &'a Json)> {
        self.fields
            .iter()
            .find(|(_, plain, value)| matches(plain, value))
            .map(|(name, _, value)| (*name, *value))
    }

    /// Whether a field of the items adds up to it, as balances do to a bank's `total`.
    fn is_sum(&self, total: &Json) -> bool {
        let mut names = self.list.first().and_then(Json::as_object).into_iter().flat_map(Map::keys);
        names.any(|name| {
            let sum: Option<f64> = self.list.iter().map(|item| item[name].as_f64()).sum();
            sum.is_some() && sum == total.as_f64()
        })
    }
}

/// A name in lower case and without punctuation, so that `total_count` is `totalCount`.
pub(super) fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

pub(super) fn is_page_size(plain_name: &str) -> bool {
    is_among(plain_name, PAGE_SIZES)
}

pub(super) fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

fn is_word_among(value: &Json, words: &str) -> bool {
    value.as_str().is_some_and(|word| is_among(&plain(word), words))
}

/// These mean the same wherever they are.
fn plain_sign_of_more(json: &Json) -> Option<&str> {
    json.as_object()?.iter().find_map(|(name, value)| {
        let plain = plain(name);
        let more = match value {
            Json::String(link) if plain == "next" => link.starts_with(['/', '?']) || link.contains("://"),
            _ if is_among(&plain, HAS_MORE) => *value == true,
            _ if is_among(&plain, NEXT_PAGE) => leads_on(value),
            _ => return plain_sign_of_more(value),
        };
        more.then_some(name.as_str())
    })
}

/// Cursors end at `"0"` and `-1` too, and HAL's link at an `href` of null.
fn leads_on(marker: &Json) -> bool {
    match marker {
        Json::Object(parts) => parts.values().any(leads_on),
        _ => is_set(marker) && *marker != "0" && *marker != -1,
    }
}

fn is_set(value: &Json) -> bool {
    match value {
        Json::Null => false,
        Json::Bool(flag) => *flag,
        Json::Number(number) => number.as_i64() != Some(0),
        Json::String(text) => !text.is_empty(),
        Json::Array(items) => !items.is_empty(),
        Json::Object(fields) => fields.values().any(is_set),
    }
}

/// Drivers give a big integer as text, and Elasticsearch has its total under `value`.
fn count(value: &Json) -> Option<usize> {
    match value {
        Json::String(digits) => digits.parse().ok(),
        Json::Object(fields) => fields.get("value")?.as_u64()?.try_into().ok(),
        _ => value.as_u64()?.try_into().ok(),
    }
}
