//! The shop's defects, from the finding to the fix. Tests start in the order of their names, and these are the longest.

use ordeal_core::config::Runner::Kubernetes;

use crate::cluster::is_our_own;
use crate::runners::whole_loop;

fn shop(variant: &'static str, kind: &str, property: &str) {
    assert!(is_our_own());
    whole_loop(Kubernetes, variant, kind, property);
}

#[test]
fn the_double_charge_goes_through_the_whole_loop() {
    shop("double_charge", "lose_reply", "charged_once");
}

#[test]
fn the_lost_stock_goes_through_the_whole_loop() {
    shop("lost_stock", "crash_caller", "stock_is_reserved");
}
