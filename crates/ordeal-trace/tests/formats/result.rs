use ordeal_core::{RunResult, Verdict, merge};
use serde_json::{Value as Json, json};

use crate::golden;

#[test]
fn schema_1_is_read_without_loss() {
    for name in ["shard", "strength", "verify"] {
        let mut stored: Json =
            serde_json::from_slice(&std::fs::read(golden(&format!("results/{name}.json"))).unwrap()).unwrap();
        let read = json!(serde_json::from_value::<RunResult>(stored.clone()).unwrap());
        (stored["blocked"], stored["owed"]) = (json!([]), json!([]));
        (stored["complete"], stored["sample"]) = (json!(false), json!(false));
        ["watch_ms", "max_hold_ms", "waited_ms"].iter().for_each(|wait| stored["effort"][wait] = json!(0));
        assert_eq!(read, stored, "{name}");
    }
}

#[test]
fn a_shard_of_schema_1_is_merged() {
    let shard: RunResult =
        serde_json::from_slice(&std::fs::read(golden("results/shard.json")).unwrap()).unwrap();
    let whole = merge(vec![shard.clone()]).unwrap();
    assert_eq!((whole.verdict, &whole.findings), (Verdict::Fail, &shard.findings));
    assert_eq!(whole.findings[0].signature().id(), whole.findings[0].id);
}
