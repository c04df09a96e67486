//! No credential reaches a call's name, variant, detail or status.

use ordeal_agent::protocol::Call;

use crate::calls::ended;
use crate::transcript::Step;

/// It reads like a word, so that no name drops it for looking like an id.
const SECRET: &str = "sesame";

#[test]
fn not_from_a_target_or_a_header() {
    let targets = [
        "HTTP://ann:sesame;1@shop/orders",
        "ftp://ann:sesame,1@shop/orders",
        "ann:sesame@shop:443",
        "/fetch/https://ann:sesame;1@shop/orders",
        "/callback?code=sesame",
        "/orders?subscription-key=sesame",
        "/orders?user%5Bpass%5D=sesame",
        "/orders?%74oken=sesame",
        "/orders?otp=sesame",
        "/hooks?url=https%3A%2F%2Fann%3Asesame%40shop%2F",
        "/green tea",
    ];
    check(targets.map(|target| format!(r"> GET {target} HTTP/1.1\r\nCookie: sesame\r\n\r\n")));
}

#[test]
fn not_from_a_body() {
    let bodies = [
        r#"{"dsn":"postgres:\/\/ann:sesame@db\/shop"}"#,
        r#"{"dsn":"postgres://ann:it's-sesame@db/shop"}"#,
        r#"{"dsn":"ann:sesame@tcp(db:3306)/shop"}"#,
        r#"{"event":"{\"pass\":\"sesame\"}"}"#,
        r#"{"db_pass":"sesame"}"#,
        "<user><pin>sesame</pin></user>",
    ];
    check(bodies.map(|body| {
        format!(r"> POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", body.len(), body.replace('\\', r"\\"))
    }));
}

#[test]
fn not_from_grpc() {
    let request = |path: &str| {
        format!(
            r"> PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x{:02x}\x01\x05\0\0\0\x01\x83\x04\x{:02x}{path}{}",
            path.len() + 22,
            path.len(),
            r"\x0f\x10\x10application/grpc"
        )
    };
    check([request("/shop.Orders/Place?token=sesame")]);

    let key = "0f8fad5b-d9cb-469f-a165-70867728950e";
    let reply = format!(r"< \0\0\x01\x01\x04\0\0\0\x01\x88\0\0\x2b\0\0\0\0\0\x01\0\0\0\0\x26\n\x24{key}");
    let shows_key = |path| calls(&format!("{}\n{reply}", request(path)))[0].detail.contains(key);
    assert_eq!([shows_key("/shop.Orders/Place"), shows_key("/shop.Users/Login")], [true, false]);
}

#[test]
fn not_from_sql() {
    let statements = [
        "create user ann password 'sesame'",
        "alter user ann identified by 'sesame'",
        "insert into users (name, pass) values ('ann', 'sesame')",
        "select id from users where hash = crypt('sesame', hash)",
        "create subscription s connection 'postgres://ann:sesame@db/shop' publication p",
    ];
    check(
        statements
            .map(|sql| format!(r"> \0\0\0\x10\0\x03\0\0user\0a\0\0Q\0\0\0\x{:02x}{sql}\0", sql.len() + 5)),
    );
}

#[test]
fn not_from_redis() {
    let conversations = [
        r"> HELLO 3 AUTH ann sesame\r\n",
        r"> CONFIG SET masterauth sesame\r\nSENTINEL SET main auth-pass sesame\r\nACL SETUSER ann >sesame\r\n",
        r#"> PING\r\n"AUTH" sesame\r\n"#,
        r"> SET redis://ann:sesame;1@cache/0 up\r\n",
        r"> EVAL set('password',ARGV[1]) 0 sesame\r\n",
        "> MULTI\\r\\nGET a\\r\\nACL GENPASS\\r\\nEXEC\\r\\n\n\
         < +OK\\r\\n+QUEUED\\r\\n+QUEUED\\r\\n*2\\r\\n_\\r\\n$6\\r\\nsesame\\r\\n",
    ];
    check(conversations.map(str::to_owned));
}

#[test]
fn not_from_nats_or_smtp() {
    let conversations = [
        "< INFO {}\\r\\n\n> CONNECT {\"pass\":\"sesame\"}\\r\\nPUB users 21\\r\\n{\"password\":\"sesame\"}\\r\\n",
        "< 220 mail\\r\\n\n> EHLO shop\\r\\nAUTH PLAIN sesame\\r\\nsesame\\r\\n\n\
         < 250 mail\\r\\n535 not sesame\\r\\n500 sesame?\\r\\n",
    ];
    check(conversations.map(str::to_owned));
}

#[track_caller]
fn check(transcripts: impl IntoIterator<Item = String>) {
    let mut leaks = Vec::new();
    for transcript in transcripts {
        let calls = calls(&transcript);
        assert!(!calls.is_empty(), "{transcript}");
        leaks.extend(calls.iter().map(|call| format!("{call:?}")).filter(|call| call.contains(SECRET)));
    }
    assert!(leaks.is_empty(), "{leaks:#?}");
}

fn calls(transcript: &str) -> Vec<Call> {
    let steps: Vec<Step> = transcript.lines().map(|line| Step::parse(line).unwrap()).collect();
    ended(&steps)
}
