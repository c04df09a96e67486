use crate::container::Container;
use crate::support::{SECRET, lines, refused};

const PROBE: &str = "redis-cli ping | grep PONG";

async fn start(options: &[&str], commands: &str) -> Container {
    let password = format!("--env=REDISCLI_AUTH={SECRET}");
    let arguments = [&[&password, "ordeal-fixture/redis", "--requirepass", SECRET], options].concat();
    let server = Container::start(&arguments, "6379", &["sh", "-c"], PROBE).await;
    server.run(&format!("redis-cli <<'END'\n{commands}\nEND"));
    server
}

fn table(keys: &str) -> String {
    format!("redis = 'redis://:${{SECRET}}@db'\nkeys = '{keys}'")
}

#[tokio::test]
async fn every_type_has_the_same_row_shape() {
    let commands = r#"set k:a 7
        set k:b "\x00\xff"
        hset k:h y 2 x 1
        rpush k:l second first
        sadd k:s pear apple
        xadd k:x 5-1 sku tea qty 2
        zadd k:z 1.5 low inf high
        set other 1
        acl setuser reader on >reader-password ~* +@read +@transaction +@connection
        acl setuser blind on >blind-password ~* +@connection
        select 2
        set elsewhere 1"#;
    let server = start(&[], commands).await;
    let changes = "redis-cli info persistence | grep changes_since";
    let before = server.run(changes);
    let [all, none] = server.read_all([table("k:*"), table("nothing:*")]).await;
    assert_eq!(
        lines(all),
        [
            "key type field value score position id",
            "'k:a' 'string' NULL '7' NULL NULL NULL",
            "'k:b' 'string' NULL x'00ff' NULL NULL NULL",
            "'k:h' 'hash' 'x' '1' NULL NULL NULL",
            "'k:h' 'hash' 'y' '2' NULL NULL NULL",
            "'k:l' 'list' NULL 'second' NULL 0 NULL",
            "'k:l' 'list' NULL 'first' NULL 1 NULL",
            "'k:s' 'set' NULL 'apple' NULL NULL NULL",
            "'k:s' 'set' NULL 'pear' NULL NULL NULL",
            "'k:x' 'stream' 'qty' '2' NULL 0 '5-1'",
            "'k:x' 'stream' 'sku' 'tea' NULL 0 '5-1'",
            "'k:z' 'zset' NULL 'low' real(1.5) 0 NULL",
            "'k:z' 'zset' NULL 'high' real(inf) 1 NULL",
        ]
    );
    assert_eq!(lines(none), ["key type field value score position id"]);
    assert_eq!(server.run(changes), before);

    let read = async |url: &str| server.access.read(&format!("redis = '{url}'")).await;
    assert_eq!(
        lines(read("redis://reader:reader-password@db/2").await)[1..],
        ["'elsewhere' 'string' NULL '1' NULL NULL NULL"]
    );
    for url in
        ["redis://:s3cr3t@db", "redis://db", "redis://blind:blind-password@db", "redis://:${SECRET}@db/99"]
    {
        assert!(refused(read(url).await, "Redis says"), "{url}");
    }
}

#[tokio::test]
async fn a_key_can_be_a_row() {
    let commands = r#"hset order:1:v ref a total 5
        set order:2:v '{"ref": "b", "total": 1.50, "_key": 0}'
        set order:3:v 7
        rpush order:4:v x y"#;
    let server = start(&[], commands).await;
    let by_key = |keys| table(keys) + "\nrow = 'key'\ncolumns = ['state']";
    let [all, none] = server.read_all([by_key("order:*:v"), by_key("nothing:*")]).await;
    assert_eq!(
        lines(all),
        [
            "_key _id _value ref total state",
            "'order:1:v' '1' NULL 'a' '5' NULL",
            r#"'order:2:v' '2' '{"ref": "b", "total": 1.50, "_key": 0}' 'b' decimal(1.50) NULL"#,
            "'order:3:v' '3' '7' NULL NULL NULL",
            "'order:4:v' '4' NULL NULL NULL NULL",
        ]
    );
    assert_eq!(lines(none), ["_key _id _value state"]);
}

#[tokio::test]
async fn reads_are_whole_and_consistent() {
    let fill = r#"eval "for n = 1, 2000 do redis.call('set', 'many:' .. n, string.rep('x', 100)) end" 0
        save"#;
    let server = start(&[], fill).await;
    server.check_truncation(&table("many:*"), 2000).await;
    // The first table's one value moves between keys and between types.
    let writer = r#"redis-cli -r -1 -i 0.002 eval "
        local n = redis.call('incr', 'b'); redis.call('del', 'a:0', 'a:1', 'a:2')
        redis.call(n % 2 == 0 and 'set' or 'rpush', 'a:' .. n % 3, n)" 0"#;
    server.check_snapshots(writer, [table("a:*"), table("b")]).await;
    server.check_kill(&table("many:*"), PROBE).await;
}

#[tokio::test]
async fn one_node_of_a_cluster_is_refused() {
    let server = start(&["--cluster-enabled", "yes"], "ping").await;
    assert!(refused(server.access.read(&table("*")).await, "only some of the keys"));
}

#[tokio::test]
async fn a_server_that_others_use_is_never_kept_busy() {
    let fill = r#"eval "for n = 1, 20000 do redis.call('set', 'many:' .. n, n) end" 0
        eval "for n = 1, 101000 do redis.call('rpush', 'long', n) end" 0
        config set slowlog-log-slower-than 0 slowlog-max-len 10000"#;
    let mut server = start(&[], fill).await;
    server.access.is_shared = true;
    assert_eq!(lines(server.access.read(&table("many:1234?")).await).len(), 1 + 10);
    for keys in ["many:*", "long"] {
        let refusal = server.access.read(&table(keys)).await.unwrap_err();
        assert!(refusal.too_large && refusal.reason.contains("narrow `keys`"), "{refusal}");
    }
    let sent = server.run("redis-cli slowlog get -1");
    assert!(sent.contains("COUNT\n1000\n") && !sent.contains("COUNT\n10000") && !sent.contains("LRANGE"));
}
