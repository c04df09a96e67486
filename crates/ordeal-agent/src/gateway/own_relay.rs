//! The gateway's relay for Unix sockets. It takes the requests that a holder takes, so the fleet treats it as one.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpStream;

use crate::control::message::ToHolder;
use crate::control::pool::Pool;
use crate::control::server;
use crate::control::wire::{self, answer};
use crate::launch::{HOLDER_PORT, INQUIRY_PORT};
use crate::{Error, Relay, Token};

/// Also says where it takes requests.
pub(super) fn start(token: &Token) -> Result<(Relay, SocketAddr), Error> {
    let relay = Relay::new();
    relay.inquire_at((Ipv4Addr::LOCALHOST, INQUIRY_PORT).into(), token);
    let (served, own) = (relay.clone(), token.clone());
    tokio::spawn(server::serve(server::listen(HOLDER_PORT)?, token.clone(), move |it| {
        obey(served.clone(), own.clone(), it)
    }));
    Ok((relay, (Ipv4Addr::LOCALHOST, HOLDER_PORT).into()))
}

async fn obey(relay: Relay, token: Token, mut stream: TcpStream) -> io::Result<()> {
    loop {
        let stream = &mut stream;
        match wire::receive(stream).await? {
            ToHolder::Observe => answer(stream, Ok(relay.observe())).await?,
            ToHolder::Arm { id, fault, gateway } => {
                relay
                    .arm_as(id, fault, Some(Arc::new(Pool::new("the gateway", gateway, token.clone()))))
                    .await;
                answer(stream, Ok(())).await?;
            }
            ToHolder::Fired(id) => {
                let hit = server::unless_withdrawn(stream, relay.fired(id)).await?;
                answer(stream, Ok(hit)).await?;
            }
            ToHolder::Release(id, release) => answer(stream, relay.release(id, release).await).await?,
            ToHolder::Heal(id) => answer(stream, relay.lift(id).await.map(|(proof, _)| proof)).await?,
            ToHolder::Forget => {
                relay.forget().await;
                answer(stream, Ok(())).await?;
            }
            ToHolder::SetPeers(_) | ToHolder::Signal(_) | ToHolder::Survey { .. } => {
                answer(stream, Err::<(), _>(Error::Invalid("the gateway holds no service".to_owned())))
                    .await?;
            }
        }
    }
}
