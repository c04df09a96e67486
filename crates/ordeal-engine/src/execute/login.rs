//! Logs in again when a session has expired or was lost, as a real client does.

use ordeal_core::config::Operation;
use ordeal_oracle::judge::answer::has_expected_status;
use ordeal_trace::{Answer, Reply};

use super::attempt::follow_redirects;
use super::client::{Ask, Client, Login};
use super::{AppCopy, deliver, throttle};
use crate::error::Fallible;
use crate::secrets;

/// Keeps a successful step in mind if it was part of a log-in. `had_cookies` says how the client came to it.
pub(super) fn remember(copy: &AppCopy<'_>, client: &mut Client, ask: &Ask, reply: &Reply, had_cookies: bool) {
    let Some(operation) = copy.config().operation(&ask.position.operation) else { return };
    let sets_cookie =
        reply.answer().is_some_and(|it| it.headers.iter().any(|(name, _)| name == "set-cookie"))
            || client.has_cookies() && !had_cookies;
    // Any write may renew a cookie, and sending that again would be a duplicate of Ordeal's making.
    let opens_session =
        sets_cookie && (secrets::sends_password(operation) || operation.setup && !had_cookies);
    let gives_session = opens_session || secrets::gives_credential(copy.config(), operation);
    if gives_session || operation.setup && operation.read_only && !operation.captures.is_empty() {
        client.logins.retain(|known| known.ask.position.operation != ask.position.operation);
        client.logins.push(Login { ask: ask.clone(), gives_session });
    }
}

/// Whether an answer redirects to the log-in, which this operation's does not always do, as a log-out's would.
pub(super) fn is_redirect(copy: &AppCopy<'_>, client: &Client, ask: &Ask, answer: &Answer) -> bool {
    let is_unusual = copy.context.profile().lead_elsewhere.contains(&ask.position.operation);
    is_unusual && !client.logins.is_empty() && leads_there(client, ask, answer)
}

/// Learns from the first answer to a request, before any redirect is followed.
pub(super) fn note_answer(copy: &AppCopy<'_>, client: &Client, ask: &Ask, answer: &Answer) {
    if answer.status < 400 && !leads_there(client, ask, answer) {
        copy.context.profile().lead_elsewhere.insert(ask.position.operation.clone());
    }
}

fn has_word(path: &str, words: &[&str]) -> bool {
    let letters = path.to_lowercase().replace(['-', '_'], "");
    words.iter().any(|word| letters.contains(word))
}

fn leads_there(client: &Client, ask: &Ask, answer: &Answer) -> bool {
    let is_login = |path: &str| {
        let is_its_own = |login: &Login| login.gives_session && login.ask.prepared.path() == Some(path);
        has_word(path, &["login", "signin"]) || path != "/" && client.logins.iter().any(is_its_own)
    };
    ask.prepared.redirected(answer).is_some_and(|next| next.path().is_some_and(is_login))
}

/// Says whether it worked. The steps from the last write on are most often enough.
pub(super) async fn again(
    copy: &AppCopy<'_>,
    client: &mut Client,
    refused: Option<&Operation>,
) -> Fallible<bool> {
    let (config, mut logins) = (copy.config(), client.logins.clone());
    let operation = |login: &Login| config.operation(&login.ask.position.operation);
    let senders = logins.iter().filter(|it| it.gives_session).filter_map(operation).chain(refused);
    let sent: Vec<&str> = senders.flat_map(Operation::inputs).collect();
    let gives_input = |it: &Operation| it.captures.keys().any(|name| sent.contains(&name.as_str()));
    logins.retain(|login| login.gives_session || operation(login).is_some_and(gives_input));

    let is_write = |login: &Login| operation(login).is_some_and(|it| !it.read_only);
    let Some(last) = logins.iter().rposition(is_write).or(logins.iter().position(|it| it.gives_session))
    else {
        return Ok(false);
    };
    let mut works = send(copy, client, &logins[last].ask).await?;
    if !works && last > 0 {
        // Signing up again would make up for an account that the app has lost.
        let is_part = |login: &&Login| {
            !is_write(login)
                || login
                    .ask
                    .prepared
                    .path()
                    .is_some_and(|path| has_word(path, &["login", "signin", "session", "token"]))
        };
        for login in logins[..last].iter().filter(is_part).chain([&logins[last]]) {
            works = send(copy, client, &login.ask).await?;
        }
    }
    for login in logins[last + 1..].iter().filter(|_| works) {
        send(copy, client, &login.ask).await?;
    }
    Ok(works)
}

/// Its answer is not judged, since a client that cannot log in only keeps the refusal that it had.
async fn send(copy: &AppCopy<'_>, client: &mut Client, login: &Ask) -> Fallible<bool> {
    let mut login = login.clone();
    let (operation, hosts) = (login.operation(copy)?, &copy.context.workload.http.hosts);
    if login.prepare_again(copy, client).is_err() {
        return Ok(false);
    }
    let (mut request, delivery) = (login.prepared.request.clone(), &login.prepared.delivery);
    client.add_cookies(hosts, delivery, &mut request);
    let reply = loop {
        let mut reply = deliver::deliver(copy, delivery, &request, operation.timeout, &|| {}).await?;
        copy.journal().expect(&login.position, &client.bindings, &request, Some(&reply));
        if operation.follow_redirects {
            reply = follow_redirects(copy, client, &login, login.prepared.clone(), reply).await?.0;
        }
        match reply.answer() {
            Some(answer) if has_expected_status(operation, answer) => break reply,
            Some(answer) if throttle::wait(copy, &login.position, answer).await?.is_some() => {}
            _ => return Ok(false),
        }
    };
    throttle::end(copy, &login.position.operation);
    let mut of_later_passes = copy.life.client.lock();
    for client in [client].into_iter().chain(operation.setup.then_some(&mut *of_later_passes)) {
        client.keep_cookies(hosts, delivery, &reply);
        client.capture(operation, &reply);
    }
    Ok(true)
}
