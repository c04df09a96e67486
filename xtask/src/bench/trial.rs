//! What a passing trial with a lost message adds to its two passes.

use anyhow::Result;

use super::compose::{Stack, request};
use super::{Bench, Row, median, result_of, seconds, trace};

pub(super) fn measure(bench: &Bench) -> Result<Vec<Row>> {
    bench.extend("shop", "lost.toml", "[faults]\nkinds = ['lose_request', 'lose_reply']\n")?;
    let mut trials = Vec::new();
    for _ in 0..bench.rounds {
        let result = result_of(
            bench.ordeal("shop", "correct").args(["explore", "-clost.toml", "--jobs=1", "--watch=0"]),
            "pass",
        )?;
        let is_at_a_call = |it: &trace::Event| it.fault.as_ref().is_some_and(|line| line.contains(" -> "));
        let events = trace::events(bench, "shop", &result)?;
        trials.extend(trace::spans(&events, is_at_a_call, |it| it.kind == "trial_ended"));
    }

    let stack = Stack::start(bench.folder("shop"), "correct")?;
    let orders = stack.address("orders")?;
    let pass = |name: String| {
        let order = request(&orders, "POST /orders", &format!(r#"{{"ref": "{name}", "qty": 1}}"#))?;
        request(&orders, &format!("GET /orders/{}", order["id"].as_str().unwrap_or_default()), "")
    };
    let both =
        |number| seconds(|| pass(format!("main-{number}")).and_then(|_| pass(format!("recovery-{number}"))));
    let bare = median((0..trials.len()).map(both).collect::<Result<_>>()?)? * 1e3;
    let ours = median(trials)? * 1e3;
    Ok(vec![Row {
        work: "A passing lost-message trial".to_owned(),
        ours: format!("{ours:.0} ms"),
        beside: format!("its two passes: {bare:.0} ms"),
        comparison: format!("{:.0} ms more", ours - bare),
        target: Some(("at most 200 ms more", ours - bare <= 200.0)),
    }])
}
