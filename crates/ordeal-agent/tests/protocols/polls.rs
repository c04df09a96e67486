//! An idle poll is told from one that finds work.

use ordeal_agent::Effect;
use ordeal_agent::protocol::Side;

use crate::calls::{Answer, client, ended, postgres, server};
use crate::transcript::Step;

const BEGIN: (&str, Answer<'static>) = ("begin", Answer::tag("BEGIN"));
const COMMIT: (&str, Answer<'static>) = ("commit", Answer::tag("COMMIT"));
const NULL: Answer<'static> = Answer { rows: &[&[None]], tag: "SELECT 1" };
const JOB: Answer<'static> = Answer { rows: &[&[Some("7")]], tag: "SELECT 1" };

#[test]
fn a_lone_null_or_zero_is_empty() {
    let is_empty = |sql, rows: &[&[Option<&str>]], tag| postgres(&[(sql, Answer { rows, tag })])[0].empty;
    for row in [&[None][..], &[None, None], &[Some("0")], &[Some("f")], &[Some("(,,)")], &[Some("\0\0\0\0")]]
    {
        assert!(is_empty("select take_job()", &[row], "SELECT 1"), "{row:?}");
        assert!(is_empty("call take_job(null)", &[row], "CALL"), "{row:?}");
        assert!(!is_empty("select take_job()", &[row, row], "SELECT 2"), "{row:?}");
        assert!(!is_empty("update stock set n = n - 1 returning n", &[row], "UPDATE 1"), "{row:?}");
    }
    for row in [&[Some("7")][..], &[Some("")], &[Some("0"), Some("tea")], &[None, Some("tea")]] {
        assert!(!is_empty("select take_job()", &[row], "SELECT 1"), "{row:?}");
    }
}

#[test]
fn a_commit_is_empty_if_all_of_its_transaction_was() {
    const POLL: &str = "select * from pgmq.read('jobs', 30, 1)";
    let calls = postgres(&[
        BEGIN,
        (POLL, JOB),
        COMMIT,
        BEGIN,
        ("select 1", JOB),
        (POLL, Answer::tag("SELECT 0")),
        COMMIT,
        ("select * from jobs", JOB),
        BEGIN,
        (POLL, NULL),
        COMMIT,
        BEGIN,
        ("call work()", Answer::tag("CALL")),
        COMMIT,
    ]);
    let commits = calls.iter().filter(|call| call.name.starts_with("COMMIT"));
    let read = "COMMIT[SELECT read()]";
    assert_eq!(
        commits.map(|call| (&*call.name, call.empty)).collect::<Vec<_>>(),
        [(read, false), (read, true), (read, true), ("COMMIT[CALL work]", false)]
    );
}

#[test]
fn an_unknown_function_makes_a_select_a_write_and_changes_no_name() {
    const SHIP: &str = "select id, ship(id) from orders";
    let insert = ("insert into log values (1)", Answer::tag("INSERT 0 1"));
    let calls = postgres(&[(SHIP, JOB), BEGIN, (SHIP, JOB), COMMIT, BEGIN, (SHIP, JOB), insert, COMMIT]);
    let writes = calls.iter().filter(|call| call.effect == Effect::Write);
    assert_eq!(
        writes.map(|call| &*call.name).collect::<Vec<_>>(),
        ["SELECT orders", "COMMIT", "COMMIT[INSERT log]"]
    );
}

#[test]
fn an_http_reply_whose_head_comes_first_is_judged_by_its_body() {
    let is_empty = |head: &str, pieces: &[&str]| {
        let mut steps = vec![client("POST /poll HTTP/1.1\r\n\r\n")];
        let head = format!("HTTP/1.1 200 OK\r\n{head}\r\n");
        for piece in [head.as_str()].iter().chain(pieces) {
            steps.extend([server(*piece), Step::Pause(Side::Server)]);
        }
        ended(&steps)[0].empty
    };
    for (body, empty) in [("[ ]", true), ("[7]", false)] {
        assert_eq!(is_empty("Content-Length: 3\r\n", &[body]), empty);
        assert_eq!(is_empty("", &["\n", body]), empty);
        let chunks = ["1\r\n \r\n", &format!("3\r\n{body}\r\n"), "0\r\n\r\n"];
        assert_eq!(is_empty("Transfer-Encoding: chunked\r\n", &chunks), empty);
    }
}
