//! Carries a runner's connections to a gateway over one pipe, where the engine cannot publish a port to the runner.

use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use yamux::{Config, Connection, Mode, Stream};

/// At its usual limit of 512 streams, yamux ends the whole session. The limit on open files comes before this one.
fn config() -> Config {
    let mut config = Config::default();
    config.set_max_connection_receive_window(None).set_max_num_streams(1 << 20);
    config
}

/// The runner's end. It lasts as long as the pipe.
pub async fn send(listener: TcpListener, pipe: impl AsyncRead + AsyncWrite + Unpin) {
    let mut session = Connection::new(pipe.compat(), config(), Mode::Client);
    let (mut accepted, mut connections) = (None, JoinSet::new());
    poll_fn(|context| {
        loop {
            if let Some(client) = accepted.take() {
                match session.poll_new_outbound(context) {
                    Poll::Ready(Ok(stream)) => drop(connections.spawn(carry(client, stream))),
                    Poll::Ready(Err(_)) => return Poll::Ready(()),
                    Poll::Pending => {
                        accepted = Some(client);
                        break;
                    }
                }
            }
            let Poll::Ready(Ok((client, _))) = listener.poll_accept(context) else { break };
            accepted = Some(client);
        }
        while connections.try_join_next().is_some() {}
        // This moves all the bytes. The other end opens no stream.
        session.poll_next_inbound(context).map(drop)
    })
    .await;
}

/// The end in the gateway's network.
pub(crate) async fn receive(pipe: impl AsyncRead + AsyncWrite + Unpin, port: u16) {
    let (mut session, mut connections) =
        (Connection::new(pipe.compat(), config(), Mode::Server), JoinSet::new());
    while let Some(Ok(stream)) = poll_fn(|context| session.poll_next_inbound(context)).await {
        connections.spawn(async move {
            carry(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?, stream).await
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn carry(mut socket: TcpStream, stream: Stream) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    copy_bidirectional(&mut socket, &mut stream.compat()).await.ok().map(drop)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn each_connection_gets_its_own_answer_after_it_has_half_closed() -> std::io::Result<()> {
        let (front, gateway) =
            (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
        let (address, (near, far)) = (front.local_addr()?, tokio::io::duplex(4096));
        tokio::spawn(send(front, near));
        tokio::spawn(receive(far, gateway.local_addr()?.port()));
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = gateway.accept().await {
                tokio::spawn(async move {
                    let mut all = Vec::new();
                    stream.read_to_end(&mut all).await?;
                    stream.write_all(&all).await
                });
            }
        });
        let ask = async |byte: u8| {
            let (mut stream, mut answer) = (TcpStream::connect(address).await?, Vec::new());
            stream.write_all(&vec![byte; 1 << 20]).await?;
            stream.shutdown().await?;
            stream.read_to_end(&mut answer).await.map(|_| answer == vec![byte; 1 << 20])
        };
        let all = futures_util::future::try_join_all((0..4).map(ask));
        assert_eq!(tokio::time::timeout(std::time::Duration::from_secs(60), all).await??, [true; 4]);
        Ok(())
    }
}
