//! The HTTP side of a fake service.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::DuplexStream;

use super::world::World;
use super::{CallFailed, Request};

/// Serves one connection. A request to a service that dies ends it without an answer.
pub(super) async fn serve(world: World, service: String, stream: DuplexStream) {
    let answer = |request| answer(&world, &service, request);
    let server = hyper::server::conn::http1::Builder::new();
    let _ = server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)).await;
}

async fn answer(
    world: &World,
    service: &str,
    request: http::Request<Incoming>,
) -> Result<http::Response<Full<Bytes>>, CallFailed> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| CallFailed)?.to_bytes();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let request = Request {
        line: format!("{} {}", head.method, head.uri),
        headers: head
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
            .collect(),
        body: serde_json::from_slice(&body).unwrap_or_else(|_| text(&body).into()),
    };
    let response = world.handle(service, request).await.ok_or(CallFailed)?;
    let head = http::Response::builder().status(response.status).header("content-type", "application/json");
    let head = response.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
    head.body(Full::new(response.body.to_string().into())).map_err(|_| CallFailed)
}
