//! Servers that take no client without TLS.

use crate::container::Container;
use crate::support::{lines, refused};

/// The arguments that start an image with a certificate of its own in `/tmp/own.pem`.
fn with_certificate(image: &str, command: &str) -> [String; 5] {
    let own = rcgen::generate_simple_self_signed(["db".to_owned()]).expect("a key");
    let script =
        format!("echo \"$PEM\" >/tmp/own.pem; chown 999 /tmp/own.pem; chmod 600 /tmp/own.pem; {command}");
    let pem = format!("--env=PEM={}{}", own.cert.pem(), own.signing_key.serialize_pem());
    [pem, "--entrypoint=sh".to_owned(), image.to_owned(), "-c".to_owned(), script]
}

/// The certificate counts only where the server is no private copy.
async fn check(mut server: Container, table: &str, expected: &str) {
    assert_eq!(lines(server.access.read(table).await)[1], expected);
    server.access.is_shared = true;
    refused(server.access.read(table).await, "certificate");
}

#[tokio::test]
async fn postgresql() {
    let command =
        "exec sh /recipe/entrypoint.sh -cssl=on -cssl_cert_file=/tmp/own.pem -cssl_key_file=/tmp/own.pem";
    let arguments = with_certificate("ordeal-fixture/postgres", command);
    let client = ["psql", "-h127.0.0.1", "-Upostgres", "-c"];
    let server = Container::start(&arguments.each_ref().map(String::as_str), "5432", &client, "select").await;
    let query = "query = 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'";
    check(server, &format!("postgres = 'postgres://db?sslmode=require'\n{query}"), "true").await;
}

#[tokio::test]
async fn redis() {
    let command = "exec redis-server --protected-mode no --port 7000 --tls-port 6379 --tls-auth-clients no \
                   --tls-cert-file /tmp/own.pem --tls-key-file /tmp/own.pem";
    let arguments = with_certificate("ordeal-fixture/redis", command);
    let probe = "redis-cli -p 7000 set a 1 | grep OK";
    let server =
        Container::start(&arguments.each_ref().map(String::as_str), "6379", &["sh", "-c"], probe).await;
    check(server, "redis = 'rediss://db'", "'a' 'string' NULL '1' NULL NULL NULL").await;
}

#[tokio::test]
async fn mysql_8() {
    let arguments = ["ordeal-fixture/mysql", "mysqld", "--user=nobody", "--require-secure-transport"];
    let probe = "import socket; assert socket.create_connection(('127.0.0.1', 3306)).recv(1)";
    let server = Container::with_python(&arguments, "3306", probe).await;
    let table = |options| format!("mysql = 'mysql://app:secret@db/app{options}'\nquery = 'select 7'");
    assert_eq!(lines(server.access.read(&table("")).await)[1], "7");
    check(server, &table("?ssl-mode=REQUIRED"), "7").await;
}
