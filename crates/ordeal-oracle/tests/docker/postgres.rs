use crate::container::Container;
use crate::support::{SECRET, lines, refused};

const PROBE: &str = "select 1";

/// The server's defaults are as unhelpful as they can be.
async fn start(sql: &str) -> Container {
    let password = format!("--env=POSTGRES_PASSWORD={SECRET}");
    let settings =
        ["-ctimezone=<+09>-9", "-cdatestyle=German", "-cbytea_output=escape", "-cextra_float_digits=-9"];
    let arguments =
        [&[&password, "--env=POSTGRES_USER=app", "ordeal-fixture/postgres"][..], &settings].concat();
    let client = ["psql", "-h127.0.0.1", "-Uapp", "-qAt", "-c"];
    let server = Container::start(&arguments, "5432", &client, PROBE).await;
    server.run(sql);
    server
}

fn table(query: &str) -> String {
    format!("postgres = 'postgres://app:${{SECRET}}@db/app'\nquery = '''{query} '''")
}

#[tokio::test]
async fn values_keep_their_meaning() {
    let server =
        start("create type mood as enum ('sad', 'so so'); create domain cents as numeric(9, 2)").await;
    let cases = [
        ("null::int", "NULL"),
        ("true", "true"),
        ("(-32768)::int2", "-32768"),
        ("9223372036854775807", "9223372036854775807"),
        ("0.1::float4", "real(0.1)"),
        ("0.1::float8 + 0.2", "real(0.30000000000000004)"),
        ("'-Infinity'::float8", "real(-inf)"),
        ("'NaN'::float8", "'NaN'"),
        ("-123456789012345678901234567890.50", "decimal(-123456789012345678901234567890.50)"),
        ("'NaN'::numeric", "'NaN'"),
        ("12.5::cents", "decimal(12.50)"),
        ("(-1234.5)::money", "decimal(-1234.50)"),
        ("'7'::text", "'7'"),
        ("'thé 🫖'::char(9)", "'thé 🫖'"),
        ("'so so'::mood", "'so so'"),
        ("'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
        ("'2024-05-01 14:00:00.25+02'::timestamptz", "'2024-05-01T12:00:00.250000Z'"),
        ("'2024-05-01 12:00'::timestamp", "'2024-05-01T12:00:00.000000Z'"),
        ("'9999-12-31 23:59:59+00'::timestamptz", "'9999-12-31T23:59:59.000000Z'"),
        ("'infinity'::timestamptz", "'infinity'"),
        ("'2024-05-01'::date", "'2024-05-01'"),
        ("'12:00:01.5'::time", "'12:00:01.5'"),
        ("'90 minutes'::interval", "'PT1H30M'"),
        (
            r#"'{"a": [1.10, 12345678901234567890123]}'::jsonb"#,
            r#"json({"a":[1.10,12345678901234567890123]})"#,
        ),
        (r#"'"tea"'::json"#, "'tea'"),
        (r"'\x00ff'::bytea", "x'00ff'"),
        ("'10.0.0.0/8'::cidr", "'10.0.0.0/8'"),
        ("int4range(1, 5)", "'[1,5)'"),
        ("array[[1, null], [3, 4]]", "json([[1,null],[3,4]])"),
        ("'[0:1]={t,f}'::bool[]", "json([true,false])"),
        ("'{}'::int[]", "json([])"),
        (r#"array['a,"b\}', 'NULL', '', null]"#, r#"json(["a,\"b\\}","NULL","",null])"#),
        ("array[1.5::cents]", "json([1.50])"),
        ("array['sad', 'so so']::mood[]", r#"json(["sad","so so"])"#),
        ("array['2024-05-01 12:00+00'::timestamptz]", r#"json(["2024-05-01T12:00:00.000000Z"])"#),
        (r#"array['{"a": 1}'::jsonb]"#, r#"json([{"a":1}])"#),
    ];
    let reads = server.read_all(cases.map(|(sql, _)| table(&format!("select {sql} as v;")))).await;
    for (read, (sql, expected)) in reads.into_iter().zip(cases) {
        assert_eq!(lines(read), ["v", expected], "{sql}");
    }
}

#[tokio::test]
async fn faulty_definitions_fail_alone_and_change_nothing() {
    let server = start(
        "create table t (n serial); insert into t default values;
        create function wipe() returns int language sql as 'delete from t returning n';
        create schema s; create table s.t as select 5 as n;
        create role tenant login password 'tenant-password'; grant select on t to tenant;
        alter table t enable row level security",
    )
    .await;
    for (query, reason, misconfigured) in [
        ("delete from t", "changes nothing", true),
        ("drop table t", "changes nothing", true),
        ("delete from t returning n", "read-only transaction", true),
        ("with gone as (delete from t returning n) select * from gone", "read-only transaction", true),
        ("select wipe()", "read-only transaction", true),
        ("select nextval('t_n_seq')", "read-only transaction", true),
        ("commit; delete from t returning n", "multiple commands", true),
        ("select set_config('transaction_read_only', 'off', true), wipe()", "read-write mode", false),
        ("select m from t", "column \"m\" does not exist", true),
        ("select n, n from t", "two columns are named `n`", true),
        ("select * from later", "has not created it yet", false),
        ("select 1 / (5000 - n) from generate_series(1, 9000) n", "division by zero", false),
    ] {
        let [faulty, sound] = server.read_all([table(query), table("select n from t")]).await;
        assert_eq!(refused(faulty, reason), misconfigured, "{query}");
        assert_eq!(lines(sound), ["n", "1"], "{query}");
    }
    assert_eq!(server.run("select count(*), nextval('t_n_seq') from t"), "1|2");

    let read =
        async |url: &str| server.access.read(&format!("postgres = '{url}'\nquery = 'select n from t'")).await;
    assert!(refused(read("postgres://app:s3cr3t@db/app").await, "password authentication failed"));
    assert!(!refused(read("postgres://app:${SECRET}@db/later").await, "has not created it yet"));
    assert!(refused(read("postgres://tenant:tenant-password@db/app").await, "row-level security"));
    assert_eq!(
        lines(read("jdbc:postgresql://db/app?user=app&password=${SECRET}&currentSchema=s").await),
        ["n", "5"]
    );
    assert_eq!(lines(read("postgresql+asyncpg://app:${SECRET}@db:5432?sslmode=disable").await), ["n", "1"]);
}

#[tokio::test]
async fn reads_are_whole_and_consistent() {
    let server = start("create table a as select 0 as value; create table b as table a").await;
    let many = table("select n, repeat('x', 100) from generate_series(1, 2000) n");
    server.check_truncation(&many, 2000).await;
    let writer = "do $$ begin loop
        update a set value = value + 1; update b set value = value + 1; commit; perform pg_sleep(0.002);
        end loop; end $$";
    server
        .check_snapshots(writer, [table("select value, pg_sleep(0.02) from a"), table("select value from b")])
        .await;
    server.check_kill(&many, PROBE).await;
}
