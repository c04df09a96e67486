//! The engine's socket as a command of the user's gets it. It passes everything on, and holds a pause back
//! until no command of Ordeal's is starting.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::OwnedRwLockWriteGuard;
use tokio_util::sync::CancellationToken;

use super::Gate;
use crate::{PauseGuard, RuntimeError, Stream};

/// The longest path of a socket, less the name that is added to the temporary folder.
const LONGEST_FOLDER: usize = 64;

/// Guards the containers that these gates belong to. `engine` is the engine's own address.
pub(in crate::compose) fn guard(engine: &str, gates: Vec<Gate>) -> Result<PauseGuard, RuntimeError> {
    let cannot = |cause| RuntimeError::failed("open a socket for the command", cause);
    let parent = Some(std::env::temp_dir()).filter(|it| it.as_os_str().len() <= LONGEST_FOLDER);
    let folder = tempfile::Builder::new()
        .prefix("ordeal-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(parent.unwrap_or_else(|| "/tmp".into()))
        .map_err(cannot)?;
    let path = folder.path().join("docker.sock");
    let listener = UnixListener::bind(&path).map_err(cannot)?;

    let (ended, closed) = (CancellationToken::new(), CancellationToken::new());
    gates.iter().for_each(|gate| gate.expose(ended.clone()));
    let (engine, gates): (Arc<str>, Arc<[Gate]>) = (engine.into(), gates.into());
    tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, engine.clone(), gates.clone()));
        }
    }));
    let variables = crate::compose::engine::variables(&format!("unix://{}", path.display()));
    Ok(PauseGuard::new(variables, ended.drop_guard(), (closed.drop_guard(), folder)))
}

async fn relay(client: UnixStream, engine: Arc<str>, gates: Arc<[Gate]>) -> io::Result<()> {
    let engine: Box<dyn Stream> = match engine.split_once("://").unwrap_or(("tcp", &engine)) {
        ("unix", path) => Box::new(UnixStream::connect(path).await?),
        (_, address) => Box::new(TcpStream::connect(address.trim_end_matches('/')).await?),
    };
    let ((mut from_client, mut to_client), (mut from_engine, mut to_engine)) =
        (client.into_split(), tokio::io::split(engine));
    let closed: Mutex<Vec<OwnedRwLockWriteGuard<()>>> = Mutex::default();
    let requests = async {
        let mut chunk = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from_client.read(&mut chunk).await {
            if is_pause(&chunk[..length]) && closed.lock().is_empty() {
                let mut guards = Vec::new();
                // One after the other, so that two pauses at once cannot wait for each other.
                for gate in gates.iter() {
                    guards.push(gate.close().await);
                }
                *closed.lock() = guards;
            }
            to_engine.write_all(&chunk[..length]).await?;
        }
        to_engine.shutdown().await
    };
    let answers = async {
        let mut chunk = vec![0; 1 << 16];
        while let length @ 1.. = from_engine.read(&mut chunk).await? {
            // The pause is in force, so the engine refuses any further command.
            closed.lock().clear();
            to_client.write_all(&chunk[..length]).await?;
        }
        Ok(())
    };
    // The engine may still have much to say when the client is done.
    tokio::select! {
        ended = answers => ended,
        never = async { let _ = requests.await; std::future::pending().await } => never,
    }
}

/// A client sends a request once it has the answer to the one before, so a request starts a read.
fn is_pause(chunk: &[u8]) -> bool {
    let Some(rest) = chunk.strip_prefix(b"POST ") else { return false };
    let path = rest.split(|byte| b" ?".contains(byte)).next().unwrap_or_default();
    // A commit and a checkpoint freeze the container too.
    ["/pause", "/commit", "/checkpoints"].iter().any(|end| path.ends_with(end.as_bytes()))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    async fn read(stream: &mut UnixStream) -> String {
        let mut chunk = [0; 100];
        let length = stream.read(&mut chunk).await.unwrap();
        String::from_utf8_lossy(&chunk[..length]).into_owned()
    }

    #[tokio::test]
    async fn a_pause_waits_for_a_start_and_a_start_for_a_pause() {
        let (folder, gate) = (tempfile::tempdir().unwrap(), Gate::default());
        let path = folder.path().join("engine");
        let listener = UnixListener::bind(&path).unwrap();
        let mut guard = guard(&format!("unix://{}", path.display()), vec![gate.clone()]).unwrap();
        let address = guard.variables()[0].1.replace("unix://", "");
        let mut client = UnixStream::connect(&address).await.unwrap();
        let (mut engine, _) = listener.accept().await.unwrap();

        let starting = gate.enter().await;
        client.write_all(b"POST /v1.41/containers/a/unpause HTTP/1.1").await.unwrap();
        assert!(read(&mut engine).await.contains("/unpause"));
        client.write_all(b"POST /v1.41/containers/a/pause HTTP/1.1").await.unwrap();
        while gate.enter().now_or_never().is_some() {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        assert_eq!(read(&mut engine).now_or_never(), None);
        drop(starting);
        assert!(read(&mut engine).await.contains("/pause"));
        assert!(gate.enter().now_or_never().is_none());
        engine.write_all(b"HTTP/1.1 204").await.unwrap();
        assert_eq!(read(&mut client).await, "HTTP/1.1 204");
        drop(gate.enter().await);

        assert!(gate.is_exposed());
        guard.command_ended();
        assert!(!gate.is_exposed());
        drop(guard);
        assert!(!std::path::Path::new(&address).exists());
    }
}
