//! The credentials that have no name before them: in URLs, data source names and well-known commands.

use std::ops::Range;

use crate::found::range_in;
use crate::values::{could_be_secret, is_plain_word, looks_generated};

const LONGEST_URL: usize = 2048;
/// What follows these in a link that is mailed to a user is as good as a password.
const ONE_TIME_LINKS: [&str; 5] = ["/reset/", "-reset/", "_reset/", "/reset-password/", "/magic"];

fn ends_url(it: char) -> bool {
    it.is_whitespace() || "\"'`<>\\".contains(it)
}

/// Passwords, keys that stand as the user's name, and the secret parts of a webhook's path.
pub(crate) fn find(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut parts = text.split("://");
    let mut before = parts.next().unwrap_or_default();
    for part in parts {
        let part_start = &part[..part.floor_char_boundary(LONGEST_URL)];
        let url = part_start.split(ends_url).next().unwrap_or_default();
        let is_web = before.ends_with("http") || before.ends_with("https");
        let (login, place) = split_login(url);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        // A service that takes a key as the user's name wants no password, or a fixed one.
        let is_key =
            if is_web && password.is_empty() { !is_plain_word(user) } else { looks_generated(user, 16) };
        found.extend([user].into_iter().filter(|_| is_key).chain([password]));
        let host = place.split('/').next().unwrap_or_default();
        // A host without a dot is a service of the app, whose paths hold ids.
        let is_outside = host.contains('.') && host.split(':').next().is_some_and(|it| it != "127.0.0.1");
        if is_outside && (place.contains("hook") || place.contains("/bot")) {
            found.extend(generated_segments(place, 8));
        }
        let link = ONE_TIME_LINKS.iter().find_map(|word| place.find(word)).filter(|_| is_web);
        found.extend(link.into_iter().flat_map(|at| generated_segments(&place[at + 1..], 16)));
        before = part;
    }
    // Go's MySQL driver takes `user:password@tcp(host)/database`.
    for mark in ["@tcp(", "@unix("].into_iter().filter(|mark| text.contains(mark)) {
        let logins = text.rsplit(mark).skip(1).filter_map(|before| before.rsplit(ends_url).next());
        found.extend(logins.filter_map(|login| Some(login.rsplit("//").next()?.split_once(':')?.1)));
    }
    found.into_iter().filter(|it| could_be_secret("", it)).map(|it| range_in(text, it)).collect()
}

/// The passwords after the one-letter options of `curl`, `mysql` and `redis-cli`.
pub(crate) fn in_commands(text: &str) -> Vec<Range<usize>> {
    let after = |program: &'static str, option: &'static str| {
        let lines = text.split(program).skip(1).filter_map(|rest| rest.lines().next());
        lines.filter_map(move |line| {
            line.split_once(option)?.1.trim_start_matches(['"', '\'']).split(ends_url).next()
        })
    };
    if !text.contains(" -") {
        return Vec::new();
    }
    let logins =
        after("curl", " -u ").chain(after("curl", " --user ")).filter_map(|it| Some(it.split_once(':')?.1));
    let passwords = logins.chain(after("mysql", " -p")).chain(after("redis-cli", " -a "));
    passwords.filter(|it| could_be_secret("", it)).map(|it| range_in(text, it)).collect()
}

/// What stands before the host, and the rest. A password may hold a `/` or an `@` that nobody escaped.
fn split_login(url: &str) -> (&str, &str) {
    let authority = url.split('/').next().unwrap_or_default();
    let within = authority.rfind('@').or_else(|| url.find('@'));
    let is_login = |at: &usize| {
        let (user, rest) = url[..*at].split_once(':').unwrap_or((&url[..*at], ""));
        let has_port = rest.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        !user.contains(['/', '?', '#']) && !has_port
    };
    within.filter(is_login).map_or((&url[..0], url), |at| (&url[..at], &url[at + 1..]))
}

/// The parts of a path that look generated. `place` is a URL from its host on.
pub(crate) fn generated_segments(place: &str, shortest: usize) -> impl Iterator<Item = &str> {
    let path = place.split(['?', '#']).next().and_then(|it| it.split_once('/')).map_or("", |(_, path)| path);
    path.split(['/', ':', ',', ')', '@']).filter(move |it| looks_generated(it, shortest))
}
