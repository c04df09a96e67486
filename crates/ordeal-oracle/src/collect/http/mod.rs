//! JSON over HTTP, page after page.

mod last_page;
mod link;
mod paging;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use ordeal_core::config::{Paging, TableSource, TableSpec};
use url::{Origin, Position, Url};

use super::failure::Failure;
use super::json::{self, Document, RowPath};
use super::rows::{Rows, over_limit};
use super::{Access, Response, encoding};
use last_page::LastPage;
use paging::Next;

const MAX_PAGES: usize = 100_000;

pub(super) async fn read(table: &TableSpec, access: &dyn Access) -> Result<Rows, Failure> {
    let TableSource::Http { url, headers, rows, paging } = &table.source else {
        return Err(Failure::misconfigured("it has no `http`"));
    };
    let first = Url::parse(&access.render_url(url).map_err(Failure::new)?)
        .ok()
        .filter(is_http)
        .ok_or_else(|| Failure::misconfigured("expected a URL such as http://orders:8000/orders"))?;
    let headers = headers.iter().map(|(name, value)| Ok((name.clone(), access.render(value)?)));
    let headers: Vec<(String, String)> =
        headers.collect::<Result<_, super::AccessError>>().map_err(Failure::new)?;

    let client = Client { access, headers, origin: first.origin() };

    let mut reader = Reader::new(RowPath::new(rows.as_ref()), paging.as_ref());
    let mut url = first;
    for page in 1..=MAX_PAGES {
        let next = reader.fetch(&client, &url).await;
        // The query is left out: it can hold a token.
        let place = || format!("page {page} ({})", &url[Position::BeforeHost..Position::AfterPath]);
        match next.map_err(|failure| failure.at(place()))? {
            Some(next) => url = next,
            None => return reader.rows.declare(&table.columns).map(|()| reader.rows),
        }
    }
    Err(over_limit(format!("{MAX_PAGES} pages")))
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

struct Client<'a> {
    access: &'a dyn Access,
    headers: Vec<(String, String)>,
    /// The headers hold credentials, and the app chooses the later URLs, so they go nowhere else.
    origin: Origin,
}

impl Client<'_> {
    async fn get(&self, url: &Url) -> Result<Response, Failure> {
        let mut sent = if url.origin() == self.origin { self.headers.clone() } else { Vec::new() };
        if !sent.iter().any(|(name, _)| name.eq_ignore_ascii_case("accept")) {
            sent.push(("Accept".to_owned(), "application/json".to_owned()));
        }
        Ok(self.access.get(url.as_str(), &sent).await?)
    }
}

struct Reader<'a> {
    path: RowPath,
    paging: Option<&'a Paging>,
    rows: Rows,
    /// How many the pages so far have listed, whether or not `rows` picked them.
    items: usize,
    hasher: RandomState,
    urls_seen: HashSet<u64>,
    pages_seen: HashSet<u64>,
}

impl<'a> Reader<'a> {
    fn new(path: RowPath, paging: Option<&'a Paging>) -> Self {
        let (urls_seen, pages_seen) = Default::default();
        Self {
            path,
            paging,
            rows: Rows::default(),
            items: 0,
            hasher: RandomState::new(),
            urls_seen,
            pages_seen,
        }
    }

    /// Gets one page, takes it in and says where the next is.
    async fn fetch(&mut self, client: &Client<'_>, url: &Url) -> Result<Option<Url>, Failure> {
        let response = client.get(url).await?;
        let next = self.page(url, &response)?;
        let (Some(page_1), Some(Paging::Page(param))) = (&next, self.paging) else { return Ok(next) };
        if url.query_pairs().any(|(name, _)| name == *param) {
            return Ok(next);
        }
        // Page 1 is the second where pages count from 0, and otherwise the first again.
        let (unnumbered, numbered) = (self.listed(&response)?, client.get(page_1).await?);
        let numbered = self.listed(&numbered)?;
        if numbered == unnumbered {
            return paging::advance(page_1, param, 1).map(Some);
        }
        // The two also differ if the rows have changed in between.
        let again = client.get(url).await?;
        if self.listed(&again)? != unnumbered || !numbered.is_empty() && unnumbered.starts_with(&numbered) {
            return Err(Failure::new(format!(
                "it is not clear where the pages begin; put `{param}=0` or `{param}=1` in the URL"
            )));
        }
        Ok(next)
    }

    /// Whether it has a body to read.
    fn check_status(&self, response: &Response) -> Result<bool, Failure> {
        let is_linked = link::next(&response.headers).is_some();
        match response.status {
            200 => Ok(true),
            206 if is_linked || self.paging.is_some() || !self.urls_seen.is_empty() => Ok(true),
            204 if !is_linked => Ok(false),
            206 => Err(Failure::new("the answer was 206, only a part; set `paging`")),
            status @ 300..400 => {
                Err(Failure::new(format!("the answer was {status}, a redirect; give the final URL")))
            }
            status => Err(Failure::new(format!("the answer was {status}, not 200"))),
        }
    }

    /// A hash of each item of a page, which is not taken in.
    fn listed(&self, response: &Response) -> Result<Vec<u64>, Failure> {
        if !self.check_status(response)? {
            return Ok(Vec::new());
        }
        let text = encoding::decode(&response.body)?;
        let mut document = Document::parse(&text)?;
        let selected = self.path.select(&mut document)?;
        let items = self.path.list(&mut document).unwrap_or(selected);
        Ok(items.iter().map(|item| self.hasher.hash_one(item.get())).collect())
    }

    fn page(&mut self, url: &Url, response: &Response) -> Result<Option<Url>, Failure> {
        if !self.check_status(response)? {
            return Ok(None);
        }
        let text = encoding::decode(&response.body)?;
        let mut document = Document::parse(&text)?;
        let selected = self.path.select(&mut document)?;
        selected.iter().try_for_each(|row| json::push(&mut self.rows, row))?;

        let items = self.path.list(&mut document).unwrap_or(selected);
        let content: Vec<&str> = items.iter().map(|item| item.get()).collect();
        if !items.is_empty() && !self.pages_seen.insert(self.hasher.hash_one(content)) {
            return Err(Failure::new(
                "it repeats an earlier page; check `paging` against what the server takes",
            ));
        }
        self.items += items.len();
        self.urls_seen.insert(self.hasher.hash_one(url));
        let next = match link::next(&response.headers) {
            Some(link) => {
                // A server that links its pages says where they end, so counting must not go on.
                self.paging.take_if(|paging| matches!(paging, Paging::Page(_) | Paging::Offset(_)));
                Next::Page(paging::follow(url, link)?)
            }
            None => paging::next(self.paging, url, &mut document, items.len())?,
        };
        let has_ended = match next {
            // A feed answers its last cursor with no items and that same cursor.
            Next::Page(next) if next == *url && items.is_empty() => true,
            Next::Page(next) if self.urls_seen.contains(&self.hasher.hash_one(&next)) => {
                return Err(Failure::new("its next page was already read, so the pages form a loop"));
            }
            Next::Page(next) => return Ok(Some(next)),
            Next::End => true,
            Next::Unknown => false,
        };
        let last = LastPage { url, headers: &response.headers, envelope: self.path.envelope(&document.tree) };
        let pages = self.urls_seen.len();
        if !has_ended {
            last.check_no_more()?;
        }
        last.check_totals(self.items, pages)?;
        if self.paging.is_none() && pages == 1 {
            last.check_not_cut(self.items)?;
        }
        Ok(None)
    }
}
