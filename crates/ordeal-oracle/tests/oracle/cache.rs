//! Judging what has changed gives what judging all would.

use ordeal_core::evidence::Evidence;
use ordeal_core::generator::Random;
use ordeal_core::{Table, Value};
use ordeal_oracle::{Cache, Oracle};

use crate::support::config;

#[test]
fn a_cache_follows_changes_anywhere_in_a_large_table_and_keeps_its_order() {
    let rules = [
        "unique = 'orders.id'",
        "each = 'select id from orders limit 1 offset 2500'\nmust = 'id < 0'",
        "each = 'select count(*) as n, total(id) as all_ids from orders'\nmust = 'n < 0'",
    ];
    let oracles =
        rules.map(|rule| Oracle::new(&config(&format!("[[invariant]]\nname = 'it'\n{rule}"))).unwrap());
    let (mut ids, mut caches) = ((0..4000).collect::<Vec<i64>>(), [(); 3].map(|()| Cache::default()));
    let mut random = Random::new(1, "cache");
    for round in 0..24 {
        let at = random.below(ids.len());
        match round % 6 {
            0 => ids.insert(at, ids[at / 2]),
            1 => ids.retain(|id| *id % 1000 != at as i64 % 1000),
            2 => ids.rotate_left(at),
            3 => drop(ids.splice(at..at, (0..600).map(|it| 10_000 * round + it))),
            4 => ids.push(-round),
            _ => {}
        }
        let rows = ids.iter().map(|id| vec![Value::Integer(*id)]).collect();
        let tables = vec![Ok(Table::new("orders", vec!["id".into()], rows).into())];
        let evidence = Evidence { tables, ..Evidence::default() };
        for (oracle, cache) in oracles.iter().zip(&mut caches) {
            let whole = oracle.check(&evidence);
            assert!(whole[0].judgement.breach().is_some() || round > 0, "{whole:?}");
            assert_eq!(cache.with(oracle, &evidence, |it| it.check()), whole, "round {round}");
        }
    }
}
