//! The story of one order among others.

use ordeal_core::evidence::{Evidence, FaultRecord, LinkedBy, Span, Story, StoryEntry, StoryKind};
use ordeal_core::{Call, CallTarget, Effect, Fault, FaultKind, Firing, LogLine, Target};
use ordeal_oracle::story;
use serde_json::json;

use crate::support::{config, evidence, judge, ms, span, trace};

fn call(detail: &str, at: i64) -> Call {
    let mut call = Call::new("orders", "payments", "http", "POST /charges", Effect::Write, ms(at));
    (call.detail, call.status, call.ended) = (detail.into(), Some("201".into()), ms(at + 10));
    call
}

fn traced(mut call: Call, seq: u64, fault: Option<&str>) -> Call {
    (call.trace_id, call.fault) = (Some(trace(seq)), fault.map(str::to_owned));
    call
}

fn log(service: &str, at: i64, line: impl ToString) -> LogLine {
    LogLine::new(service, "stdout", ms(at), line.to_string())
}

fn child(parent: &Span, service: &str, name: &str, started: i64, ended: i64) -> Span {
    Span {
        trace_id: parent.trace_id.clone(),
        parent_id: Some(parent.span_id.clone()),
        ..span(0, service, name, started, ended)
    }
}

/// Three orders, one a trial. In the second a reply is lost, and the order is charged twice.
/// Every id and quantity is a small number, and all orders share a product and a customer.
fn shop() -> Evidence {
    let order =
        |id: i64| json!({"id": id, "ref": format!("ref-{id}"), "sku": "tea", "customer_id": 2, "qty": 2});
    let placed = |id: i64| json!({"ref": format!("ref-{id}"), "qty": 2, "order_id": id});
    let charge = |id: i64, order: i64| json!({"id": id, "order_id": order});
    let mut shop = evidence(json!({
        "place_order": [placed(1), placed(2), placed(3)],
        "orders_before": [], "charges_before": [], "jobs_before": [],
        "stock_before": [{"sku": "tea", "qty": 100}, {"sku": "jam", "qty": 2}],
        "orders": [order(1), order(2), order(3)],
        "charges": [charge(2, 1), charge(3, 2), charge(4, 2), charge(5, 3)],
        "jobs": [{"charge_id": 2, "state": "sent"}, {"charge_id": 4, "state": "sent"}],
        "stock": [{"sku": "tea", "qty": 94}, {"sku": "jam", "qty": 2}],
    }));
    for seq in 1..=3 {
        let at = seq as i64 * 1000;
        let root = span(seq, "orders", "POST /orders", at + 2, at + 98);
        shop.spans.extend([child(&root, "payments", "POST /charges", at + 52, at + 58), root]);
        shop.calls.push(traced(call("POST /charges", at + 50), seq, None));
        shop.logs.push(log(
            "payments",
            at + 55,
            json!({"level": "info", "msg": "charged", "trace_id": trace(seq)}),
        ));
        shop.logs.push(log("mailer", at + 400, format!("sent 2 mails for order {seq}")));
    }
    shop.calls.push(traced(call("POST /charges", 2010), 2, Some("lose_reply")));
    shop.logs.push(log("orders", 2030, "ERROR connection reset, retrying"));
    let target = CallTarget::new("orders", "payments", "POST /charges");
    shop.faults.push(FaultRecord {
        trial: 2,
        operation: "place_order".into(),
        fault: Fault::new(FaultKind::LoseReply, Target::Call(target)),
        firing: Firing::Fired("reset sent".into()),
        started: ms(2020),
        ended: ms(2100),
    });
    shop
}

fn tell(evidence: &Evidence, keys: &[&str], trial: u32) -> Story {
    story(&config(""), evidence, &keys.iter().map(|key| key.to_string()).collect::<Vec<_>>(), trial)
}

fn lines(story: &Story) -> Vec<String> {
    let line = |entry: &StoryEntry| {
        let at = entry.offset_ms.map_or("-".to_owned(), |at| at.to_string());
        format!("{at} {}: {} [{:?}]", entry.source, entry.text, entry.linked_by)
    };
    story.entries.iter().map(line).collect()
}

fn texts(story: &Story) -> Vec<&str> {
    story.entries.iter().map(|entry| entry.text.as_str()).collect()
}

#[test]
fn a_double_charge_is_told_without_the_other_orders() {
    let shop = shop();
    let keys = judge("unique = 'charges.order_id'", &shop).breach().unwrap().keys.clone();
    assert_eq!(keys, ["order_id=2"]);
    let story = story(&config(""), &shop, &keys, 2);
    assert_eq!(
        lines(&story),
        [
            "0 ordeal: place_order -> ok, 201 (ref 'ref-2', order_id 2) [Key]",
            "2 orders: POST /orders (server, 96 ms) [TraceId]",
            "10 orders: POST /charges -> 201 [lose_reply] [TraceId]",
            "20 orders: the reply to orders -> payments POST /charges was lost (reset sent) [Time]",
            "30 orders: ERROR connection reset, retrying [Time]",
            "50 orders: POST /charges -> 201 [TraceId]",
            "52 payments: POST /charges (server, 6 ms) [TraceId]",
            "55 payments: info: charged [TraceId]",
            "400 mailer: sent 2 mails for order 2 [Key]",
            "- orders: added id 2, ref 'ref-2', sku 'tea', customer_id 2, qty 2 [Key]",
            "- charges: added id 3, order_id 2 [Key]",
            "- charges: added id 4, order_id 2 [Key]",
            "- stock: changed sku 'tea', qty 100 -> 94 [Key]",
            "- jobs: added charge_id 4, state 'sent' [Key]",
        ]
    );
    assert_eq!(story.omitted, 0);
}

#[test]
fn any_of_its_keys_or_none_leads_to_the_same_order() {
    let shop = shop();
    let expected = tell(&shop, &["order_id=2"], 2);
    for keys in [&["ref-2"][..], &["orders.id=2"], &["seq=2"], &["ref-2", "order_id=2"], &[], &["nowhere"]] {
        assert_eq!(texts(&tell(&shop, keys, 2)), texts(&expected), "{keys:?}");
    }
    assert_eq!(tell(&shop, &["nowhere"], 2).entries[0].linked_by, LinkedBy::Time);
}

#[test]
fn a_reference_leads_to_both_orders_that_were_made_of_it() {
    let evidence = evidence(json!({
        "place_order": [{"ref": "ref-a", "order_id": 2}, {"ref": "ref-b", "outcome": "unknown"}],
        "orders": [{"id": 1, "ref": "ref-a"}, {"id": 2, "ref": "ref-a"}, {"id": 3, "ref": "ref-b"}],
        "charges": [{"order_id": 1}, {"order_id": 2}, {"order_id": 3}],
    }));
    let rows = ["has id 1, ref 'ref-a'", "has id 2, ref 'ref-a'", "has order_id 1", "has order_id 2"];
    assert_eq!(texts(&tell(&evidence, &["ref-a"], 1))[1..], rows);
    assert_eq!(texts(&tell(&evidence, &[], 1))[1..], rows);
    assert_eq!(
        texts(&tell(&evidence, &["ref-b"], 2)),
        ["place_order -> unknown (ref 'ref-b')", "has id 3, ref 'ref-b'", "has order_id 3"]
    );
}

#[test]
fn a_shared_account_is_told_as_this_trial_used_it() {
    let evidence = evidence(json!({
        "place_order": [{"ref": "ref-a", "account_id": 1}, {"ref": "ref-b", "account_id": 1}],
        "stock_before": [{"account_id": 1, "balance": 10}, {"account_id": 2, "balance": 0}],
        "stock": [{"account_id": 1, "balance": -5}],
        "charges_before": [],
        "charges": [{"ref": "ref-a", "account_id": 1}, {"ref": "ref-b", "account_id": 1}],
    }));
    assert_eq!(
        texts(&tell(&evidence, &["account_id=1"], 2)),
        [
            "place_order -> ok, 201 (ref 'ref-b', account_id 1)",
            "added ref 'ref-b', account_id 1",
            "changed account_id 1, balance 10 -> -5"
        ]
    );
    assert_eq!(texts(&tell(&evidence, &["account_id=2"], 2)), ["removed account_id 2, balance 0"]);
}

#[test]
fn the_fault_of_the_trial_that_made_the_order_is_told_too() {
    assert!(tell(&shop(), &["ref-2"], 3).entries.iter().any(|entry| entry.kind == StoryKind::Fault));
    assert!(tell(&shop(), &["ref-1"], 1).entries.iter().all(|entry| entry.kind != StoryKind::Fault));
}

#[test]
fn skewed_clocks_are_corrected() {
    let expected = lines(&tell(&shop(), &["ref-2"], 2));
    for (orders, payments) in [(0, -7_000), (0, 3_600_000), (-250, 900), (5_000, 5_000)] {
        let mut shop = shop();
        for span in &mut shop.spans {
            let skew = 1000 * if span.service == "orders" { orders } else { payments };
            (span.started.0, span.ended.0) = (span.started.0 + skew, span.ended.0 + skew);
        }
        // The parent's own span is wide, so a close-fitting client span is what pins the child.
        for index in (0..shop.spans.len()).step_by(2) {
            let at = (index as i64 / 2 + 1) * 1000 + orders;
            let client = Span {
                kind: "client".into(),
                ..child(&shop.spans[index + 1], "orders", "call", at + 50, at + 60)
            };
            shop.spans[index].parent_id = Some(client.span_id.clone());
            shop.spans.push(client);
        }
        let mut found = lines(&tell(&shop, &["ref-2"], 2));
        found.retain(|line| !line.contains("(client"));
        assert_eq!(found, expected, "orders {orders}, payments {payments}");
    }
}

#[test]
fn a_late_delivery_is_not_taken_for_skew() {
    let mut evidence = evidence(json!({"place_order": [{"ref": "ref-a"}]}));
    let gave_up = Span { status: "error".into(), ..span(1, "orders", "call", 1010, 1050) };
    evidence.spans = vec![child(&gave_up, "payments", "late", 4000, 4005), gave_up];
    let offsets: Vec<_> = tell(&evidence, &[], 1).entries.iter().map(|entry| entry.offset_ms).collect();
    assert_eq!(offsets, [Some(0), Some(10), Some(3000)]);
}

#[test]
fn a_noisy_story_stays_short_and_keeps_every_kind() {
    let mut shop = shop();
    for index in 0..500 {
        shop.logs.push(log("orders", 2001, format!("ERROR {index} while handling ref-2")));
        shop.calls.push(call(&format!("GET /poll/{index}"), 2002));
        shop.spans.push(Span {
            span_id: format!("s{index}"),
            ..span(2, "orders", &format!("step {index}"), 2003, 2004)
        });
    }
    let story = tell(&shop, &["ref-2"], 2);
    let count = |kind| story.entries.iter().filter(|entry| entry.kind == kind).count();
    assert_eq!((story.entries.len(), story.omitted), (20, 1494), "{:#?}", lines(&story));
    assert_eq!((count(StoryKind::Operation), count(StoryKind::Fault), count(StoryKind::Row)), (1, 1, 5));
    assert!(count(StoryKind::Span) > 0 && count(StoryKind::Log) > 0);
    assert!(texts(&story).contains(&"POST /charges -> 201 [lose_reply]"));
    assert_eq!(story, tell(&shop, &["ref-2"], 2));
}

#[test]
fn a_worker_with_a_trace_of_its_own_is_found_by_key() {
    let mut shop = shop();
    let mut job = span(77, "worker", "ship", 2600, 2700);
    job.attributes.insert("order.id".into(), json!(2));
    shop.spans.extend([child(&job, "worker", "print label", 2610, 2620), job]);
    let found = lines(&tell(&shop, &["ref-2"], 2));
    assert!(found.contains(&"600 worker: ship (server, 100 ms) [Key]".to_owned()), "{found:#?}");
    assert!(found.contains(&"610 worker: print label (server, 10 ms) [TraceId]".to_owned()), "{found:#?}");
}

#[test]
fn odd_evidence_still_gives_a_story() {
    assert_eq!(tell(&Evidence::default(), &["", "=", "é=é"], 1).entries, []);
    let mut shop = shop();
    shop.spans[3].parent_id = Some(shop.spans[2].span_id.clone());
    (shop.spans[2].started.0, shop.spans[3].ended.0) = (i64::MIN, i64::MAX);
    shop.logs.push(log("orders", 2040, format!("{} 2 \u{1b}[2J", "é".repeat(999))));
    shop.history[1].values.insert("token".into(), json!("hunter2"));
    let story = tell(&shop, &["", "order_id=2"], 2);
    assert!(story.entries.len() > 10);
    for text in texts(&story) {
        assert!(
            text.chars().count() <= 200 && !text.contains(char::is_control) && !text.contains("hunter2"),
            "{text}"
        );
    }
}

#[test]
fn a_traceback_just_after_the_fault_is_told_by_its_ends() {
    let mut shop = shop();
    let healed = shop.faults[0].ended.since(ms(0)).as_millis() as i64;
    shop.logs.extend([
        log("orders", healed, "    ^^^^^^"),
        log("orders", healed + 600, "Exception in thread relay:"),
        log("orders", healed + 601, "    raise error"),
        log("orders", healed + 602, "ConnectionError: closed"),
    ]);
    let story = tell(&shop, &["ref-2"], 2);
    let told = ["Exception in thread relay:", "ConnectionError: closed", "^^^^^^", "raise error"];
    assert_eq!(
        told.map(|line| texts(&story).contains(&line)),
        [true, true, false, false],
        "{:#?}",
        lines(&story)
    );
}
