//! A peer that goes on for ever does not make the proxy grow for ever.

use ordeal_agent::protocol::{Event, Samples};

use crate::heap::peak_of;
use crate::player::Player;
use crate::transcript::Step;

const HTTP: &str = r"> GET / HTTP/1.1\r\n\r\n";
const HTTP2: &str = r"> PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const POSTGRES: &str = "> \\0\\0\\0\\x10\\0\\x03\\0\\0user\\0a\\0\\0\n< Z\\0\\0\\0\\x05I";
const MYSQL: &str = r"< #\0\0\0\n8\0\{14}\x01\x02\0\{17}
> \x20\0\0\x01\x01\x02\0\{30}
< \x07\0\0\x02\0\0\0\x02\0\0\0";
const REDIS: &str = r"> *1\r\n$4\r\nPING\r\n";
const AMQP: &str = r"> AMQP\0\0\x09\x01";
const AMQP_QOS: &str = r"> \x01\0\x01\0\0\0\x04\0<\0\n\xce";

#[test]
fn a_long_conversation_takes_no_more_memory_than_a_short_one() {
    let check = |opening: &str, round: &str| {
        let peak = |rounds| {
            peak_of(|| assert_eq!(reason_to_give_up(opening, rounds, |_| round.to_owned()), None, "{round}"))
        };
        // The first conversation of a process builds tables that stay.
        peak(1);
        assert_eq!(peak(3000), peak(1500), "{round}");
    };
    check("", &format!("{HTTP}\n< HTTP/1.1 204 No Content\\r\\n\\r\\n"));
    check(r"> POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", r"> 100\r\nx\{256}\r\n");
    check(HTTP2, r"> \0\x01\0\0\0\0\0\0\x01x\{256}");
    check(POSTGRES, "> Q\\0\\0\\0\\x12insert into a\\0\n< Z\\0\\0\\0\\x05I");
    check(POSTGRES, "> Q\\0\\0\\0\\x76insert into a\\x20\\{100}\\0\n< Z\\0\\0\\0\\x05T");
    check(MYSQL, "> \\x0e\\0\\0\\0\\x03insert into a\n< \\x07\\0\\0\\x01\\0\\x01\\0\\x02\\0\\0\\0");
    check("> MULTI\\r\\n\n< +OK\\r\\n", "> SET a x\\{100}\\r\\n\n< +QUEUED\\r\\n");
    check(&format!("{REDIS}\n< *2000000000\\r\\n"), r"< *2\r\n$256\r\nx\{256}\r\n");
    check(AMQP, &format!("{AMQP_QOS}\n< \\x01\\0\\x01\\0\\0\\0\\x04\\0<\\0\\x0b\\xce"));
}

#[test]
fn too_many_unanswered_requests_make_a_connection_opaque() {
    let after_half_close = format!("{HTTP}\n< (closes)");
    for (opening, request) in [
        ("", HTTP),
        (&after_half_close, HTTP),
        (POSTGRES, r"> S\0\0\0\x04"),
        (MYSQL, r"> \x01\0\0\0\x0e"),
        ("> MULTI\\r\\n", r"> MULTI\r\n"),
        (AMQP, AMQP_QOS),
    ] {
        let reason = reason_to_give_up(opening, 66_000, |_| request.to_owned());
        assert_eq!(reason, Some("more than 65,536 requests were waiting for replies"), "{opening}");
    }
}

#[test]
fn too_much_to_remember_makes_a_connection_opaque() {
    let id = |number: u32| number.to_be_bytes().map(|byte| format!("\\x{byte:02x}")).concat();
    assert_eq!(
        reason_to_give_up(HTTP2, 9000, |n| format!(r"> \0\0\x01\x01\x05{}\x82", id(2 * n + 1))),
        Some("more than 8,192 HTTP/2 streams were open")
    );
    assert_eq!(
        reason_to_give_up(POSTGRES, 2000, |n| format!(
            r"> P\0\0\x40\x0c{n:04}\0x\{{16384}}\0\0\0S\0\0\0\x04"
        )),
        Some("its prepared statements took more than 16 MiB")
    );
    let prepare = r"> \x02\0\0\0\x16x";
    assert_eq!(
        reason_to_give_up(MYSQL, 20_000, |n| format!("{prepare}\n< \\x0c\\0\\0\\x01\\0{}\\0\\{{7}}", id(n))),
        Some("its prepared statements took more than 16 MiB")
    );
    let no_content = r"\x02\0\x01\0\0\0\x0e\0<\0\{12}\xce";
    assert_eq!(
        reason_to_give_up(AMQP, 132_000, |n| {
            format!(r"< \x01\0\x01\0\0\0\x10\0<\0<\0\0\0\0\0{}\0\0\0\xce{no_content}", id(n))
        }),
        Some("it had more than 131,072 consumers and unacknowledged deliveries")
    );
    for (opening, endless) in [(r"> GET / HTTP/1.1\r\nA: b", r"> x\{1000}"), (REDIS, r"< +\{1000}")] {
        let reason = reason_to_give_up(opening, 100, |_| endless.to_owned());
        assert_eq!(reason, Some("the head of a message was longer than 64 KiB"));
    }
}

/// The credit for dropped data cannot be sent while the server is in the middle of a frame.
#[test]
fn made_up_frames_do_not_pile_up_behind_a_stalled_server() {
    let opening = format!(
        "{HTTP2}\n< \\0\\0\\0\\x04\\0\\0\\0\\0\\0\n! error POST /\n\
         > \\0\\0\\x02\\x01\\x04\\0\\0\\0\\x01\\x83\\x84\n< \\x10\\0\\0\\0\\0\\0\\0\\0\\x03x\\{{70000}}"
    );
    let reason = reason_to_give_up(&opening, 300_000, |_| r"> \0\0\x01\0\0\0\0\0\x01x".to_owned());
    assert_eq!(reason, Some("more than 65,536 requests were waiting for replies"));
}

/// Plays transcript lines until the connection turns opaque.
fn reason_to_give_up(opening: &str, rounds: u32, round: impl Fn(u32) -> String) -> Option<&'static str> {
    let mut player = Player::new(Samples::default());
    std::iter::once(opening.to_owned()).chain((0..rounds).map(round)).find_map(|lines| {
        let mut events = lines.lines().flat_map(|line| player.step(&Step::parse(line).unwrap()));
        events.find_map(|event| if let Event::Opaque { reason } = event { Some(reason) } else { None })
    })
}
