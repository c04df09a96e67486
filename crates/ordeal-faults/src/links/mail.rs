//! Takes the mail that a copy sends to the outside. Any login is accepted, and the agent speaks the TLS.

use std::io;

use mailparse::{MailHeaderMap, ParsedMail};
use ordeal_agent::inquiry::{Link, Wire};
use ordeal_agent::launch::MAIL_OVER_TLS_PORT;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::stubs::Received;

const LARGEST_MESSAGE: usize = 64 << 20;
const LONGEST_BODY_KEPT: usize = 64 << 10;

struct Client<W>(BufReader<W>);

impl<W: Wire> Client<W> {
    async fn say(&mut self, reply: &str) -> io::Result<()> {
        self.0.write_all(format!("{reply}\r\n").as_bytes()).await?;
        self.0.flush().await
    }

    async fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.0).take(LARGEST_MESSAGE as u64).read_until(b'\n', &mut line).await?;
        if line.ends_with(b"\n") { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    async fn message(&mut self) -> io::Result<Vec<u8>> {
        let mut message = Vec::new();
        while message.len() < LARGEST_MESSAGE {
            match &self.line().await?[..] {
                b".\r\n" => return Ok(message),
                [b'.', line @ ..] | line => message.extend(line),
            }
        }
        Err(io::ErrorKind::FileTooLarge.into())
    }
}

pub(super) async fn serve(stream: impl Wire, link: &Link, received: &Mutex<Received>) -> io::Result<()> {
    let (mut client, host) = (Client(BufReader::new(stream)), &link.callee);
    let (mut is_encrypted, mut sender, mut recipients) = (link.port == MAIL_OVER_TLS_PORT, None, Vec::new());
    client.say(&format!("220 {host} ESMTP Ordeal")).await?;
    loop {
        let line = String::from_utf8_lossy(&client.line().await?).into_owned();
        let words: Vec<String> = line.split_whitespace().map(str::to_ascii_uppercase).collect();
        let reply = match words.first().map_or("", String::as_str) {
            "EHLO" => {
                let tls = if is_encrypted { "" } else { "250-STARTTLS\r\n" };
                &format!(
                    "250-{host}\r\n{tls}250-AUTH PLAIN LOGIN\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250 SIZE {LARGEST_MESSAGE}"
                )
            }
            "STARTTLS" => {
                is_encrypted = true;
                "220 Go ahead"
            }
            "AUTH" => {
                let asks: &[&str] = match words.get(1).is_some_and(|it| it == "LOGIN") {
                    true => &["334 VXNlcm5hbWU6", "334 UGFzc3dvcmQ6"],
                    false => &["334 "],
                };
                for ask in &asks[usize::from(words.len() > 2)..] {
                    client.say(ask).await?;
                    client.line().await?;
                }
                "235 Accepted"
            }
            verb @ ("MAIL" | "RSET") => {
                (sender, recipients) = ((verb == "MAIL").then(|| address(&line)), Vec::new());
                "250 OK"
            }
            "RCPT" if sender.is_some() => {
                recipients.push(address(&line));
                "250 OK"
            }
            "DATA" if !recipients.is_empty() => {
                client.say("354 Go ahead").await?;
                let message = client.message().await?;
                let mail = mailparse::parse_mail(&message).ok();
                let header = |name| mail.as_ref().and_then(|mail| mail.headers.get_first_value(name));
                let (from, body) = (sender.take(), mail.as_ref().and_then(text));
                let rows = recipients.drain(..).map(|to| {
                    json!({ "host": host, "sender": from, "recipient": to, "subject": header("Subject"), "message_id": header("Message-ID"), "body": body })
                });
                received.lock().tables.entry(None).or_default().extend(rows);
                "250 Queued"
            }
            "RCPT" | "DATA" => "503 Bad sequence of commands",
            "HELO" | "NOOP" => "250 OK",
            "QUIT" => return client.say("221 Bye").await,
            _ => "502 Command not implemented",
        };
        client.say(reply).await?;
    }
}

/// The one in `MAIL FROM:<a@example.com> SIZE=7`.
fn address(line: &str) -> String {
    let rest = line.split_once(':').map_or("", |(_, rest)| rest).trim();
    rest.strip_prefix('<')
        .map_or(rest.split(' ').next(), |rest| rest.split('>').next())
        .unwrap_or_default()
        .to_owned()
}

/// Its plain text, or else its HTML.
fn text(mail: &ParsedMail<'_>) -> Option<String> {
    let part = ["text/plain", "text/html"]
        .iter()
        .find_map(|kind| mail.parts().find(|part| part.ctype.mimetype == *kind))?;
    let mut text = part.get_body().ok()?.trim_end().replace("\r\n", "\n");
    text.truncate(text.floor_char_boundary(LONGEST_BODY_KEPT));
    Some(text)
}
