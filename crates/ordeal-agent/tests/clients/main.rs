//! Real client libraries talking to real servers through the relay. Needs Docker on Linux and
//! `cargo xtask images`. With `ORDEAL_RECORD=1`, rewrites the transcripts in `protocols/recorded`.

#![cfg(test)]
#![cfg(target_os = "linux")]

#[path = "../protocols/escape.rs"]
mod escape;
mod session;
mod tap;

use session::run;

#[tokio::test]
async fn psycopg_and_postgres() {
    run("postgres", 5432, &["-e", "POSTGRES_PASSWORD=hunter2", "ordeal-fixture/postgres"]).await;
}

#[tokio::test]
async fn pymysql_and_mariadb() {
    let settings = ["-e", "MARIADB_ROOT_PASSWORD=hunter2", "-e", "MARIADB_DATABASE=shop"];
    run("mysql", 3306, &[&settings[..], &["ordeal-fixture/mariadb"]].concat()).await;
}

#[tokio::test]
async fn redis_py_and_redis() {
    run("redis", 6379, &["ordeal-fixture/redis", "--requirepass", "hunter2"]).await;
}

#[tokio::test]
async fn pika_and_rabbitmq() {
    run("amqp", 5672, &["ordeal-fixture/rabbitmq"]).await;
}

#[tokio::test]
async fn requests_and_pythons_http_server() {
    run("http", 8000, &[session::PYTHON, "python3", "/scripts/http_server.py"]).await;
}

#[tokio::test]
async fn grpcio_at_both_ends() {
    run("grpc", 8000, &[session::PYTHON, "python3", "/scripts/grpc_server.py"]).await;
}
