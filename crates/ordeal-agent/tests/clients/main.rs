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

#[tokio::test]
async fn two_kafka_clients_and_librdkafkas_broker() {
    let broker = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/defects/common:/common:ro");
    let command = "exec python3 /common/kafka_broker.py 127.0.0.1 $RELAYED orders payments jobs";
    run("kafka", 9092, &["-v", broker, session::PYTHON, "sh", "-c", command]).await;
}

#[tokio::test]
async fn pymongo_and_mongodb() {
    run("mongodb", 27017, &["ordeal-fixture/mongodb", "--replSet=shop"]).await;
}

#[tokio::test]
async fn nats_py_and_nats() {
    run("nats", 4222, &["ordeal-fixture/nats", "nats-server", "--jetstream", "--auth=hunter2"]).await;
}

#[tokio::test]
async fn smtplib_and_aiosmtpd() {
    run("smtp", 2525, &[session::PYTHON, "python3", "/scripts/smtp_server.py"]).await;
}
