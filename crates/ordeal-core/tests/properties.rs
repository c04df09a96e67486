//! What holds of every template and every signature.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

use ordeal_core::generator::{Generator, Random};
use ordeal_core::template::{Scope, Template};
use ordeal_core::{Failure, Fault, FaultKind, Signature, Target};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;

/// Gives every variable this text, and has no environment.
struct Everywhere(String);

impl Scope for Everywhere {
    fn variable(&mut self, _: &str) -> Option<Json> {
        Some(self.0.as_str().into())
    }

    fn environment(&mut self, _: &str) -> Option<String> {
        None
    }

    fn generate(&mut self, generator: &Generator) -> Json {
        generator.generate(&mut Random::new(0, ""))
    }
}

/// Text that is thick with the syntax of templates.
const TRICKY: &str = r"([{}$ .|é]|\$\{|HOME|uuid|int 1\.\.3|text |string |choice ){0,10}";

fn render(source: &str, value: &str) -> String {
    Template::parse(source).unwrap().render(&mut Everywhere(value.to_owned())).unwrap()
}

fn fault() -> impl Strategy<Value = Fault> {
    let kind = prop::sample::select(FaultKind::BUILT_IN);
    (kind, "[ab]", "[ab]", "GET /[ab]", 0..3).prop_map(|(kind, caller, callee, call, target)| match target {
        0 => Fault::on_service(kind, caller),
        1 => Fault::on_link(kind, caller, callee),
        _ => Fault::on_call(kind, caller, callee, call),
    })
}

fn signature(property: &str, mismatch: &str, operation: &str, fault: &Fault) -> Signature {
    let failure = Failure::new(property, mismatch);
    Signature::new(&failure, operation, fault)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn escaped_text_comes_back_and_reads_nothing(text in TRICKY) {
        prop_assert_eq!(render(&Template::escape(&text), "a value"), text);
    }

    #[test]
    fn a_value_is_never_read_as_a_template(value in TRICKY) {
        prop_assert_eq!(render("<{a}|{text b}>", &value), format!("<{value}|{value}>"));
    }

    #[test]
    fn any_text_is_refused_or_fills_in_unless_it_names_the_environment(source in TRICKY) {
        if let Ok(template) = Template::parse(&source) {
            prop_assert_eq!(template.source(), &source);
            let filled = template.render(&mut Everywhere(String::new()));
            prop_assert_eq!(filled.is_ok(), template.environment().next().is_none());
        }
    }

    #[test]
    fn a_generated_number_is_within_its_range(a: i64, b: i64) {
        let (low, high) = (a.min(b), a.max(b));
        let number: i64 = render(&format!("{{int {low}..{high}}}"), "").parse().unwrap();
        prop_assert!((low..=high).contains(&number));
    }

    #[test]
    fn a_signature_holds_no_ordinal_replica_or_value(fault in fault(), nth in 2..99u32, seen in ".{1,9}") {
        let target = match fault.target.clone() {
            Target::Call(call) => Target::Call(call.with_nth(nth)),
            Target::Service { service } => Target::Service { service: format!("{service}#{nth}") },
            other => other,
        };
        let plain = signature("paid", "differs", "buy", &fault);
        let mut failure = Failure::new("paid", "differs");
        (failure.summary, failure.actual, failure.keys) = (seen.clone(), seen.clone(), vec![seen]);
        prop_assert!(plain.describes(&failure));
        prop_assert_eq!(Signature::new(&failure, "buy", &Fault::new(fault.kind, target)), plain);
    }

    #[test]
    fn changing_any_part_changes_the_id(fault in fault(), other in fault()) {
        let id = signature("paid", "differs", "buy", &fault).id();
        prop_assert_ne!(&signature("paid.", "differs", "buy", &fault).id(), &id);
        prop_assert_ne!(&signature("paid", "missing", "buy", &fault).id(), &id);
        prop_assert_ne!(&signature("paid", "differs", "sell", &fault).id(), &id);
        prop_assert_eq!(signature("paid", "differs", "buy", &other).id() == id, other == fault);
    }

    #[test]
    fn an_id_is_a_plain_file_name_and_survives_storing(property in r"[-./\\:$ é\na-z]{0,80}", fault in fault()) {
        let signature = signature(&property, "differs", "buy", &fault);
        let id = signature.id();
        prop_assert!(id.len() < 64 && !id.starts_with('-'));
        prop_assert!(id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
        let stored: Signature = serde_json::from_str(&serde_json::to_string(&signature).unwrap()).unwrap();
        prop_assert_eq!(stored.id(), id);
    }
}
