//! What a configuration may do to a private copy, and not to a namespace that is in use.

use ordeal_core::Config;
use ordeal_core::config::{Problem, TableSource};

pub(super) fn problems(config: &Config) -> Vec<Problem> {
    let wanted = config.command_faults().iter().filter(|fault| config.faults().wants(&fault.fault().kind));
    let faults = wanted.filter_map(|fault| fault.service.as_ref()).map(|service| {
        let name = service.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let message = "if Ordeal were killed, nothing would heal this fault in the attached namespace";
        Problem::new(&service.span, message).help(format!(
            "remove `service`, and start each of its commands with kubectl, as in\n\
             heal = [\"kubectl\", \"exec\", \"${{ORDEAL_POD_{name}}}\", \"--\", ...]"
        ))
    });
    let tables = config.tables().iter().filter_map(|table| match &table.source {
        TableSource::Redis { url, keys, .. }
            if keys.contains('*') && keys.chars().all(|c| "*?".contains(c)) =>
        {
            let message =
                "this would read every key of a Redis that is in use, which blocks its other clients";
            Some(
                Problem::new(&url.span, message)
                    .help("name the keys that the invariants need: keys = \"cart:*\""),
            )
        }
        _ => None,
    });
    faults.chain(tables).collect()
}
