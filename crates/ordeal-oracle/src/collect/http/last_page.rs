//! Whether a page that leads nowhere is the last. Missing or misspelt `paging` looks just the same.

use url::Url;

use crate::collect::envelope::{Envelope, is_among, is_page_size, plain};
use crate::collect::failure::Failure;

const ROW_COUNTS: &str = "totalcount xpaginationtotalcount xtotal xtotalcount xwptotal";
const PAGE_COUNTS: &str = "xpaginationpagecount xtotalpages xwptotalpages";
/// In a URL these can only be the size of a page.
const SIZE_PARAMETERS: &str = "count first max size take top";

pub(super) struct LastPage<'a> {
    pub(super) url: &'a Url,
    pub(super) headers: &'a [(String, String)],
    pub(super) envelope: Envelope<'a>,
}

impl LastPage<'_> {
    /// Fails if the server counts more items or pages than were read.
    pub(super) fn check_totals(&self, items: usize, pages: usize) -> Result<(), Failure> {
        let in_header = self.headers.iter().find_map(|(name, value)| {
            let (stated, read) = match plain(name).as_str() {
                "contentrange" if !value.starts_with("bytes") => (value.rsplit_once('/')?.1, items),
                name if is_among(name, ROW_COUNTS) => (value.as_str(), items),
                name if is_among(name, PAGE_COUNTS) => (value.as_str(), pages),
                _ => return None,
            };
            let stated: usize = stated.trim().parse().ok()?;
            (stated > read).then(|| format!("header `{name}` counts {stated}"))
        });
        let in_body = || {
            let other = "; if that counts something else, leave `rows` out and use `json_each` on the list";
            self.envelope.shortfall(items, pages).map(|sign| (sign, other))
        };
        match in_header.map(|sign| (sign, "")).or_else(in_body) {
            Some((sign, other)) => Err(Failure::new(format!(
                "its {sign}, but only {items} items were read; set or correct `paging`{other}"
            ))),
            None => Ok(()),
        }
    }

    /// Fails if it says that more follow.
    pub(super) fn check_no_more(&self) -> Result<(), Failure> {
        let in_header = self.header("xnextpage").filter(|(_, page)| !page.is_empty()).map(|(name, _)| name);
        match in_header.or_else(|| self.envelope.sign_of_more()) {
            Some(field) => Err(Failure::new(format!(
                "its `{field}` says that more pages follow, but nothing leads to them; set or correct `paging`"
            ))),
            None => Ok(()),
        }
    }

    /// Fails if the only page may have been cut to size, and nothing says that it was not.
    pub(super) fn check_not_cut(&self, items: usize) -> Result<(), Failure> {
        let range = self.header("contentrange").map(|(_, range)| range);
        let has_no_total = range.is_some_and(|range| range.ends_with("/*"));
        let tells =
            |name: &str| ["link xnextpage", ROW_COUNTS, PAGE_COUNTS].iter().any(|it| is_among(name, it));
        if items == 0
            || range.is_some() && !has_no_total
            || self.headers.iter().any(|(name, _)| tells(&plain(name)))
            || self.envelope.would_show_more()
        {
            return Ok(());
        }
        if has_no_total {
            return Err(Failure::new("its `Content-Range` has no total, so more may follow; set `paging`"));
        }
        let is_size = |name: &str| is_page_size(name) || is_among(name, SIZE_PARAMETERS);
        let in_url =
            self.url.query_pairs().find(|(name, size)| is_size(&plain(name)) && size.parse() == Ok(items));
        match in_url.as_ref().map(|(name, _)| &**name).or_else(|| self.envelope.page_size_of(items)) {
            Some(name) => Err(Failure::new(format!(
                "it has as many items as `{name}` allows, {items}, so more may follow; set `paging`"
            ))),
            None => Ok(()),
        }
    }

    fn header(&self, plain_name: &str) -> Option<(&str, &str)> {
        let found = self.headers.iter().find(|(name, _)| plain(name) == plain_name);
        found.map(|(name, value)| (name.as_str(), value.trim()))
    }
}
