//! A database sets itself up once, and is still fresh after each reset.

use crate::support::*;

const COMPOSE: &str = r#"
services:
  db:
    image: ordeal-fixture/postgres
    volumes: ["./init.sh:/docker-entrypoint-initdb.d/init.sh:ro"]
    healthcheck: {test: "pg_isready -h 127.0.0.1 && sh /docker-entrypoint-initdb.d/init.sh check"}
  seeder:
    image: ordeal-fixture/postgres
    command: [psql, -h, db, -U, postgres, -c, "insert into notes values ('seeded')"]
    depends_on: {db: {condition: service_healthy}}
  app:
    <<: *idle
    depends_on: {seeder: {condition: service_completed_successfully}}
"#;
const CREATE: &str = "psql -U postgres -c 'create table notes as select random()::text as note'";

/// The notes on the first start and after a reset, with one more written in between.
async fn before_and_after(init: &str) -> (Vec<String>, Vec<String>) {
    let files = Files::new(COMPOSE);
    files.write("init.sh", init);
    let app = files.start().await;
    let notes = async || {
        let listed = app.sh("db", "psql -U postgres -Atc 'select note from notes order by 1'").await;
        listed.lines().map(str::to_owned).collect::<Vec<_>>()
    };
    let before = notes().await;
    app.sh("db", "psql -U postgres -c \"insert into notes values ('written')\"").await;
    app.reset().await.unwrap();
    let after = notes().await;
    app.finish().await;
    assert_eq!([&before[1..], &after[1..]], [["seeded"], ["seeded"]]);
    (before, after)
}

#[tokio::test]
async fn a_reset_keeps_what_the_database_made_of_itself_and_nothing_else() {
    let (before, after) = before_and_after(&format!("[ \"$1\" = check ] || {CREATE}")).await;
    assert_eq!(before, after);
}

#[tokio::test]
async fn each_database_is_primed_or_not_by_itself_and_init_is_no_obstacle() {
    let database = |more: &str| {
        format!("{{image: ordeal-fixture/postgres, healthcheck: {{test: pg_isready -h 127.0.0.1}}, {more}}}")
    };
    let mounted = |file: &str| format!("volumes: ['./{file}:/docker-entrypoint-initdb.d/init.sh:ro']");
    let (plain, odd) =
        (database(&format!("init: true, {}", mounted("plain.sh"))), database(&mounted("odd.sh")));
    let files = Files::new(&format!("services:\n  plain: {plain}\n  odd: {odd}\n"));
    files.write("plain.sh", CREATE);
    files.write("odd.sh", &format!("{CREATE}; touch /tmp/ready"));
    let app = files.start().await;
    let note = async |service| app.sh(service, "psql -U postgres -Atc 'select note from notes'").await;
    let before = (note("plain").await, note("odd").await);
    app.reset().await.unwrap();
    assert_eq!((before.0 == note("plain").await, before.1 == note("odd").await), (true, false));
    app.assert_noted("Service odd sets itself up at each start");
    app.finish().await;
}
