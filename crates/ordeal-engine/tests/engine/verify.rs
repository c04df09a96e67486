//! When a regression is red, green, or neither.

use ordeal_core::{Replay, Target, Verdict, Verification};
use ordeal_engine::fake::{FakeRuntime, Response};
use ordeal_trace::Regression;

use crate::shop::{self, Variant, shop};
use crate::support::*;

async fn double_charge() -> Regression {
    let engine = engine(&shop::config(), shop(Variant::DoubleCharge));
    let mut options = options(0, None);
    options.fail_fast = true;
    let result = engine.explore(&options).await.unwrap();
    saved(&engine, &result)
}

async fn check(
    regression: &Regression,
    config: &str,
    variant: Variant,
    verdict: Verdict,
    said: &str,
) -> Verification {
    let mut result = engine(config, shop(variant)).verify(std::slice::from_ref(regression)).await.unwrap();
    assert_verdict(&result, verdict);
    let verification = result.regressions.remove(0);
    assert!(verification.verdict == verdict && verification.detail.contains(said), "{verification:?}");
    verification
}

#[tokio::test(start_paused = true)]
async fn it_is_red_until_the_defect_is_fixed() {
    let (regression, config) = (double_charge().await, shop::config());
    let red = check(&regression, &config, Variant::DoubleCharge, Verdict::Fail, "still breaks").await;
    assert_eq!(red.replay, Replay { attempted: 3, reproduced: 3 });
    let green = check(&regression, &config, Variant::Correct, Verdict::Pass, "fired").await;
    assert_eq!(green.replay, Replay { attempted: 5, reproduced: 0 });
}

#[tokio::test(start_paused = true)]
async fn a_rare_defect_gets_more_attempts() {
    let mut regression = double_charge().await;
    regression.replay.reproduced = 1;
    assert_eq!(
        check(&regression, &shop::config(), Variant::Correct, Verdict::Pass, "").await.replay.attempted,
        32
    );
}

#[tokio::test(start_paused = true)]
async fn a_different_failure_is_no_fix() {
    let mut regression = double_charge().await;
    regression.plan.trials_mut()[0].faults_mut()[0].fault.kind = ordeal_core::FaultKind::LoseRequest;
    check(&regression, &shop::config(), Variant::Optimistic, Verdict::Fail, "a different failure").await;
}

#[tokio::test(start_paused = true)]
async fn when_its_call_is_gone_the_operation_is_swept() {
    let (regression, config) = (double_charge().await, shop::config());
    check(&regression, &config, Variant::OtherCall, Verdict::Pass, "is gone").await;
    check(&regression, &config, Variant::OtherCallDoubleCharge, Verdict::Fail, "still breaks").await;
    let without_paid = [shop::OPERATIONS, shop::CHARGED_ONCE].concat();
    check(&regression, &without_paid, Variant::NoCalls, Verdict::Inconclusive, "did not fire").await;
}

#[tokio::test(start_paused = true)]
async fn weakening_the_configuration_is_no_fix() {
    let (regression, config) = (double_charge().await, shop::config());
    for (edited, verdict, said) in [
        (
            config.replace(
                "unique = \"charges.ref\"",
                "each = 'select ref from charges'\nmust = 'ref is not null'",
            ),
            Verdict::Inconclusive,
            "edited",
        ),
        (config.replace(shop::CHARGED_ONCE, ""), Verdict::Inconclusive, "removed"),
        (config.replace("place_order", "buy"), Verdict::Inconclusive, "no longer"),
        (config.clone() + "[faults]\nspare = ['payments']", Verdict::Inconclusive, "spared"),
        (config.replace("retry = 1", ""), Verdict::Fail, "still breaks"),
    ] {
        check(&regression, &edited, Variant::DoubleCharge, verdict, said).await;
    }
    let elsewhere = config.replace("{int 1..9}", "{int 1..1}");
    check(
        &regression,
        &elsewhere,
        Variant::Correct,
        Verdict::Inconclusive,
        "one of its requests has been edited",
    )
    .await;
    let with_values = format!("{config}\n[values]\ntenant = 'other'");
    check(&regression, &with_values, Variant::Correct, Verdict::Inconclusive, "one of its requests").await;
    let reworded =
        config.replace("name = \"charged_once\"", "# why\nname = \"charged_once\"\npromise = 'Once'");
    check(&regression, &reworded, Variant::Correct, Verdict::Pass, "fired").await;
}

#[tokio::test(start_paused = true)]
async fn a_replay_counts_matches_and_does_not_pass_when_its_fault_missed() {
    let Regression { plan, signature, .. } = double_charge().await;
    for (variant, verdict, reproduced) in [
        (Variant::DoubleCharge, Verdict::Fail, 5),
        (Variant::Correct, Verdict::Pass, 0),
        (Variant::OtherCall, Verdict::Inconclusive, 0),
    ] {
        let result = engine(&shop::config(), shop(variant)).replay(&plan, Some(&signature), 5).await.unwrap();
        assert_verdict(&result, verdict);
        assert_eq!(result.replay, Some(Replay { attempted: 5, reproduced }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pair_whose_second_fault_missed_is_never_green() {
    let config = shop::config() + "[faults]\nkinds = ['lose_request']";
    let engine = engine(&config, shop(Variant::GivesUpAtLast));
    let result = engine.explore(&options(0, Some(10))).await.unwrap();
    let mut regression =
        Regression::of(&result.findings[0], engine.workload().definition("paid").unwrap()).unwrap();
    let Target::Call(second) = &mut regression.plan.trials_mut()[0].faults_mut()[1].fault.target else {
        panic!()
    };
    second.nth = 9;
    check(&regression, &config, Variant::GivesUpAtLast, Verdict::Inconclusive, "did not fire").await;
}

#[tokio::test(start_paused = true)]
async fn an_accepted_failure_hides_no_other() {
    let also = "[[invariant]]\nname = 'late'\nwithin = '2s'\nunique = 'charges.ref'\n";
    let accepted = format!("{}[[accept]]\nproperty = 'charged_once'\nreason = 'known'\n", shop::config());
    let regression = double_charge().await;
    check(&regression, &accepted, Variant::DoubleCharge, Verdict::Pass, "accepted: known").await;
    check(&regression, &(accepted + also), Variant::DoubleCharge, Verdict::Fail, "a different failure").await;
}

#[tokio::test(start_paused = true)]
async fn a_shorter_hold_is_no_fix() {
    let config = |hold: &str| {
        format!(
            "faults = {{ kinds = ['pause'], hold = '{hold}' }}\noperation = [{{ name = 'read', request = 'GET http://api/', expect.json.'$' = true }}]"
        )
    };
    let app = FakeRuntime::new().service("store", |_, _| async { Response::new(200, 1) });
    let app = app.service("api", |service, _| async move {
        Response::new(200, service.call("store", "GET /", 0.into()).await.is_ok())
    });
    let patient = engine(&config("3s"), app.clone());
    let found = patient.explore(&options(0, None)).await.unwrap();
    let regression =
        Regression::of(only_finding(&found), patient.workload().definition("read.$").unwrap()).unwrap();
    assert_verdict(&engine(&config("100ms"), app).verify(&[regression]).await.unwrap(), Verdict::Fail);
}

/// Saved regressions hold these digests. If one changes, every regression of that kind reads "edited".
#[test]
fn the_definition_of_each_kind_of_property_never_changes() {
    let config = r#"
        [[operation]]
        name = "write"
        request = "GET http://api/"
        let = { id = "{uuid}" }
        expect = { status = 201, json = { "$.id" = "{id}" }, headers = { etag = "a" }, contains = "ok", within = "1s" }
        [[operation]]
        name = "count"
        service = "api"
        run = ["wc"]
        expect = { text = "1" }
    "#;
    let tables = [
        r#"postgres = "postgres://app@api/db""#,
        r#"mysql = "mysql://app@api/db""#,
        r#"sqlite = "api:/data.db""#,
        r#"redis = "redis://api", keys = "job:*""#,
        r#"http = "http://api/", rows = "$.rows[*]", paging = { page = "page" }"#,
        r#"service = "api", run = ["dump"], format = "csv""#,
    ];
    let rules = [
        r#"each = "select id from t0", must = "id > 0", within = "2s""#,
        r#"unique = "t1.id""#,
        r#"agree = ["t1.n", "t2.n"], by = "id""#,
        r#"included = ["t3.key", "t4.id"]"#,
        r#"conserved = ["t5.n"], total = 7"#,
        r#"acknowledged = ["write.id", "t0.id"]"#,
    ];
    let list = |prefix: &str, items: &[&str]| -> String {
        items
            .iter()
            .zip(0..)
            .map(|(item, number)| format!("{{ name = '{prefix}{number}', {item} }},"))
            .collect()
    };
    let config = format!("table = [{}]\ninvariant = [{}]\n{config}", list("t", &tables), list("i", &rules));
    let engine = engine(&config, FakeRuntime::new().service("api", |_, _| async { Response::new(200, "") }));
    let workload = engine.workload();
    let properties = workload.config().properties(["write", "count"]);
    let digests: Vec<String> =
        properties.iter().map(|it| format!("{it} {}", workload.definition(it).unwrap())).collect();
    assert_eq!(
        digests,
        [
            "write.status 727519fe1bc4fe63",
            "write.$.id 92aad290988432f9",
            "write.header etag 2a3c5c40d9ee1088",
            "write.contains ok eaace83f05db01fa",
            "count.exit 295ff6b7da4a075a",
            "count.text b511ea8c2d40618b",
            "i0 771bb00460d963c8",
            "i1 07368f6835290df5",
            "i2 ceced2e14b6f955b",
            "i3 f16323814c7eb885",
            "i4 ecdda3c8911e3241",
            "i5 e223e677085f3efc",
            "recovers e62f37c8d2455683"
        ]
    );
}
