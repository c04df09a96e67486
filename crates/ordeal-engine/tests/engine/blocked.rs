//! What a call to the outside costs, which the seal has blocked.

use std::time::Duration;

use ordeal_core::{RunResult, Verdict};
use ordeal_engine::fake::{Context, FakeRuntime, Request, Response};
use ordeal_trace::Regression;
use serde_json::{Value as Json, json};
use tokio::time::sleep;

use crate::support::*;

const CONFIG: &str = r#"
app.ready = ["http://shop/health"]
app.recover_within = "3s"
faults.kinds = ["kill", "lose_reply"]

[[operation]]
name = "order"
request = "POST http://shop/orders"
json = { ref = "{uuid}" }
expect = { status = 201 }

[[table]]
name = "entries"
http = "http://ledger/entries"
columns = ["ref"]

[[invariant]]
name = "entered_once"
unique = "entries.ref"
"#;

#[derive(Clone, Copy, Default)]
struct Shop {
    /// A host that it calls by itself, and every how many milliseconds.
    heartbeat: Option<(&'static str, u64)>,
    /// It calls the bank after this many milliseconds for each order, whatever comes of it.
    charges_after: Option<u64>,
    /// It calls the bank once as it starts.
    greets_the_bank: bool,
    /// It calls the bank for its first order only, as behind a circuit breaker.
    charges_once: bool,
    /// It calls the bank when the ledger's reply is lost.
    refunds: bool,
    needs_the_bank: bool,
    /// It calls the ledger again when a reply is lost, which is a defect.
    enters_twice: bool,
    /// Or does so only because the bank, which it asks first, does not answer.
    asks_the_bank: bool,
}

impl Shop {
    fn runtime(self) -> FakeRuntime {
        FakeRuntime::new().service("shop", move |shop, request| self.serve(shop, request)).service(
            "ledger",
            async |ledger, request| {
                if request.line.starts_with("POST") {
                    insert(&ledger, "entries", request.body);
                }
                Response::new(200, rows(&ledger, "entries"))
            },
        )
    }

    async fn serve(self, shop: Context, request: Request) -> Response {
        let is_first = shop.memory(|memory| std::mem::replace(memory, json!("up")).is_null());
        if let Some((host, period)) = self.heartbeat.filter(|_| is_first) {
            let own = shop.clone();
            shop.spawn(async move {
                loop {
                    sleep(Duration::from_millis(period)).await;
                    let _ = own.call(host, "POST /ping", Json::Null).await;
                }
            });
        }
        if is_first && self.greets_the_bank {
            let _ = shop.call("bank.example", "GET /key", Json::Null).await;
        }
        if request.line == "GET /health" {
            return Response::new(200, "ok");
        }
        let bank = async |shop: Context| shop.call("bank.example", "POST /charges", Json::Null).await;
        if let Some(delay) = self.charges_after {
            let own = shop.clone();
            shop.spawn(async move {
                sleep(Duration::from_millis(delay)).await;
                let _ = bank(own).await;
            });
        }
        if self.charges_once && shop.disk(|disk| std::mem::replace(disk, json!("open")).is_null()) {
            let _ = bank(shop.clone()).await;
        }
        if self.needs_the_bank && bank(shop.clone()).await.is_err() {
            return Response::new(502, "no bank");
        }
        let enter = || shop.call("ledger", "POST /entries", request.body.clone());
        if enter().await.is_err() {
            let bank_failed = (self.asks_the_bank || self.refunds) && bank(shop.clone()).await.is_err();
            if self.enters_twice || self.asks_the_bank && bank_failed {
                let _ = enter().await;
            }
        }
        Response::new(201, Json::Null)
    }
}

/// Each destination, and whether it costs the verdict.
fn listed(result: &RunResult) -> Vec<(&str, bool)> {
    assert!(result.blocked.iter().all(|it| it.service == "shop" && it.count > 0));
    result.blocked.iter().map(|it| (it.destination.as_str(), it.costs_verdict)).collect()
}

fn ignoring(host: &str) -> String {
    format!("outside.ignore = ['{host}']\n{CONFIG}")
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_step_causes_costs_the_verdict_until_it_is_ignored() {
    for delay in [0, 400] {
        let shop = Shop { charges_after: Some(delay), ..Shop::default() };
        let result = explore(CONFIG, shop.runtime()).await;
        assert_verdict(&result, Verdict::Inconclusive);
        assert_eq!(listed(&result), [("bank.example:80", true)]);
        for part in
            ["shop -> bank.example:80", r#"allow = ["bank.example:80"]"#, r#"ignore = ["bank.example:80"]"#]
        {
            assert!(result.reasons[0].contains(part), "{:?}", result.reasons);
        }
        let result = explore(&ignoring("bank.example"), shop.runtime()).await;
        assert_verdict(&result, Verdict::Pass);
        assert!(result.blocked[0].ignored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_is_listed_and_costs_nothing() {
    for period in [20, 300, 4_500] {
        let shop = Shop { heartbeat: Some(("metrics.example", period)), ..Shop::default() };
        let result = engine(CONFIG, shop.runtime()).explore(&options(0, Some(12))).await.unwrap();
        assert_verdict(&result, Verdict::Pass);
        assert_eq!(listed(&result), [("metrics.example:80", false)], "{period}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_hides_no_call_to_the_same_host() {
    for period in [50, 300, 2_000] {
        let shop =
            Shop { heartbeat: Some(("bank.example", period)), charges_after: Some(0), ..Shop::default() };
        let result = explore(CONFIG, shop.runtime()).await;
        assert_verdict(&result, Verdict::Inconclusive);
        assert_eq!(listed(&result), [("bank.example:80", true)], "{period}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_the_seal_breaks_is_no_finding_even_if_ignored() {
    for config in [CONFIG.to_owned(), ignoring("bank.example")] {
        let result = explore(&config, Shop { needs_the_bank: true, ..Shop::default() }.runtime()).await;
        assert_verdict(&result, Verdict::Inconclusive);
        assert!(result.reasons[0].starts_with("the app did not work"), "{:?}", result.reasons);
        assert_eq!((listed(&result), result.findings.len()), (vec![("bank.example:80", true)], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_finding_stands_only_if_its_control_had_the_same_calls_blocked() {
    let heartbeat = Some(("metrics.example", 300));
    let defective = Shop { heartbeat, charges_after: Some(0), enters_twice: true, ..Shop::default() };
    assert_eq!(only_finding(&explore(CONFIG, defective.runtime()).await).failure.property, "entered_once");

    let result = explore(CONFIG, Shop { heartbeat, asks_the_bank: true, ..Shop::default() }.runtime()).await;
    assert_verdict(&result, Verdict::Inconclusive);
    assert_eq!(listed(&result), [("bank.example:80", true), ("metrics.example:80", false)]);
    assert_eq!((result.findings.len(), result.unconfirmed.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_regression_is_not_green_while_a_step_is_blocked() {
    let finder = engine(CONFIG, Shop { enters_twice: true, ..Shop::default() }.runtime());
    let found = finder.explore(&options(0, None)).await.unwrap();
    let saved =
        [Regression::of(only_finding(&found), finder.workload().definition("entered_once").unwrap())
            .unwrap()];
    for (charges_after, verdict) in [(None, Verdict::Pass), (Some(0), Verdict::Inconclusive)] {
        let result =
            engine(CONFIG, Shop { charges_after, ..Shop::default() }.runtime()).verify(&saved).await.unwrap();
        assert_eq!((result.verdict, result.regressions[0].verdict), (verdict, verdict));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_at_each_start_hides_no_other_call_to_the_same_host() {
    let greets = Shop { greets_the_bank: true, ..Shop::default() };
    for (shop, verdict) in [
        (greets, Verdict::Pass),
        (Shop { heartbeat: Some(("bank.example", 5_000)), ..greets }, Verdict::Pass),
        (Shop { charges_after: Some(3_500), ..greets }, Verdict::Inconclusive),
        (Shop { charges_once: true, ..greets }, Verdict::Inconclusive),
        (Shop { refunds: true, ..greets }, Verdict::Inconclusive),
    ] {
        let result = explore(CONFIG, shop.runtime()).await;
        assert_verdict(&result, verdict);
        assert_eq!(listed(&result), [("bank.example:80", verdict != Verdict::Pass)]);
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_late_call_nor_one_under_a_fault_hides_behind_a_heartbeat() {
    let mut shops = vec![Shop { charges_after: Some(8_000), ..Shop::default() }];
    for period in [300, 2_000] {
        let beating = Shop { heartbeat: Some(("bank.example", period)), ..Shop::default() };
        shops.extend([Shop { charges_after: Some(8_000), ..beating }, Shop { refunds: true, ..beating }]);
    }
    for shop in shops {
        let result = explore(CONFIG, shop.runtime()).await;
        assert_verdict(&result, Verdict::Inconclusive);
        assert_eq!(listed(&result), [("bank.example:80", true)]);
    }
}
