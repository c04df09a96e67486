use crate::container::Container;
use crate::support::{lines, refused};

const BROKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/defects/common:/common:ro");

#[tokio::test]
async fn a_topic_is_read_whole_however_it_is_compressed() {
    let command = "ordeal-fixture/python python3 /common/kafka_broker.py 127.0.0.1 9092 orders many";
    let arguments: Vec<&str> = ["-v", BROKER].into_iter().chain(command.split(' ')).collect();
    let probe = "import socket; socket.create_connection(('127.0.0.1', 9092))";
    let server = Container::with_python(&arguments, "9092", probe).await;
    server.run(
        r#"from confluent_kafka import Producer
for codec in ['gzip', 'snappy', 'lz4', 'zstd', 'none']:
    producer = Producer({'bootstrap.servers': '127.0.0.1', 'compression.type': codec})
    producer.produce('orders', '{"codec": "%s"%s}' % (codec, ' ' * 300), 'k', headers={'h': 'v'})
    producer.flush()
producer.produce('orders', b'\xff')
for _ in range(2000): producer.produce('many', 'x' * 100)
producer.flush()"#,
    );
    let table = |topic: &str| format!("kafka = 'db:9092,other:9092'\ntopic = '{topic}'");
    let [orders, none] = server.read_all([table("orders"), table("none")]).await;
    let orders: Vec<String> = lines(orders).iter().map(|line| line.replace(&" ".repeat(300), "")).collect();
    assert_eq!(orders[0], "codec _partition _offset _key _value _headers");
    for (offset, codec) in ["gzip", "snappy", "lz4", "zstd", "none"].iter().enumerate() {
        let expected = format!(r#"'{codec}' 0 {offset} 'k' '{{"codec": "{codec}"}}' json({{"h":"v"}})"#);
        assert_eq!(orders[1 + offset], expected);
    }
    assert_eq!(orders[6..], ["NULL 0 5 NULL x'ff' json({})"]);
    assert_eq!(lines(none).len(), 1);
    server.check_truncation(&table("many"), 2000).await;
    assert!(refused(server.access.read("kafka = 'kafka://ann:x@db'").await, "does not log in"));
}
