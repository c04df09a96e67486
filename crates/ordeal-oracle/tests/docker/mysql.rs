use crate::container::Container;
use crate::support::{SECRET, lines, refused};

const PROBE: &str = "select 1";

async fn start(sql: &str) -> Container {
    let variable = format!("--env=MARIADB_ROOT_PASSWORD={SECRET}");
    let arguments = [&variable, "--env=MARIADB_DATABASE=app", "ordeal-fixture/mariadb"];
    let password = format!("--password={SECRET}");
    let client = ["mariadb", "-h127.0.0.1", &password, "--default-character-set=utf8mb4", "-N", "app", "-e"];
    let server = Container::start(&arguments, "3306", &client, PROBE).await;
    // The server's defaults are as unhelpful as they can be.
    server.run("set global time_zone = '+09:00', sql_select_limit = 1, group_concat_max_len = 4");
    server.run("set global transaction isolation level read uncommitted");
    server.run(sql);
    server
}

fn table(query: &str) -> String {
    format!("mysql = 'mysql://root:${{SECRET}}@db/app'\nquery = '''{query} '''")
}

#[tokio::test]
async fn values_keep_their_meaning() {
    let cases = [
        ("int", "null", "NULL"),
        ("boolean", "true", "1"),
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("tinyint unsigned", "255", "255"),
        ("bigint unsigned", "18446744073709551615", "decimal(18446744073709551615)"),
        ("bit(10)", "b'1000000001'", "513"),
        ("float", "0.1", "real(0.1)"),
        ("double", "0.30000000000000004", "real(0.30000000000000004)"),
        (
            "decimal(40, 2)",
            "-123456789012345678901234567890.5",
            "decimal(-123456789012345678901234567890.50)",
        ),
        ("decimal(6, 2) zerofill", "1.5", "decimal(1.50)"),
        ("varchar(9)", "'thé 🫖'", "'thé 🫖'"),
        ("text character set latin1", "'thé'", "'thé'"),
        ("varchar(9) collate utf8mb4_bin", "'7'", "'7'"),
        ("varbinary(9)", "'ab'", "x'6162'"),
        ("blob", "x'00ff'", "x'00ff'"),
        ("enum('sad', 'so so')", "'so so'", "'so so'"),
        ("set('a', 'b')", "'b,a'", "'a,b'"),
        ("uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
        ("timestamp(3) null", "'2024-05-01 21:00:00.25'", "'2024-05-01T12:00:00.250000Z'"),
        ("datetime", "'2024-05-01 00:00:00'", "'2024-05-01T00:00:00.000000Z'"),
        ("date", "'2024-05-01'", "'2024-05-01'"),
        ("time(1)", "'-100:00:01.5'", "'-100:00:01.5'"),
        ("year", "2024", "2024"),
        // MariaDB's JSON is a kind of text.
        ("json", r#"'{"a": 1.10}'"#, r#"'{"a": 1.10}'"#),
    ];
    let columns: Vec<_> = cases.iter().enumerate().map(|(n, (kind, ..))| format!("c{n} {kind}")).collect();
    let values = cases.map(|(_, value, _)| value).join(", ");
    let server =
        start(&format!("create table t ({}); insert into t values ({values})", columns.join(", "))).await;
    let joined = table("select group_concat(seq) from seq_1_to_5");
    let [typed, joined] = server.read_all([table("select * from t;"), joined]).await;
    assert_eq!(lines(typed)[1], cases.map(|(.., expected)| expected).join(" "));
    assert_eq!(lines(joined)[1], "'1,2,3,4,5'");
}

#[tokio::test]
async fn faulty_definitions_fail_alone_and_change_nothing() {
    let server = start(
        "create table t (n int); insert into t values (1); create table old engine myisam as select 1 as n;
        delimiter //
        create function wipe() returns int begin delete from old; return 1; end //",
    )
    .await;
    for (query, reason, misconfigured) in [
        ("delete from t", "changes nothing", true),
        ("drop table t", "changes nothing", true),
        ("set global max_connections = 10", "changes nothing", true),
        ("select n from t into outfile '/tmp/t'", "changes nothing", true),
        ("delete from t returning n", "READ ONLY transaction", true),
        ("select wipe()", "READ ONLY transaction", true),
        ("commit; delete from t", "SQL syntax", true),
        ("select m from t", "Unknown column 'm'", true),
        ("select * from later", "has not created it yet", false),
        ("select 9223372036854770000 + cast(seq as signed) as n from seq_1_to_9000", "out of range", false),
    ] {
        let [faulty, sound] = server.read_all([table(query), table("select n from t")]).await;
        assert_eq!(refused(faulty, reason), misconfigured, "{query}");
        assert_eq!(lines(sound), ["n", "1"], "{query}");
    }
    assert_eq!(server.run("select count(*) from t, old"), "1");

    let read =
        async |url: &str| server.access.read(&format!("mysql = '{url}'\nquery = 'select n from t'")).await;
    assert!(refused(read("mysql://root:s3cr3t@db/app").await, "Access denied"));
    assert!(!refused(read("mysql://root:${SECRET}@db/later").await, "has not created it yet"));
    assert_eq!(lines(read("mariadb+pymysql://:${SECRET}@db/app?charset=utf8").await), ["n", "1"]);
}

#[tokio::test]
async fn reads_are_whole_and_consistent() {
    let server = start("create table a as select 0 as value; create table b as select 0 as value").await;
    let many = table("select seq, repeat('x', 100) from seq_1_to_2000");
    server.check_truncation(&many, 2000).await;
    let writer = "delimiter //
        loop start transaction; update a set value = value + 1; update b set value = value + 1; commit;
        do sleep(0.002); end loop //";
    server
        .check_snapshots(writer, [table("select value, sleep(0.02) from a"), table("select value from b")])
        .await;
    server.check_kill(&many, PROBE).await;
}
