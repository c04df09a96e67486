//! The ways in which a connection comes to the relay.

use tokio::net::TcpStream;

use super::Relay;
use super::callee::Callee;
use super::connection::Connection;
use super::edge::Edge;
use crate::socket;

impl Relay {
    /// Relays between a connection accepted from the caller and one opened to the callee, until both end.
    pub async fn serve(&self, accepted: TcpStream, upstream: TcpStream, edge: Edge) {
        let callee = upstream.peer_addr().map_or(Callee::Gone, Callee::Tcp);
        Connection::new(self.clone(), [accepted, upstream], edge, callee).run().await;
    }

    /// Relays a connection to an outside host, which is the edge's callee, to the runner's stand-in for it.
    pub async fn serve_stand_in(&self, accepted: TcpStream, edge: Edge, port: u16) {
        self.serve_by_dialling(accepted, edge.clone(), Callee::StandIn(edge.link(port))).await;
    }

    pub(crate) async fn serve_by_dialling(&self, accepted: TcpStream, edge: Edge, callee: Callee) {
        match callee.dial(self).await {
            Ok(upstream) => Connection::new(self.clone(), [accepted, upstream], edge, callee).run().await,
            Err(_) => socket::reset_on_close(&accepted),
        }
    }
}
