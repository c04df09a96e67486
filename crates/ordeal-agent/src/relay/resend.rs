//! Delivers a duplicate or a late request on a connection of its own.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::end::End;
use super::outbox::Item;
use super::tls::Offer;
use super::{Callee, Relay};
use crate::Firing;
use crate::protocol::{Conversation, Event, Samples, Side};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// A callee, and the TLS that the first connection had with it.
type Route = (Callee, Option<Offer>);

pub(super) async fn resend(relay: &Relay, route: Route, request: Bytes, what: &str) -> Firing {
    match tokio::time::timeout(ANSWER_WITHIN, exchange(relay, route, request)).await {
        Ok(Ok(Some(status))) => Firing::Fired(format!("{what} was answered with {status}")),
        Ok(Ok(None)) | Err(_) => Firing::Partly(format!("{what} got no answer")),
        Ok(Err(cause)) => Firing::Partly(format!("{what} failed: {cause}")),
    }
}

async fn exchange(relay: &Relay, (callee, offer): Route, request: Bytes) -> io::Result<Option<String>> {
    let mut end = End::new(callee.dial(relay).await?);
    if let Some(offer) = offer {
        end.tls = Some(offer.shake(&end.stream).await?);
    }
    let mut conversation = Conversation::new(Samples::default());
    conversation.receive(Side::Client, &request);
    end.outbox.push(Item::Bytes(request, None), None);
    loop {
        end.flush(Duration::ZERO, Instant::now());
        let has_read = end.read(|bytes| conversation.receive(Side::Server, bytes));
        if end.drained {
            conversation.close(Side::Server);
        }
        while let Some(event) = conversation.next_event() {
            if let Event::End(call) = event {
                return Ok(call.status);
            }
        }
        if end.drained {
            return Ok(None);
        } else if !has_read {
            end.ready(true).await;
        }
    }
}
