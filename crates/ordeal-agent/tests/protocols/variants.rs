//! Calls that share a name are told apart, by nothing that changes from run to run.

use ordeal_agent::Effect::{self, Read, Write};
use ordeal_agent::protocol::Call;

use crate::calls::{Answer, client, ended, postgres};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";

fn http(line: &str, headers: &str, body: &str) -> Call {
    let request = format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    ended(&[client(request)]).remove(0)
}

#[track_caller]
fn check_bodies(cases: &[(&str, Option<&str>, Effect)]) {
    for &(body, variant, effect) in cases {
        let call = http("POST /api", "", body);
        assert_eq!(
            (&*call.name, call.variant.as_deref(), call.effect),
            ("POST /api", variant, effect),
            "{body}"
        );
    }
}

#[test]
fn from_a_header_a_query_or_a_form() {
    for (line, headers, body, variant) in [
        ("POST /", "X-Amz-Target: DynamoDB_20120810.PutItem\r\n", r#"{"type":"book"}"#, "PutItem"),
        ("POST /", "SOAPAction: \"http://shop.example/v2/Charge\"\r\n", "<a/>", "Charge"),
        ("POST /", "Content-Type: application/soap+xml; action=\"urn:Charge\"; a=b\r\n", "<a/>", "Charge"),
        ("POST /", FORM, "Version=2012-11-05&Action=ListObjectsV2&Bucket=b7", "ListObjectsV2"),
        ("GET /?Action=DeleteMessage&ReceiptHandle=a1", "", "", "DeleteMessage"),
        ("POST /", FORM, "ref=a1&cmd=refund", "refund"),
        ("POST /", "", "<methodCall><methodName>shop.charge</methodName>", "shop.charge"),
        ("POST /", "Content-Type: application/graphql\r\n", "mutation { pay }", "mutation pay"),
        ("GET /?query=%7Borders%7Bid%7D%7D", "", "", "query orders"),
    ] {
        assert_eq!(http(line, headers, body).variant.as_deref(), Some(variant), "{line} {headers}{body}");
    }
}

#[test]
fn from_a_top_level_field_that_is_a_plain_word() {
    check_bodies(&[
        (r#"{"id":7,"params":{"method":"card"},"method":"charge"}"#, Some("charge"), Write),
        (r#"{"jsonrpc":"2.0","method":"web3_sha3"}"#, Some("web3_sha3"), Write),
        (r#"[{"method":"b"},{"method":"a"},{"method":"b"}]"#, Some("a, b"), Write),
        (r#"{"type":"order.paid","action":"refund"}"#, Some("refund order.paid"), Write),
        (r#"{"op":"put","value":"cut off"#, Some("put"), Write),
        (r#"{"type":"k3x9a0b1c2d3"}"#, None, Write),
        (r#"{"type":7,"command":"AUTH sesame","action":"ann@example.com"}"#, None, Write),
        (r#"{"ref":"tea"}"#, None, Write),
    ]);
}

#[test]
fn from_graphql_whose_queries_are_reads() {
    const BOTH: &str = r#""query":"query A { a } mutation B { b }""#;
    check_bodies(&[
        (r#"{"query":"{ mine: orders(id: 7) { id } }"}"#, Some("query orders"), Read),
        (
            r##"{"query":"# query\nmutation($o: In = {a: \")\"}) { pay(o: $o) }"}"##,
            Some("mutation pay"),
            Write,
        ),
        (r#"{"query":"fragment F on O { id } query Mine { ...F }"}"#, Some("query Mine"), Read),
        (&format!(r#"{{{BOTH},"operationName":"A"}}"#), Some("query A"), Read),
        (&format!(r#"{{{BOTH},"operationName":"B"}}"#), Some("mutation B"), Write),
        (&format!("{{{BOTH}}}"), None, Write),
        (r#"[{"query":"{a}"},{"query":"mutation{b}"}]"#, Some("mutation b, query a"), Write),
        (r#"[{"query":"{a}"},{"operationName":"Pay"}]"#, Some("Pay, query a"), Write),
        (r#"{"query":"delete from orders"}"#, None, Write),
        (r#"{"query":"{\"match\": 1}"}"#, None, Write),
    ]);
    assert_eq!(http("GET /?query=mutation%7Bpay%7D", "", "").effect, Write);
}

#[test]
fn from_a_body_that_comes_after_its_head() {
    let (start, end) = (format!(r#"{{"note":"{}","#, "x".repeat(300)), r#""op":"put"}"#);
    let chunks = [&*start, end, ""].map(|data| client(format!("{:x}\r\n{data}\r\n", data.len())));
    let head = client("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    let call = ended(&[&[head], &chunks[..]].concat()).remove(0);
    assert_eq!((call.variant.as_deref(), call.cannot_duplicate), (Some("put"), None));

    let calls = ended(&[
        client(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        client(b"\0\0\x14\x01\x04\0\0\0\x01\x83\x84\x5f\x10application/json"),
        client(b"\0\0\x03\x01\x04\0\0\0\x03\x83\x84\xbe"),
        client(b"\0\0\x0c\0\x01\0\0\0\x03{\"op\":\"get\"}"),
        client(b"\0\0\x0c\0\x01\0\0\0\x01{\"op\":\"put\"}"),
    ]);
    assert_eq!(
        calls.iter().map(|call| call.variant.as_deref()).collect::<Vec<_>>(),
        [Some("put"), Some("get")]
    );
}

#[test]
fn a_redis_script_has_one_variant_as_text_and_by_its_hash() {
    let calls = ended(&[
        client("*4\r\n$4\r\nEVAL\r\n$8\r\nreturn 1\r\n$1\r\n1\r\n$4\r\njobs\r\n"),
        client("EVALSHA E0E1F9FABFC9D4800C877A703B823AC0578FF8DB 1 jobs\r\n"),
        client("MULTI\r\nEVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0\r\nEXEC\r\n"),
    ]);
    assert_eq!(calls.iter().map(|call| call.variant.as_deref()).collect::<Vec<_>>(), [Some("e0e1f9fa"); 3]);
}

#[test]
fn a_commit_has_the_variant_of_what_it_changed() {
    let commit = |statements: &[(&str, &str)]| {
        let all = [&[("begin", "BEGIN")], statements, &[("commit", "COMMIT")]].concat();
        let exchanges: Vec<_> = all.into_iter().map(|(sql, tag)| (sql, Answer::tag(tag))).collect();
        let call = postgres(&exchanges).pop().unwrap();
        assert_eq!(call.name, "COMMIT[UPDATE jobs]");
        call.variant.unwrap()
    };
    let (claim, finish) = ("update jobs set owner = 'a'", "update jobs set done = now() where id = 7");
    let finished = commit(&[(finish, "UPDATE 1")]);
    assert_ne!(commit(&[(claim, "UPDATE 1")]), finished);
    assert_ne!(commit(&[(claim, "UPDATE 1"), (finish, "UPDATE 1")]), finished);
    assert_eq!(commit(&[(claim, "UPDATE 0"), (finish, "UPDATE 1"), (finish, "UPDATE 1")]), finished);
}
