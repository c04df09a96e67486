//! Points a service's OpenTelemetry SDK at Ordeal.

use std::collections::BTreeMap;

/// For gRPC and for HTTP.
pub(crate) const USUAL_PORTS: [u16; 2] = [4317, 4318];

/// Evidence must be whole and come soon. Ordeal has no use for metrics.
const ALWAYS: [(&str, &str); 8] = [
    ("OTEL_SDK_DISABLED", "false"),
    ("OTEL_TRACES_EXPORTER", "otlp"),
    ("OTEL_LOGS_EXPORTER", "otlp"),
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
    let protocol = environment.get("OTEL_EXPORTER_OTLP_PROTOCOL").cloned();
    let endpoint = |grpc: bool| format!("http://{host}:{}", ports[usize::from(!grpc)]);
    for signal in ["traces", "logs", "metrics"] {
        let variable = |setting| format!("OTEL_EXPORTER_OTLP_{}_{setting}", signal.to_uppercase());
        let chosen = environment.get(&variable("PROTOCOL")).or(protocol.as_ref()).cloned();
        if let Some(own) = environment.get_mut(&variable("ENDPOINT")) {
            let grpc = chosen.map_or(!own.contains("/v1/"), |protocol| protocol == "grpc");
            *own = if grpc { endpoint(grpc) } else { format!("{}/v1/{signal}", endpoint(grpc)) };
        }
    }
    environment
        .insert("OTEL_EXPORTER_OTLP_ENDPOINT".to_owned(), endpoint(protocol.as_deref() == Some("grpc")));
    environment.extend(ALWAYS.map(|(name, value)| (name.to_owned(), value.to_owned())));
    if !environment
        .get("OTEL_RESOURCE_ATTRIBUTES")
        .is_some_and(|attributes| attributes.contains("service.name="))
    {
        environment.entry("OTEL_SERVICE_NAME".to_owned()).or_insert_with(|| service.to_owned());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_endpoint_moves_and_the_protocol_stays() {
        let given = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://collector:4317"),
            ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "https://collector/ingest"),
            ("OTEL_SERVICE_NAME", "mine"),
        ];
        let mut environment = given.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        super::redirect("orders", &mut environment, "ordeal-gateway", super::USUAL_PORTS);
        assert_eq!(environment["OTEL_EXPORTER_OTLP_PROTOCOL"], "grpc");
        assert_eq!(environment["OTEL_EXPORTER_OTLP_ENDPOINT"], "http://ordeal-gateway:4317");
        assert_eq!(environment["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"], "http://ordeal-gateway:4317");
        assert_eq!(environment["OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"], "http://ordeal-gateway:4318/v1/logs");
        assert_eq!(environment["OTEL_SERVICE_NAME"], "mine");
    }
}
