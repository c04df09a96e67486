//! What one client remembers: its values, its cookies, and how it logged in.

use cookie_store::{CookieStore, RawCookie};
use ordeal_core::config::Operation;
use ordeal_core::template::Bindings;
use ordeal_core::text::excerpt;
use ordeal_oracle::judge::answer::{Document, has_expected_status};
use ordeal_oracle::values::Draw;
use ordeal_trace::{Position, Reply, Request};
use url::Url;

use crate::driver::{Delivery, Hosts, Prepared};

#[derive(Clone, Debug, Default)]
pub(super) struct Client {
    pub(super) bindings: Bindings,
    cookies: CookieStore,
    /// The steps that gave it a token or a session, in order.
    pub(super) logins: Vec<Login>,
}

impl Client {
    pub(super) fn add_cookies(&self, hosts: &Hosts, delivery: &Delivery, request: &mut Request) {
        let Some(url) = as_a_browser_sees(hosts, delivery) else { return };
        let given = request.headers.extract_if(.., |(name, _)| name == "cookie");
        let given: Vec<String> = given.map(|(_, cookies)| cookies).collect();
        let given = given.iter().flat_map(|cookies| cookies.split(';')).map(str::trim);
        let is_given = |name: &str| given.clone().any(|cookie| cookie.split('=').next() == Some(name));
        let stored = self.cookies.get_request_values(&url).filter(|(name, _)| !is_given(name));
        let stored = stored.map(|(name, value)| format!("{name}={value}"));
        let mut cookies: Vec<String> = stored.chain(given.clone().map(str::to_owned)).collect();
        cookies.sort();
        request.headers.extend((!cookies.is_empty()).then(|| ("cookie".to_owned(), cookies.join("; "))));
    }

    pub(super) fn keep_cookies(&mut self, hosts: &Hosts, delivery: &Delivery, reply: &Reply) {
        let (Some(url), Some(answer)) = (as_a_browser_sees(hosts, delivery), reply.answer()) else { return };
        let set = answer.headers.iter().filter(|(name, _)| name == "set-cookie");
        self.cookies
            .store_response_cookies(set.filter_map(|(_, it)| RawCookie::parse(it.clone()).ok()), &url);
    }

    pub(super) fn has_cookies(&self) -> bool {
        self.cookies.iter_unexpired().next().is_some()
    }

    /// Binds an operation's captures, and says which one an answer with the right status lacked.
    pub(super) fn capture(&mut self, operation: &Operation, reply: &Reply) -> Option<String> {
        let answer = reply.answer().filter(|answer| has_expected_status(operation, answer));
        let document = answer.map(Document::new);
        let mut missing = None;
        for (name, selector) in &operation.captures {
            let found = document.as_ref().and_then(|document| document.select(selector).into_iter().next());
            match found.filter(|value| !value.is_null()) {
                Some(value) => drop(self.bindings.insert(name.clone(), value)),
                None => {
                    self.bindings.shift_remove(name);
                    missing = missing.or(answer.map(|answer| {
                        let body = excerpt(&answer.body, 160);
                        format!("could not capture `{name}`: {selector} matches nothing in {body}")
                    }));
                }
            }
        }
        missing
    }

    /// Forgets what an operation binds, so that the steps that build on it are skipped.
    pub(super) fn forget(&mut self, operation: &Operation) {
        operation.outputs().for_each(|output| drop(self.bindings.shift_remove(output)));
    }
}

/// In production a proxy ends TLS in front of a service, so its `Secure` cookies do come back to it.
fn as_a_browser_sees(hosts: &Hosts, delivery: &Delivery) -> Option<Url> {
    let Delivery::Http { url, .. } = delivery else { return None };
    let mut url = url.clone();
    if hosts.of_url(&url).is_ok_and(|to| to.service.is_some()) {
        url.set_scheme("https").ok()?;
    }
    Some(url)
}

/// A step whose request has been made.
#[derive(Clone, Debug)]
pub(super) struct Ask {
    pub(super) position: Position,
    pub(super) prepared: Prepared,
    /// The W3C trace id that its requests carry.
    pub(super) trace_id: String,
    pub(super) draw: Draw,
    /// The number of its trial.
    pub(super) trial: u32,
    /// The GET that a write was redirected to. As in a browser, only that is sent again.
    pub(super) follow_up: Option<Prepared>,
}

/// A step that a client may have to send again to get a session.
#[derive(Clone, Debug)]
pub(super) struct Login {
    pub(super) ask: Ask,
    /// Otherwise it is a read of the setup, whose values may belong to the session, as a token against forgery does.
    pub(super) gives_session: bool,
}

/// A read that can be asked again.
#[derive(Clone, Debug)]
pub(super) struct Reread {
    pub(super) ask: Ask,
    pub(super) client: Client,
    /// It gave errors all the time, rather than an answer that was not the awaited one.
    pub(super) erred: bool,
}
