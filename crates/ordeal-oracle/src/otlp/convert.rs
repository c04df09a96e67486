//! OTLP messages as rows of `spans` and `logs`.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::Span as SentSpan;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use ordeal_core::evidence::Span;
use ordeal_core::{LogLine, Timestamp};
use serde_json::{Map, Value as Json};

pub(super) fn spans(export: ExportTraceServiceRequest) -> impl Iterator<Item = Span> {
    export.resource_spans.into_iter().flat_map(|batch| {
        let service = service(batch.resource);
        batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(move |sent| span(&service, sent))
    })
}

pub(super) fn logs(export: ExportLogsServiceRequest) -> impl Iterator<Item = LogLine> {
    export.resource_logs.into_iter().flat_map(|batch| {
        let service = service(batch.resource);
        batch.scope_logs.into_iter().flat_map(|scope| scope.log_records).map(move |sent| log(&service, sent))
    })
}

fn service(resource: Option<Resource>) -> String {
    match fields(resource.unwrap_or_default().attributes).remove("service.name") {
        Some(Json::String(name)) => name,
        _ => "unknown_service".to_owned(),
    }
}

fn span(service: &str, sent: SentSpan) -> Span {
    let kind = match sent.kind() {
        SpanKind::Server => "server",
        SpanKind::Client => "client",
        SpanKind::Producer => "producer",
        SpanKind::Consumer => "consumer",
        SpanKind::Internal | SpanKind::Unspecified => "internal",
    };
    let sent_status = sent.status.unwrap_or_default();
    let status = match sent_status.code() {
        StatusCode::Ok => "ok",
        StatusCode::Error => "error",
        StatusCode::Unset => "unset",
    };
    let mut attributes = fields(sent.attributes);
    if !sent_status.message.is_empty() {
        attributes.entry("otel.status_description").or_insert(sent_status.message.into());
    }
    Span {
        service: service.to_owned(),
        name: sent.name,
        kind: kind.to_owned(),
        trace_id: hex::encode(sent.trace_id),
        span_id: hex::encode(sent.span_id),
        parent_id: id(&sent.parent_span_id),
        status: status.to_owned(),
        started: timestamp(sent.start_time_unix_nano),
        ended: timestamp(sent.end_time_unix_nano),
        attributes,
    }
}

fn log(service: &str, sent: LogRecord) -> LogLine {
    let level = match sent.severity_number {
        number @ 1..=24 => {
            Some(["trace", "debug", "info", "warn", "error", "fatal"][(number as usize - 1) / 4].to_owned())
        }
        _ => Some(sent.severity_text.to_lowercase()).filter(|text| !text.is_empty()),
    };
    let mut line = Map::new();
    line.insert("level".to_owned(), level.into());
    line.insert("message".to_owned(), json(sent.body));
    line.insert("trace_id".to_owned(), id(&sent.trace_id).into());
    line.insert("span_id".to_owned(), id(&sent.span_id).into());
    if !sent.event_name.is_empty() {
        line.insert("event.name".to_owned(), sent.event_name.into());
    }
    for (name, value) in fields(sent.attributes) {
        if line.get(&name).is_none_or(Json::is_null) {
            line.insert(name, value);
        }
    }
    let written = [sent.time_unix_nano, sent.observed_time_unix_nano].into_iter().find(|&nanos| nanos != 0);
    LogLine::new(
        service,
        "otlp",
        written.map_or_else(|| SystemTime::now().into(), timestamp),
        Json::Object(line).to_string(),
    )
}

/// An id that is empty or all zeros stands for none.
fn id(bytes: &[u8]) -> Option<String> {
    bytes.iter().any(|&byte| byte != 0).then(|| hex::encode(bytes))
}

fn timestamp(nanos: u64) -> Timestamp {
    Timestamp((nanos / 1_000).cast_signed())
}

fn fields(pairs: Vec<KeyValue>) -> Map<String, Json> {
    pairs.into_iter().map(|pair| (pair.key, json(pair.value))).collect()
}

fn json(value: Option<AnyValue>) -> Json {
    use any_value::Value as Sent;
    match value.and_then(|any| any.value) {
        Some(Sent::StringValue(text)) => text.into(),
        Some(Sent::BoolValue(flag)) => flag.into(),
        Some(Sent::IntValue(whole)) => whole.into(),
        Some(Sent::DoubleValue(real)) if real.is_finite() => real.into(),
        Some(Sent::DoubleValue(real)) => real.to_string().replace("inf", "Infinity").into(),
        Some(Sent::ArrayValue(list)) => list.values.into_iter().map(|item| json(Some(item))).collect(),
        Some(Sent::KvlistValue(list)) => fields(list.values).into(),
        Some(Sent::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        // An index into a string table, which only profiles have.
        Some(Sent::StringValueStrindex(_)) | None => Json::Null,
    }
}
