//! Tables and promises from MongoDB, Kafka and Redis.

use serde_json::json;

use crate::support::{Folder, assert_says, repository};

const PYTHON: &str = "image: ordeal-fixture/python, volumes: ['.:/app:ro']";
const LOCKED_REDIS: &str = "db: {image: ordeal-fixture/redis, command: --requirepass planted-sesame}";
const REDIS_URL: &str = "environment: {REDIS_URL: 'redis://:planted-sesame@db/3'}, restart: on-failure";

fn app(services: &[&str]) -> Folder {
    let compose = format!("services:\n  {}\n", services.join("\n  "));
    Folder::with(&[("compose.yaml", &compose), ("stores.py", include_str!("stores.py"))])
}

/// The promise that the first finding breaks.
fn broken_by(folder: &Folder, kind: &str) -> String {
    folder.append("ordeal.toml", &format!("[faults]\nkinds = ['{kind}']\nrepeats = 0"));
    folder.edit("ordeal.toml", "recover_within = ", "recover_within = '4s' # ");
    let result = folder.json(&["explore", "--fail-fast", "--replay-attempts=1", "--jobs=1"], 1);
    result["findings"][0]["promise"].to_string()
}

#[test]
fn a_document_is_tied_to_its_event_and_a_cache_is_left_out() {
    let folder = app(&[
        &format!("web: {{{PYTHON}, command: python3 /app/stores.py documents_and_events}}"),
        &format!("broker: {{{PYTHON}, command: python3 /app/broker.py broker 9092 order-events}}"),
        "db: {image: ordeal-fixture/mongodb, stop_grace_period: 1s, environment: \
         {MONGO_INITDB_ROOT_USERNAME: ann, MONGO_INITDB_ROOT_PASSWORD: planted-sesame}}",
        "copies: {image: ordeal-fixture/redis, command: --appendonly yes, environment: {own.url-1: 'redis://copies'}}",
    ]);
    let broker = repository().join("fixtures/defects/common/kafka_broker.py");
    std::fs::copy(broker, folder.path.join("broker.py")).unwrap();
    let script = r#"curl -fsS $ORDEAL_URL_WEB/orders -H content-type:application/json -d '{"ref": "first"}'"#;

    let said = folder.text(&["learn", "--", "sh", "-c", script], 0);
    assert_says(
        &said,
        &["has at least one row in order_topic", "taken for a cache, and yield no promise: order:"],
    );
    let config = folder.read("ordeal.toml");
    assert_says(
        &config,
        &["ROOT_PASSWORD}@db/shop?authSource=admin", "topic = \"order-events\"", "data ->> '$.orderId'"],
    );
    assert!(!config.contains("redis") && !config.contains("planted"), "{config}");
    assert_says(&broken_by(&folder, "lose_reply"), &["in order_topic"]);
}

#[test]
fn a_recording_shows_the_keys_of_a_redis_that_is_the_only_store() {
    let folder = app(&[
        &format!("web: {{{PYTHON}, command: python3 /app/stores.py keys, {REDIS_URL}}}"),
        LOCKED_REDIS,
    ]);
    let sent = json!({ "mimeType": "application/json", "text": r#"{"ref": "first", "amount": 5}"# });
    let entry = json!({
        "request": { "method": "POST", "url": "http://web:8000/transfers", "postData": sent },
        "response": { "status": 201, "content": { "text": r#"{"id": 1}"# } },
    });
    folder.write("bank.har", &json!({ "log": { "entries": [entry] } }).to_string());

    let said = folder.text(&["learn", "--har", "bank.har"], 0);
    let promises = [
        "transfers has one row for each acknowledged create_transfer",
        "transfers.status ends as booked",
        "has one row in transfers_of_ann",
        "The sum of accounts.balance never changes",
        "No row stays in pending",
    ];
    assert_says(&said, &promises);
    let config = folder.read("ordeal.toml");
    assert_says(&config, &["${web.REDIS_URL}", "keys = \"transfer:*\"", "row = \"key\""]);
    assert!(!["planted", "seen", "latest"].iter().any(|word| config.contains(word)), "{config}");
    assert_says(&broken_by(&folder, "crash_caller"), &["transfer"]);
}

#[test]
fn an_empty_queue_is_read_in_the_database_that_its_clients_have_chosen() {
    let folder = app(&[
        &format!("web: {{{PYTHON}, command: python3 /app/stores.py queue, {REDIS_URL}}}"),
        LOCKED_REDIS,
    ]);
    let script =
        r#"curl -fsS $ORDEAL_URL_WEB/letters -H content-type:application/json -d '{"ref": "first"}'"#;

    assert_says(&folder.text(&["learn", "--", "sh", "-c", script], 0), &["No row stays in letters_in_db5"]);
    assert_says(&folder.read("ordeal.toml"), &["redis = \"${web.REDIS_URL}?db=5\"\nkeys = \"letters\""]);
}

#[test]
fn work_that_comes_seconds_later_is_promised() {
    let folder = app(&[
        &format!("web: {{{PYTHON}, command: python3 /app/stores.py late}}"),
        "db: {image: ordeal-fixture/redis}",
    ]);
    let script = r#"curl -fsS $ORDEAL_URL_WEB/orders -H content-type:application/json -d '{"ref": "first"}'"#;

    assert_says(&folder.text(&["learn", "--", "sh", "-c", script], 0), &["has one row in parcels"]);
}
