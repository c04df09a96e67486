//! Points a service's OpenTelemetry SDK at Ordeal.

use std::collections::BTreeMap;

/// For gRPC and for HTTP.
pub(crate) const USUAL_PORTS: [u16; 2] = [4317, 4318];

const TRACES_EXPORTER: &str = "OTEL_TRACES_EXPORTER";
const LOGS_EXPORTER: &str = "OTEL_LOGS_EXPORTER";

/// Evidence must be whole and come soon. Ordeal has no use for metrics.
const ALWAYS: [(&str, &str); 6] = [
    ("OTEL_SDK_DISABLED", "false"),
    ("OTEL_METRICS_EXPORTER", "none"),
    ("OTEL_TRACES_SAMPLER", "always_on"),
    ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ("OTEL_BLRP_SCHEDULE_DELAY", "50"),
    ("OTEL_EXPORTER_OTLP_INSECURE", "true"),
];

/// Changes a service's whole environment, its image's included. The protocol stays the service's choice;
/// where that is made in code, the port does not matter, since both accept either protocol.
pub(crate) fn redirect(
    service: &str,
    environment: &mut BTreeMap<String, String>,
    host: &str,
    ports: [u16; 2],
) {
    let endpoint = |grpc: bool| format!("http://{host}:{}", ports[usize::from(!grpc)]);
    // An SDK takes an empty variable as unset, and reads a choice in any case.
    let get = |name: &str| environment.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let uses_grpc = |name: &str| get(name).map(|protocol| protocol.eq_ignore_ascii_case("grpc"));
    let all_use_grpc = uses_grpc("OTEL_EXPORTER_OTLP_PROTOCOL");

    let mut changes = Vec::from(ALWAYS.map(|(name, value)| (name.to_owned(), value.to_owned())));
    // Python takes `otlp` for gRPC, and gives up all tracing if an exporter that is named is not installed.
    let chosen = |name: &str| {
        let mut exporters = get(name)?.split(',').map(str::trim);
        exporters.find(|exporter| *exporter == "otlp" || exporter.starts_with("otlp_"))
    };
    for (own, other) in [(TRACES_EXPORTER, LOGS_EXPORTER), (LOGS_EXPORTER, TRACES_EXPORTER)] {
        changes.push((own.to_owned(), chosen(own).or(chosen(other)).unwrap_or("otlp").to_owned()));
    }
    changes.push(("OTEL_EXPORTER_OTLP_ENDPOINT".to_owned(), endpoint(all_use_grpc == Some(true))));
    for signal in ["traces", "logs", "metrics"] {
        let variable = |setting| format!("OTEL_EXPORTER_OTLP_{}_{setting}", signal.to_uppercase());
        if let Some(own) = get(&variable("ENDPOINT")) {
            let grpc = uses_grpc(&variable("PROTOCOL")).or(all_use_grpc).unwrap_or(!has_path(own));
            let moved = if grpc { endpoint(grpc) } else { format!("{}/v1/{signal}", endpoint(grpc)) };
            changes.push((variable("ENDPOINT"), moved));
        }
    }
    for scope in ["", "TRACES_", "LOGS_", "METRICS_"] {
        let [compression, insecure] =
            ["COMPRESSION", "INSECURE"].map(|setting| format!("OTEL_EXPORTER_OTLP_{scope}{setting}"));
        if get(&compression).is_some_and(|kind| !kind.eq_ignore_ascii_case("none")) {
            changes.push((compression, "gzip".to_owned()));
        }
        if get(&insecure).is_some() {
            changes.push((insecure, "true".to_owned()));
        }
    }
    if get("OTEL_SERVICE_NAME").is_none() && !get("OTEL_RESOURCE_ATTRIBUTES").is_some_and(names_service) {
        changes.push(("OTEL_SERVICE_NAME".to_owned(), service.to_owned()));
    }
    // An SDK that has such a file ignores all other variables, and would export to the user's real endpoint.
    let files =
        ["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"].into_iter().filter(|name| get(name).is_some());
    changes.extend(files.map(|name| (name.to_owned(), String::new())));
    environment.extend(changes);
}

/// An endpoint for gRPC has none.
fn has_path(url: &str) -> bool {
    url.split_once("://").map_or(url, |(_, rest)| rest).trim_matches('/').contains('/')
}

fn names_service(attributes: &str) -> bool {
    attributes.split(',').filter_map(|pair| pair.split_once('=')).any(|(key, _)| key.trim() == "service.name")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
    const OVER_GRPC: &str = "http://ordeal-gateway:4317";
    const OVER_HTTP: &str = "http://ordeal-gateway:4318/v1/traces";

    fn redirected(given: &[(&str, &str)]) -> BTreeMap<String, String> {
        let mut environment = given.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        redirect("orders", &mut environment, "ordeal-gateway", USUAL_PORTS);
        environment
    }

    #[test]
    fn every_endpoint_moves_and_the_protocol_stays() {
        let environment = redirected(&[
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            (TRACES_ENDPOINT, "https://collector:4317"),
            ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "https://collector/ingest"),
            ("OTEL_SERVICE_NAME", "mine"),
        ]);
        assert_eq!(environment["OTEL_EXPORTER_OTLP_PROTOCOL"], "grpc");
        assert_eq!(environment["OTEL_EXPORTER_OTLP_ENDPOINT"], OVER_GRPC);
        assert_eq!(environment[TRACES_ENDPOINT], OVER_GRPC);
        assert_eq!(environment["OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"], "http://ordeal-gateway:4318/v1/logs");
        assert_eq!(environment["OTEL_SERVICE_NAME"], "mine");
    }

    #[test]
    fn the_choice_of_an_otlp_exporter_stays_and_serves_both_signals() {
        const HTTP: &str = "otlp_proto_http";
        for (given, expected) in [
            ([HTTP, "none"], [HTTP, HTTP]),
            (["", "console, otlp_proto_http"], [HTTP, HTTP]),
            (["otlp_proto_grpc", HTTP], ["otlp_proto_grpc", HTTP]),
            (["zipkin", "otlp/stdout"], ["otlp", "otlp"]),
        ] {
            let environment = redirected(&[(TRACES_EXPORTER, given[0]), (LOGS_EXPORTER, given[1])]);
            assert_eq!([&environment[TRACES_EXPORTER], &environment[LOGS_EXPORTER]], expected);
        }
    }

    #[test]
    fn an_empty_variable_is_unset() {
        let environment = redirected(&[(TRACES_ENDPOINT, ""), ("OTEL_SERVICE_NAME", "")]);
        assert_eq!([&environment[TRACES_ENDPOINT], &environment["OTEL_SERVICE_NAME"]], ["", "orders"]);
    }

    #[test]
    fn the_protocol_is_read_in_any_case_or_else_guessed_from_the_path() {
        let endpoints = [
            ("GRPC", "http://collector"),
            ("", "http://collector:4317/"),
            ("", "collector:4317"),
            ("", "https://collector/ingest"),
        ]
        .map(|(protocol, endpoint)| {
            let given = [("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), (TRACES_ENDPOINT, endpoint)];
            redirected(&given)[TRACES_ENDPOINT].clone()
        });
        assert_eq!(endpoints, [OVER_GRPC, OVER_GRPC, OVER_GRPC, OVER_HTTP]);
    }

    #[test]
    fn only_the_attribute_service_name_names_a_service() {
        let is_named = |attributes| {
            !redirected(&[("OTEL_RESOURCE_ATTRIBUTES", attributes)]).contains_key("OTEL_SERVICE_NAME")
        };
        assert_eq!(["a=b, service.name = mine", "peer.service.name=db"].map(is_named), [true, false]);
    }

    #[test]
    fn settings_that_the_receiver_cannot_follow_are_replaced() {
        let given = [
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "deflate"),
            ("OTEL_EXPORTER_OTLP_LOGS_COMPRESSION", "none"),
            ("OTEL_EXPORTER_OTLP_TRACES_INSECURE", "false"),
            ("OTEL_CONFIG_FILE", "/etc/otel.yaml"),
        ];
        let environment = redirected(&given);
        assert_eq!(given.map(|(name, _)| &environment[name]), ["gzip", "none", "true", ""]);
    }
}
