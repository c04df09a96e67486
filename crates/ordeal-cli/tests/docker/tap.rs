//! A socket in front of the engine, for one run of Ordeal. `cargo xtask signals` uses it too.
#![allow(dead_code, reason = "each user takes a part")]

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

/// Dropping it takes the socket away and cuts every connection.
pub(crate) struct Tap {
    folder: tempfile::TempDir,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    requests: Vec<String>,
    clients: Vec<Weak<UnixStream>>,
    held_back: Option<fn(&str) -> bool>,
    keeps_networks: bool,
    being_created: Option<String>,
    is_closed: bool,
}

impl Tap {
    pub(crate) fn open() -> io::Result<Self> {
        let host = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"])?;
        let engine = host.trim().strip_prefix("unix://").map(PathBuf::from);
        let engine = engine.ok_or_else(|| io::Error::other(format!("the engine has no socket: {host}")))?;
        let tap = Self { folder: tempfile::tempdir()?, seen: Arc::default() };
        let (listener, seen) = (UnixListener::bind(tap.socket())?, tap.seen.clone());
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok).map(Arc::new) {
                let mut now = lock(&seen);
                if now.is_closed {
                    break;
                }
                now.clients.push(Arc::downgrade(&client));
                let (engine, seen) = (engine.clone(), seen.clone());
                thread::spawn(move || forward(&client, &engine, &seen));
            }
        });
        Ok(tap)
    }

    /// What to put in `DOCKER_HOST`.
    pub(crate) fn host(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// The first line of each connection so far.
    pub(crate) fn requests(&self) -> Vec<String> {
        lock(&self.seen).requests.clone()
    }

    /// Makes the requests whose first line matches wait, until this is called with `None`.
    pub(crate) fn hold_back(&self, matching: Option<fn(&str) -> bool>) {
        lock(&self.seen).held_back = matching;
    }

    /// Refuses to remove any network, as an engine does that has miscounted its endpoints.
    pub(crate) fn keep_networks(&self) {
        lock(&self.seen).keeps_networks = true;
    }

    /// Denies once that a container exists, as an engine does that lists it and is still creating it.
    pub(crate) fn deny_once(&self, container: &str) {
        lock(&self.seen).being_created = Some(format!("/containers/{container}/json"));
    }

    /// The run's id, once it has asked for its first container.
    pub(crate) fn run(&self) -> Option<String> {
        let id =
            |line: &String| Some(line.split_once("create?name=ordeal-")?.1.split_once('-')?.0.to_owned());
        self.requests().iter().find_map(id)
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("engine.sock")
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.hold_back(None);
        let mut seen = lock(&self.seen);
        seen.is_closed = true;
        for client in seen.clients.iter().filter_map(Weak::upgrade) {
            let _ = client.shutdown(Shutdown::Both);
        }
        // This wakes the listener, which then ends.
        let _ = UnixStream::connect(self.socket());
    }
}

fn forward(client: &UnixStream, engine: &Path, seen: &Mutex<Seen>) -> io::Result<()> {
    let (mut asked, mut line) = (BufReader::new(client), String::new());
    asked.read_line(&mut line)?;
    lock(seen).requests.push(line.trim_end().to_owned());
    while lock(seen).held_back.is_some_and(|matches| matches(&line)) {
        thread::sleep(Duration::from_millis(10));
    }
    if lock(seen).keeps_networks && line.starts_with("DELETE") && line.contains("/networks/") {
        return refuse(asked, "403 Forbidden", "error while removing network: it has active endpoints");
    }
    if lock(seen).being_created.take_if(|path| line.contains(path.as_str())).is_some() {
        return refuse(asked, "404 Not Found", "No such container");
    }
    let engine = UnixStream::connect(engine)?;
    (&engine).write_all(line.as_bytes())?;
    thread::scope(|scope| {
        scope.spawn(|| pass_on(&mut BufReader::new(&engine), client));
        pass_on(&mut asked, &engine);
    });
    Ok(())
}

fn refuse(mut asked: BufReader<&UnixStream>, status: &str, message: &str) -> io::Result<()> {
    // Closing with some of the request unread would reset the connection.
    while asked.read_line(&mut String::new())? > "\r\n".len() {}
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: application/json\r\nConnection: close");
    let body = format!(r#"{{"message":"{message}"}}"#);
    write!(asked.into_inner(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn pass_on(from: &mut impl BufRead, mut to: &UnixStream) {
    while let Ok(bytes @ [_, ..]) = from.fill_buf() {
        let length = bytes.len();
        if to.write_all(bytes).is_err() {
            break;
        }
        from.consume(length);
    }
    let _ = to.shutdown(Shutdown::Both);
}

fn lock(seen: &Mutex<Seen>) -> MutexGuard<'_, Seen> {
    seen.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Everything on the engine that has the run's id in its name, in order.
pub(crate) fn belongings(run: &str) -> io::Result<Vec<String>> {
    let listings = [
        docker(&["ps", "--all", "--format={{.Names}}"])?,
        docker(&["network", "ls", "--format={{.Name}}"])?,
        docker(&["volume", "ls", "--quiet"])?,
        docker(&["images", "--format={{.Repository}}:{{.Tag}}"])?,
    ];
    let names = listings.iter().flat_map(|listing| listing.lines());
    let mut names: Vec<String> = names.filter(|name| name.contains(run)).map(str::to_owned).collect();
    names.sort();
    Ok(names)
}

/// What a `docker` command printed.
pub(crate) fn docker(arguments: &[&str]) -> io::Result<String> {
    let output = Command::new("docker").args(arguments).output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("`docker {}` failed: {said}", arguments.join(" "))));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
