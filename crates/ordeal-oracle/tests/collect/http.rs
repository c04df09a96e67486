use ordeal_core::{Table, Unreadable};
use ordeal_oracle::collect::Response;

use crate::support::{Local, SECRET, lines, refused};

const THREE: [&str; 4] = ["value", "1", "2", "3"];

fn ok(body: &str) -> Response {
    Response::new(200, Vec::new(), body.into())
}

fn linked(body: &str, link: &str) -> Response {
    Response::new(200, vec![("LINK".into(), link.into())], body.into())
}

/// Reads from the first of these pages, each named by the query of its URL.
async fn read(options: &str, pages: &[(&str, Response)]) -> Result<Table, Unreadable> {
    let url = |query: &str| format!("http://api/items{query}");
    let app = Local {
        pages: pages.iter().map(|(query, page)| (url(query), page.clone())).collect(),
        ..Local::default()
    };
    app.read(&format!("http = '{}'\n{options}", url(pages[0].0))).await
}

#[tokio::test]
async fn a_body_is_its_items_or_one_row() {
    assert_eq!(lines(read("", &[("", ok("[1, 2, 3]"))]).await), THREE);
    assert_eq!(lines(read("", &[("", ok("\u{feff}{\"sold\": 4}\r\n"))]).await), ["sold", "4"]);
    assert_eq!(lines(read("columns = ['id']", &[("", ok("[]"))]).await), ["id"]);
}

#[tokio::test]
async fn link_headers_are_followed() {
    let pages = [
        (
            "",
            linked(
                "[1]",
                r#"</x>; title="a, <b>; rel=next"; rel=last, </items?p=a,b>; rel="alternate next""#,
            ),
        ),
        ("?p=a,b", linked("[2]", "<http://api/items?p=3>;REL=next")),
        ("?p=3", linked("[3]", "</items>; rel=first")),
    ];
    assert_eq!(lines(read("", &pages).await), THREE);
    assert_eq!(lines(read("paging = { page = 'page' }", &pages).await), THREE);
}

#[tokio::test]
async fn the_body_can_give_the_next_url() {
    let pages = [
        ("", ok(r#"{"items": [1, 2], "next": "?p=2"}"#)),
        ("?p=2", ok(r#"{"items": [], "next": "/items?p=3"}"#)),
        ("?p=3", ok(r#"{"items": [3], "next": null}"#)),
    ];
    assert_eq!(lines(read("rows = '$.items[*]'\npaging = { next = '$.next' }", &pages).await), THREE);
    refused(read("rows = '$.items[*]'\npaging = { next = '$.nxet' }", &pages).await, "more pages follow");
    refused(read("rows = '$.items[*]'", &pages).await, "more pages follow");
}

#[tokio::test]
async fn the_body_can_give_a_cursor() {
    let pages = [
        ("?q=a%20b&all", ok(r#"{"items": [1], "cursor": "x&y="}"#)),
        ("?q=a%20b&all&after=x%26y%3D", ok(r#"{"items": [2, 3], "cursor": 123456789012345678901}"#)),
        ("?q=a%20b&all&after=123456789012345678901", ok(r#"{"items": [], "cursor": 123456789012345678901}"#)),
    ];
    assert_eq!(
        lines(read("rows = '$.items'\npaging = { next = '$.cursor', param = 'after' }", &pages).await),
        THREE
    );
}

#[tokio::test]
async fn pages_and_offsets_count_until_one_is_empty() {
    let pages = |queries: [&'static str; 3]| {
        [(queries[0], ok("[1, 2]")), (queries[1], ok("[3]")), (queries[2], ok("[]"))]
    };
    let (page, offset) = ("paging = { page = 'p' }", "paging = { offset = 'o' }");
    assert_eq!(lines(read(page, &pages(["?p=1", "?p=2", "?p=3"])).await), THREE);
    assert_eq!(lines(read(page, &pages(["?p=0", "?p=1", "?p=2"])).await), THREE);
    assert_eq!(lines(read(offset, &pages(["", "?o=2", "?o=3"])).await), THREE);
    let filtered = format!("{offset}\nrows = '$[?@ > 2]'");
    assert_eq!(lines(read(&filtered, &pages(["", "?o=2", "?o=3"])).await), ["value", "3"]);
}

#[tokio::test]
async fn pages_may_count_from_0_or_from_1() {
    let page = "paging = { page = 'p' }";
    let from_0 = [("", ok("[1, 2]")), ("?p=1", ok("[3]")), ("?p=2", ok("[]"))];
    assert_eq!(lines(read(page, &from_0).await), THREE);
    let from_1 = [("", ok("[1, 2]")), ("?p=1", ok("[1, 2]")), ("?p=2", ok("[3]")), ("?p=3", ok("[]"))];
    assert_eq!(lines(read(page, &from_1).await), THREE);
    let whole_unless_asked = [("", ok("[1, 2, 3]")), ("?p=1", ok("[1, 2]"))];
    refused(read(page, &whole_unless_asked).await, "put `p=0` or `p=1` in the URL");
}

/// Reads `rows` from one page.
async fn only_page(query: &str, rows: &str, header: &str, body: &str) -> Result<Table, Unreadable> {
    let headers = header.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()));
    let page = Response::new(200, headers.into_iter().collect(), body.into());
    read(&format!("rows = '{rows}'"), &[(query, page)]).await
}

#[tokio::test]
async fn a_first_page_is_never_the_table() {
    for (beside, reason) in [
        (r#""total": 25"#, "`total` is 25, but only 3 items were read"),
        (r#""count": "4""#, "`count` is 4"),
        (r#""total": {"value": 4}"#, "`total` is 4"),
        (r#""meta": {"pagination": {"total_pages": 2}}"#, "`total_pages` is 2"),
        (r#""page": {"totalElements": 4}"#, "`totalElements` is 4"),
        (r#""@odata.nextLink": "items?skip=3""#, "`@odata.nextLink` says"),
        (r#""_links": {"next": {"href": "items?p=2"}}"#, "`next` says"),
        (r#""links": [{"rel": "next", "href": "?p=2"}]"#, "`links` says"),
        (r#""last": false"#, "`last` says"),
        (r#""NextToken": "abc""#, "`NextToken` says"),
        (r#""next_page": 2"#, "`next_page` says"),
        (r#""next_cursor": 3"#, "`next_cursor` says"),
        (r#""next": "abc""#, "`next` says"),
        (r#""per_page": 3"#, "as many items as `per_page` allows"),
    ] {
        for rows in ["$.items", "$.items[*]", "$..items[*]"] {
            refused(only_page("", rows, "", &format!(r#"{{"items": [1, 2, 3], {beside}}}"#)).await, reason);
        }
    }
    for (query, header, reason) in [
        ("", "X-Total-Count: 4", "`X-Total-Count` counts 4"),
        ("", "x-total-pages: 2", "`x-total-pages` counts 2"),
        ("", "X-Next-Page: 2", "`X-Next-Page` says"),
        ("", "Content-Range: items 0-2/4", "`Content-Range` counts 4"),
        ("", "Content-Range: 0-2/*", "has no total"),
        ("?limit=3", "", "as many items as `limit` allows"),
        ("?$top=3", "", "as many items as `$top` allows"),
    ] {
        refused(only_page(query, "$", header, "[1, 2, 3]").await, reason);
    }
}

#[tokio::test]
async fn an_only_page_is_the_table() {
    for (query, header, beside) in [
        ("?limit=3", "", r#""total": 3, "pages": 1, "last": true"#),
        ("?limit=3", "", r#""next": null"#),
        ("?limit=3", "X-Total-Count: 3", r#""size": 3"#),
        ("?limit=4", "X-Next-Page: ", r#""next_cursor": 0, "_links": {"next": {"href": null}}"#),
        ("", "Content-Range: 0-2/3", r#""_shards": {"total": 5}, "users": {"count": 9}"#),
        ("", "", r#""total": 12.50, "errors": []"#),
    ] {
        let body = format!(r#"{{"items": [1, 2, 3], {beside}}}"#);
        assert_eq!(lines(only_page(query, "$.items", header, &body).await), THREE, "{beside}");
    }
    let bank = r#"{"accounts": [{"balance": 70}, {"balance": 30}], "total": 100}"#;
    assert_eq!(lines(only_page("", "$.accounts[*]", "", bank).await), ["balance", "70", "30"]);
    assert_eq!(
        lines(only_page("", "$.items[?@ > 2]", "", r#"{"items": [1, 2, 3], "total": 3}"#).await),
        ["value", "3"]
    );
    let row = r#"{"total": 450, "next": "ship"}"#;
    assert_eq!(lines(only_page("", "$", "", row).await), ["total next", "450 'ship'"]);
    assert_eq!(lines(only_page("", "$.*", "", row).await), ["value", "450", "'ship'"]);
}

#[tokio::test]
async fn paging_that_misses_a_page_is_found_out_by_the_total() {
    let pages = [("?p=1", ok(r#"{"items": [3], "total": 3}"#)), ("?p=2", ok(r#"{"items": [], "total": 3}"#))];
    refused(read("rows = '$.items'\npaging = { page = 'p' }", &pages).await, "`total` is 3, but only 1");
}

#[tokio::test]
async fn an_error_in_place_of_the_rows_is_no_empty_table() {
    for rows in ["$.data.orders", "$.data.orders[*]"] {
        let read = async |orders: &str, beside: &str| {
            only_page("", rows, "", &format!(r#"{{"data": {{"orders": {orders}}}, {beside}}}"#)).await
        };
        for (orders, beside, reason) in [
            ("null", r#""errors": [{"message": "db down"}]"#, "db down"),
            ("[1, null]", r#""errors": [{"message": "db down"}]"#, "db down"),
            ("[]", r#""error": "busy""#, "`error` is \"busy\""),
            ("[]", r#""success": false"#, "`success` is false"),
            ("null", r#""status": "error""#, "`status` is"),
            ("null", r#""code": 10001"#, "`code` is 10001"),
            ("null", r#""message": "try later""#, "try later"),
            ("null", r#""total": 2"#, "`total` is 2"),
        ] {
            refused(read(orders, beside).await, reason);
        }
        for beside in [r#""errors": null, "total": 0"#, r#""code": 0, "message": "OK", "request_id": "a""#] {
            assert_eq!(lines(read("null", beside).await), [""], "{beside}");
        }
    }
    assert_eq!(lines(only_page("", "$.errors", "", r#"{"data": 1, "errors": [1, 2, 3]}"#).await), THREE);
}

#[tokio::test]
async fn a_loop_is_never_a_table() {
    let circle = [("", linked("[1]", "<?p=2>; rel=next")), ("?p=2", linked("[2]", "</items>; rel=next"))];
    refused(read("", &circle).await, "form a loop");
    refused(
        read("paging = { page = 'p' }", &[("?p=1", ok("[1]")), ("?p=2", ok("[1]"))]).await,
        "repeats an earlier page",
    );
}

#[tokio::test]
async fn a_bad_later_page_is_never_a_short_table() {
    let first = ("", linked(r#"{"items": [1]}"#, "<?p=2>; rel=next"));
    let status = |status| Response::new(status, Vec::new(), r#"{"items": []}"#.into());
    for (second, reason) in [
        (status(500), "page 2 (api/items): the answer was 500"),
        (status(404), "the answer was 404"),
        (status(302), "a redirect"),
        (ok("<html>Bad gateway</html>"), "not valid JSON"),
        (ok(r#"{"items": [2"#), "cut short"),
        (ok(""), "cut short"),
        (ok(r#"{"error": "busy"}"#), "has the fields [error]"),
        (ok(r#"{"items": [2], "meta": {"has_more": true}}"#), "`has_more` says that more pages follow"),
        (linked(r#"{"items": [2]}"#, "<ftp://api/x>; rel=next"), "not an HTTP URL"),
    ] {
        assert!(!refused(read("rows = '$.items[*]'", &[first.clone(), ("?p=2", second)]).await, reason));
    }
    refused(read("rows = '$.items[*]'", &[first]).await, "was reset");
    refused(read("", &[("", status(206))]).await, "only a part");
}

#[tokio::test]
async fn headers_go_only_to_the_first_origin() {
    let urls = ["http://api/a", "http://api/b", "http://cdn/c", "http://api:81/d", "https://api/e"];
    let page = |n: usize| match urls.get(n + 1) {
        Some(next) => linked(&format!("[{n}]"), &format!("<{next}>; rel=next")),
        None => ok("[]"),
    };
    let app =
        Local { pages: (0..urls.len()).map(|n| (urls[n].to_owned(), page(n))).collect(), ..Local::default() };
    app.read("http = 'http://api/a'\nheaders = { Authorization = 'Bearer ${SECRET}' }").await.unwrap();
    let carried: Vec<bool> =
        app.asked.lock().unwrap().iter().map(|request| request.contains(SECRET)).collect();
    assert_eq!(carried, [true, true, false, false, false]);
}

#[tokio::test]
async fn a_token_in_the_url_is_not_shown() {
    refused(
        Local::default().read("http = 'http://api/a?key=${SECRET}'").await,
        "http://api/a?key=*** was reset",
    );
}
