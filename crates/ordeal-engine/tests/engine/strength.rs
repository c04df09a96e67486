//! Testing the test.

use ordeal_core::{MutantStatus, Strength, StrengthVerdict};
use ordeal_engine::Exploration;
use ordeal_engine::fake::{FakeRuntime, Response};
use ordeal_faults::Runtime;
use serde_json::{Value as Json, json};

use crate::shop::{self, Variant, shop};
use crate::support::*;

async fn measure(config: &str, app: impl Runtime + 'static) -> Strength {
    engine(config, app).strength(&Exploration::default()).await.unwrap().strength.unwrap()
}

#[track_caller]
fn assert_survivors(strength: &Strength, ids: &[&str]) {
    assert_eq!(strength.survivors.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), ids, "{strength:#?}");
    let verdict =
        if ids.is_empty() { StrengthVerdict::ProtectiveWithinMeasuredScope } else { StrengthVerdict::Weak };
    assert_eq!(strength.verdict, verdict, "{:?}", strength.reasons);
}

fn status(strength: &Strength, id: &str) -> MutantStatus {
    strength.mutants.iter().find(|mutant| mutant.id == id).unwrap().status
}

#[tokio::test(start_paused = true)]
async fn good_checks_are_protective_and_an_idempotent_write_is_equivalent() {
    let strength = measure(&shop::config(), shop(Variant::Correct)).await;
    assert_survivors(&strength, &[]);
    assert_eq!(
        status(&strength, "live:place_order:orders -> payments POST /charges:swallowed"),
        MutantStatus::Killed
    );
    assert_eq!(
        status(&strength, "live:place_order:orders -> payments POST /charges:duplicated"),
        MutantStatus::Equivalent
    );
    assert!(strength.outside_scope.contains(&"in the answer to read_order, nothing checks $.id".to_owned()));
    assert!(strength.idle_invariants.is_empty());
}

#[tokio::test(start_paused = true)]
async fn each_missing_invariant_is_named_and_its_suggestions_close_the_gap() {
    let swallowed = "live:place_order:orders -> payments POST /charges:swallowed";
    for (kept, survivors) in [
        (shop::PAID, &["state:charges:row_duplicated"][..]),
        (
            shop::CHARGED_ONCE,
            &[
                "state:charges:row_lost",
                "state:charges.ref:changed",
                "state:charges.qty:off_by_one",
                swallowed,
            ],
        ),
    ] {
        let config = [shop::OPERATIONS, kept].concat();
        let weak = measure(&config, shop(Variant::Correct)).await;
        assert_survivors(&weak, survivors);
        let pasted: std::collections::BTreeSet<String> =
            weak.survivors.into_iter().map(|it| it.suggestion.unwrap() + "\n").collect();
        assert_survivors(
            &measure(&(config + &pasted.into_iter().collect::<String>()), shop(Variant::Correct)).await,
            &[],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_nothing_checks_is_weak_until_the_suggestion_is_pasted() {
    let config = "[[operation]]\nname = 'echo'\nrequest = 'POST http://api/'\nlet.word = '{string 9}'\njson.word = '{word}'\n";
    let app = FakeRuntime::new().service("api", |_, request| async move {
        Response::new(200, json!({ "state": "{ok}", "said": request.body["word"], "at": format!("{:?}", tokio::time::Instant::now()) }))
    });
    let weak = measure(config, app.clone()).await;
    assert_survivors(&weak, &["response:echo:all_wrong", "response:echo:stale"]);
    let suggestion = weak.survivors[0].suggestion.as_ref().unwrap();
    assert!(
        suggestion.ends_with(r#"expect = { json = { "$.state" = "{{ok}}", "$.said" = "{word}" } }"#),
        "{suggestion}"
    );
    assert_survivors(&measure(&format!("{config}{suggestion}"), app.clone()).await, &[]);

    let excluded = "[[exclude_mutant]]\nid = 'response:echo:all_wrong'\nreason = 'nobody reads it'";
    assert_survivors(&measure(&format!("{config}{excluded}"), app.clone()).await, &["response:echo:stale"]);
    assert_verdict(&explore(config, app).await, ordeal_core::Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn an_offline_survivor_that_a_later_step_notices_is_killed_live() {
    let config =
        shop::config().replace(r#"{ status = 201, json = { "$.ref" = "{ref}" } }"#, "{ status = 201 }");
    let strength = explore(&config, shop(Variant::Correct)).await.strength.unwrap();
    let mutant =
        strength.mutants.iter().find(|mutant| mutant.id == "response:place_order:all_wrong").unwrap();
    assert!(mutant.killed_by.contains(&"read_order.status".to_owned()), "{mutant:?}");
}

#[tokio::test(start_paused = true)]
async fn a_mutant_that_only_takes_away_the_subjects_is_not_caught() {
    let config = r#"
        faults.exclude = ["invariant is_one"]
        operation = [{ name = "read", request = "GET http://api/", expect.json."$[0].n" = 1 }]
        table = [{ name = "items", http = "http://api/" }]
        invariant = [{ name = "is_one", each = "select n from items", must = "n = 1" },
                     { name = "idle", each = "select seq from history", must = "seq > 0" }]"#;
    let strength = measure(
        config,
        FakeRuntime::new().service("api", |_, _| async { Response::new(200, json!([{ "n": 1 }])) }),
    )
    .await;
    assert_survivors(&strength, &["state:items:row_lost", "state:items:row_duplicated"]);
    assert!(strength.survivors[0].detail.as_ref().unwrap().contains("without subjects"));
    assert_eq!(strength.idle_invariants, ["idle"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_no_table_shows_survives() {
    let app = FakeRuntime::new().service("mail", |_, _| async { Response::new(200, Json::Null) }).service(
        "api",
        |service, _| async move {
            Response::new(
                if service.call("mail", "POST /send", Json::Null).await.is_ok() { 200 } else { 503 },
                "sent",
            )
        },
    );
    let strength = measure(
        "operation = [{ name = 'send', request = 'POST http://api/', expect.json.'$' = 'sent' }]",
        app,
    )
    .await;
    assert_survivors(
        &strength,
        &["live:send:api -> mail POST /send:swallowed", "live:send:api -> mail POST /send:duplicated"],
    );
}

#[tokio::test(start_paused = true)]
async fn it_is_never_protective_with_a_failing_or_missing_cell() {
    assert_eq!(measure(&shop::config(), shop(Variant::DoubleCharge)).await.verdict, StrengthVerdict::Weak);
    let short = engine(&shop::config(), shop(Variant::Correct)).strength(&options(0, Some(6))).await.unwrap();
    assert_verdict(&short, ordeal_core::Verdict::Inconclusive);
    let strength = short.strength.unwrap();
    assert_eq!(strength.verdict, StrengthVerdict::Inconclusive);
    assert!(short.reasons[0].contains("time ran out"), "{:?}", short.reasons);
}
