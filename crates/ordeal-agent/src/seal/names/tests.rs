use super::Wanted::{Ipv4, Ipv6, Other};
use super::*;

const DOCKER: &str = "nameserver 127.0.0.11\nsearch corp.example\noptions ndots:0\n";
const POD: &str = "nameserver 10.96.0.10\nsearch copy.svc.cluster.local svc.cluster.local cluster.local corp.example\noptions ndots:5\n";

fn names(resolv_conf: &str, allow: &[(&str, Option<u16>)]) -> Names {
    let mut names = Names::new(resolv_conf, "192.0.2.9 Host.Internal # the host\n", resolv_conf == POD);
    names.seal.allow = allow.iter().map(|(host, port)| ((*host).to_owned(), *port)).collect();
    names.own.insert("payments".to_owned());
    names.peers.push(at("192.0.2.2"));
    names
}

fn at(address: &str) -> IpAddr {
    address.parse().unwrap()
}

fn forward(host: &str) -> Lookup {
    Lookup::Forward(host.to_owned())
}

/// The host that a call would be counted under.
fn blocked(names: &mut Names, name: &str) -> String {
    let Lookup::Block { host, placeholder: Some(address) } = names.decide(name, Ipv4) else {
        panic!("{name}")
    };
    assert!(!names.allows_address(address, Some(443)));
    assert_eq!(names.host_at(address), host);
    host
}

#[test]
fn docker_is_asked_only_what_it_answers_by_itself() {
    let mut names = names(DOCKER, &[]);
    assert_eq!(names.decide("payments", Ipv4), forward("payments"));
    assert_eq!(names.decide("2.2.0.192.in-addr.arpa", Other), forward("2.2.0.192.in-addr.arpa"));
    for wanted in [Ipv6, Other] {
        assert_eq!(names.decide("payments", wanted), Lookup::Answer(Vec::new()));
    }
    for name in ["_grpc_config.payments", "payments.corp.example", "3.2.0.192.in-addr.arpa"] {
        assert_eq!(names.decide(name, Other), Lookup::NoSuchName, "{name}");
    }
    assert_eq!(blocked(&mut names, "api.example"), "api.example");
    assert_eq!(blocked(&mut names, "payments.corp.example"), "payments.corp.example");
}

#[test]
fn an_allowed_name_opens_its_addresses_at_its_port() {
    let mut names =
        names(DOCKER, &[("api.example", Some(443)), ("*.files.example", None), ("host.internal", None)]);
    assert_eq!(names.decide("api.example", Ipv4), forward("api.example"));
    assert_eq!(names.decide("_db._tcp.a.files.example", Other), forward("a.files.example"));
    assert_eq!(blocked(&mut names, "files.example"), "files.example");
    assert!(!names.allows_address(at("192.0.2.7"), Some(443)));
    names.learn("api.example", at("192.0.2.7"));
    let allowed = [Some(443), Some(80), None].map(|port| names.allows_address(at("192.0.2.7"), port));
    assert_eq!(allowed, [true, false, false]);
    assert_eq!(names.host_at(at("192.0.2.7")), "api.example");
    assert!(names.allows_address(at("192.0.2.9"), None));
}

#[test]
fn a_pod_s_search_domains_are_no_part_of_a_blocked_name() {
    for meant in ["api.example", "db.corp.example"] {
        let mut names = names(POD, &[]);
        let first = format!("{meant}.copy.svc.cluster.local");
        assert_eq!(names.decide(&first, Ipv4), forward(&first));
        assert_eq!(blocked(&mut names, &format!("{meant}.corp.example")), meant);
    }
}

#[test]
fn a_service_without_pods_is_no_outside_host() {
    let mut names = names(POD, &[]);
    for name in [
        "payments",
        "payments.corp.example",
        "db-0.payments",
        "db.copy",
        "db.copy.svc.cluster.local.corp.example",
    ] {
        assert_eq!(names.decide(name, Ipv4), Lookup::NoSuchName, "{name}");
    }
    assert_eq!(blocked(&mut names, "api.payments"), "api.payments");
}

#[test]
fn a_cluster_s_names_for_other_things_stay_blocked() {
    let mut names = names(POD, &[("cache.team", None)]);
    names.seal.aliases.push(("bank.copy.svc".to_owned(), "API.example.".to_owned()));
    assert_eq!(blocked(&mut names, "bank.copy.svc.cluster.local"), "api.example");
    names.learn("db.team.svc.cluster.local", at("192.0.2.20"));
    names.learn("cache.team.svc.cluster.local", at("192.0.2.21"));
    assert!(
        !names.allows_address(at("192.0.2.20"), Some(1)) && names.allows_address(at("192.0.2.21"), Some(1))
    );
}

#[test]
fn a_search_domain_that_is_tried_first_is_no_part_of_a_blocked_name() {
    let mut names = names("search ci.example\noptions ndots:5\n", &[]);
    assert_eq!(blocked(&mut names, "api.pay.example.ci.example"), "api.pay.example");
}

#[test]
fn the_name_of_a_replaced_instance_is_no_outside_host() {
    let mut names = names(DOCKER, &[]);
    names.set_own(HashSet::new());
    assert_eq!(names.decide("payments", Ipv4), Lookup::NoSuchName);
}

#[test]
fn a_new_instance_that_is_no_peer_yet_is_no_outside_host() {
    for (resolv_conf, own, other) in [
        (DOCKER, "payments", "api.example"),
        (POD, "db-0.db.copy.svc.cluster.local", "db.team.svc.cluster.local"),
    ] {
        let mut names = names(resolv_conf, &[]);
        names.learn(own, at("192.0.2.30"));
        names.learn(other, at("192.0.2.31"));
        assert!(names.is_of_own_service(at("192.0.2.30")) && !names.is_of_own_service(at("192.0.2.31")));
    }
}
