use crate::container::Container;
use crate::support::{SECRET, lines, refused};

const CONNECT: &str = "from pymongo import *; from bson import *; import datetime, uuid
client = MongoClient(directConnection=True, uuidRepresentation='standard'); shop = client.shop\n";

async fn start(script: &str) -> Container {
    let initiate =
        "client.admin.command('replSetInitiate', {'_id': 'a', 'members': [{'_id': 0, 'host': '127.0.0.1'}]})";
    let server = Container::with_python(
        &["ordeal-fixture/mongodb", "--replSet=a"],
        "27017",
        &format!("{CONNECT}{initiate}"),
    )
    .await;
    let wait = "while not client.admin.command('hello')['isWritablePrimary']: pass";
    server.run(&format!("{CONNECT}{wait}\n{script}"));
    server
}

fn table(collection: &str) -> String {
    format!("mongodb = 'mongodb://db/shop'\ncollection = '{collection}'")
}

#[tokio::test]
async fn values_keep_their_meaning() {
    let script = format!(
        "client.admin.command('createUser', 'ann', pwd='{SECRET}', roles=['root'])
shop.orders.insert_many([
    {{'_id': ObjectId('0123456789abcdef01234567'), 'a': Decimal128('1.10'), 'b': {{'c': [1, None]}}}},
    {{'_id': uuid.UUID(int=1), 'a': 2**60, 'b': datetime.datetime(2024, 5, 1, 12), 'c': True}},
    {{'_id': 3, 'a': 0.5, 'b': b'\\0', 'c': '7'}}])"
    );
    let server = start(&script).await;
    let [orders, none] = server.read_all([table("orders"), table("none") + "\ncolumns = ['a']"]).await;
    assert_eq!(
        lines(orders),
        [
            "_id a b c",
            r#"'0123456789abcdef01234567' decimal(1.10) json({"c":[1,null]}) NULL"#,
            "'00000000-0000-0000-0000-000000000001' 1152921504606846976 '2024-05-01T12:00:00.000000Z' true",
            "3 real(0.5) x'00' '7'",
        ]
    );
    assert_eq!(lines(none), ["a"]);

    let read =
        async |url: &str| server.access.read(&format!("mongodb = '{url}'\ncollection = 'orders'")).await;
    assert_eq!(lines(read("mongodb://ann:${SECRET}@db,other/shop?authSource=admin").await).len(), 4);
    refused(read("mongodb://ann:s3cr3t@db/shop?authSource=admin").await, "Authentication failed");
    assert!(refused(read("mongodb://db").await, "names no database"));
}

#[tokio::test]
async fn reads_are_whole_and_consistent() {
    let script = "shop.many.insert_many({'text': 'x' * 100} for _ in range(2000))
for name in 'ab': shop[name].insert_one({'value': 0})";
    let server = start(script).await;
    server.check_truncation(&table("many"), 2000).await;
    let writer = "def add(session):
    for name in 'ab': shop[name].update_one({}, {'$inc': {'value': 1}}, session=session)
while True: client.start_session().with_transaction(add)";
    let impatient = CONNECT.replace("MongoClient(", "MongoClient(timeoutMS=3000, ");
    server.check_snapshots(&format!("{impatient}{writer}"), [table("a"), table("b")]).await;
}
