//! JSON over HTTP, page after page.

mod link;
mod paging;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use ordeal_core::config::{Paging, TableSource, TableSpec};
use url::{Position, Url};

use super::failure::Failure;
use super::json::{self, Document, RowPath};
use super::rows::{Rows, over_limit};
use super::{Access, Response, encoding};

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

    let mut reader = Reader::new(RowPath::new(rows.as_ref()), paging.as_ref());
    let mut url = first.clone();
    for page in 1..=MAX_PAGES {
        // The headers hold credentials, and the app chooses the later URLs.
        let mut sent = if url.origin() == first.origin() { headers.clone() } else { Vec::new() };
        if !sent.iter().any(|(name, _)| name.eq_ignore_ascii_case("accept")) {
            sent.push(("Accept".to_owned(), "application/json".to_owned()));
        }
        let response = access.get(url.as_str(), &sent).await.map_err(Failure::from);
        let next = response.and_then(|response| reader.page(&url, &response));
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

struct Reader<'a> {
    path: RowPath,
    paging: Option<&'a Paging>,
    rows: Rows,
    hasher: RandomState,
    urls_seen: HashSet<u64>,
    pages_seen: HashSet<u64>,
}

impl<'a> Reader<'a> {
    fn new(path: RowPath, paging: Option<&'a Paging>) -> Self {
        let (urls_seen, pages_seen) = Default::default();
        Self { path, paging, rows: Rows::default(), hasher: RandomState::new(), urls_seen, pages_seen }
    }

    /// Takes in one page and says where the next is.
    fn page(&mut self, url: &Url, response: &Response) -> Result<Option<Url>, Failure> {
        let link = link::next(&response.headers);
        match response.status {
            200 => {}
            206 if link.is_some() || self.paging.is_some() || !self.urls_seen.is_empty() => {}
            204 if link.is_none() => return Ok(None),
            206 => return Err(Failure::new("the answer was 206, only a part; set `paging`")),
            status @ 300..400 => {
                return Err(Failure::new(format!("the answer was {status}, a redirect; give the final URL")));
            }
            status => return Err(Failure::new(format!("the answer was {status}, not 200"))),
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
        let next = match link {
            Some(link) => {
                // A server that links its pages says where they end, so counting must not go on.
                self.paging.take_if(|paging| matches!(paging, Paging::Page(_) | Paging::Offset(_)));
                Some(paging::follow(url, link)?)
            }
            None => paging::next(self.paging, url, &mut document, items.len())?,
        };
        self.urls_seen.insert(self.hasher.hash_one(url));
        match next {
            // A feed answers its last cursor with no items and that same cursor.
            Some(next) if next == *url && items.is_empty() => Ok(None),
            Some(next) if self.urls_seen.contains(&self.hasher.hash_one(&next)) => {
                Err(Failure::new("its next page was already read, so the pages form a loop"))
            }
            next => Ok(next),
        }
    }
}
