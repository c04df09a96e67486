//! How long judging takes: `cargo bench -p ordeal-oracle --no-default-features --bench oracle`.
#![allow(clippy::print_stdout)]

use std::error::Error;
use std::time::Instant;

use ordeal_core::evidence::{Evidence, HistoryRow, Outcome, Phase};
use ordeal_core::{Config, Table, Timestamp, Value};
use ordeal_oracle::{Edit, Judgement, Oracle, story};

const CONFIG: &str = r#"
operation = [{ name = "place_order", request = "POST http://orders:8000/orders/{ref}", let = { ref = "{uuid}" } }]
table = [
    { name = "orders", http = "http://orders:8000/orders" },
    { name = "charges", http = "http://payments:8000/charges" },
    { name = "stock", http = "http://inventory:8000/stock" },
]

[[invariant]]
name = "charged_once"
unique = "charges.order_id"

[[invariant]]
name = "amounts_agree"
agree = ["orders.amount", "charges.amount"]
by = ["id", "order_id"]

[[invariant]]
name = "stock_is_conserved"
conserved = "stock.qty"

[[invariant]]
name = "orders_are_kept"
acknowledged = ["place_order.ref", "orders.ref"]

[[invariant]]
name = "paid_orders_are_charged"
each = """select o.id, o.amount, sum(c.amount) as charged from orders o
          left join charges c on c.order_id = o.id where o.state = 'paid' group by o.id"""
must = "charged = amount"
"#;
const RUNS: usize = 3;
const EDITS: usize = 600;

fn main() -> Result<(), Box<dyn Error>> {
    let config = Config::parse("ordeal.toml", CONFIG)?;
    // On a slow machine a join of a million rows can pass the usual limit.
    let oracle = Oracle::new(&config)?.with_time_limit(std::time::Duration::from_secs(600));
    let mut costs = Vec::new();
    for rows in [10_000, 100_000, 1_000_000] {
        let evidence = shop(rows);
        let judge = || {
            let checked = oracle.check(&evidence);
            assert!(checked.iter().all(|one| matches!(one.judgement, Judgement::Held { .. })), "{checked:?}");
        };
        let cost = (0..if rows < 1_000_000 { RUNS } else { 1 })
            .map(|_| measure(judge))
            .min_by(|a, b| a.cpu.total_cmp(&b.cpu))
            .ok_or("no runs")?;
        let growth = costs.last().map(|last: &Cost| format!(", {:.1} times the last", cost.cpu / last.cpu));
        println!("load and check 5 invariants, {rows} rows a table: {cost}{}", growth.unwrap_or_default());
        costs.push(cost);
    }

    let evidence = shop(1000);
    let mut loaded = oracle.load(&evidence);
    let cost = measure(|| {
        for row in 0..EDITS {
            let edit = match row % 3 {
                0 => Edit::Remove { row },
                1 => Edit::Duplicate { row },
                _ => Edit::Set { row, column: "amount".into(), value: Value::Integer(-1) },
            };
            let checked = loaded.check_with("charges", &edit).unwrap_or_default();
            assert!(checked.iter().any(|one| one.judgement.breach().is_some()), "{edit:?} went unnoticed");
        }
    });
    let [wall, cpu] = [cost.wall, cost.cpu].map(|seconds| EDITS as f64 / seconds);
    println!("edits judged by 3 invariants, 1000 rows a table: {wall:.0} a second, {cpu:.0} a CPU second");

    let evidence = shop(100_000);
    let cost = measure(|| assert!(!story(&config, &evidence, &["order_id=7".into()], 7).entries.is_empty()));
    println!("one story, 100000 rows a table: {cost}");
    Ok(())
}

/// In seconds.
struct Cost {
    wall: f64,
    cpu: f64,
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.3} s, {:.3} s of CPU", self.wall, self.cpu)
    }
}

/// Where the kernel does not tell CPU time, wall time stands in for it.
fn measure(work: impl FnOnce()) -> Cost {
    let on_cpu = || {
        let nanoseconds: f64 =
            std::fs::read_to_string("/proc/self/schedstat").ok()?.split(' ').next()?.parse().ok()?;
        Some(nanoseconds / 1e9)
    };
    let (started, before) = (Instant::now(), on_cpu());
    work();
    let wall = started.elapsed().as_secs_f64();
    Cost { wall, cpu: on_cpu().zip(before).map_or(wall, |(after, before)| after - before) }
}

/// A shop in which every promise holds. References look like UUIDs and come in no order.
fn shop(rows: i64) -> Evidence {
    let reference =
        |id: i64| format!("{:016x}-0000-4000-8000-{id:04x}", id.wrapping_mul(0x1e37_79b9_7f4a_7c15));
    let amount = |id: i64| Value::Decimal(format!("{}.{:02}", id % 500, id % 100));
    let table = |name: &str, columns: &[&str], row: &dyn Fn(i64) -> Vec<Value>| {
        let columns = columns.iter().map(|column| column.to_string()).collect();
        Ok(Table::new(name, columns, (0..rows).map(row).collect()).into())
    };
    let stock = || {
        table("stock", &["sku", "qty"], &|id| vec![Value::Text(format!("sku-{id}")), Value::Integer(id % 9)])
    };
    let operation = |id: i64| HistoryRow {
        seq: id.unsigned_abs() + 1,
        trial: u32::try_from(id).unwrap_or_default(),
        phase: Phase::Main,
        client: 0,
        operation: "place_order".into(),
        service: "orders".into(),
        request: "POST http://orders:8000/orders".into(),
        outcome: Outcome::Ok,
        status: Some(201),
        error: None,
        attempts: 1,
        started: Timestamp(id * 1000),
        ended: Timestamp(id * 1000 + 500),
        trace_id: format!("{id:032x}"),
        values: [("ref".to_owned(), reference(id).into())].into(),
    };
    let order =
        |id| vec![Value::Integer(id), Value::Text(reference(id)), amount(id), Value::Text("paid".into())];
    let charge = |id| vec![Value::Integer(id), Value::Integer(id * 7919 % rows), amount(id * 7919 % rows)];
    Evidence {
        history: (0..rows).map(operation).collect(),
        tables: vec![
            table("orders", &["id", "ref", "amount", "state"], &order),
            table("charges", &["id", "order_id", "amount"], &charge),
            stock(),
        ],
        before: vec![stock()],
        ..Evidence::default()
    }
}
