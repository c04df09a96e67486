//! An application on this machine, and ways to look at what was read from it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, Ordering};

use async_trait::async_trait;
use ordeal_core::generator::Generator;
use ordeal_core::template::{Scope, Template};
use ordeal_core::{CommandOutput, Config, Table, Unreadable, Value};
use ordeal_oracle::collect::{Access, AccessError, Collectors, Response, Stream};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// What `${SECRET}` stands for.
pub(crate) const SECRET: &str = "s3cr/et#p@ss";

/// Runs with a file's path just before that file is read.
pub(crate) type Hook = Box<dyn FnMut(&str) + Send>;

#[derive(Default)]
pub(crate) struct Local {
    /// The loopback port that the host `db` stands for; 0 if it is down.
    pub(crate) port: AtomicU16,
    /// Connections end after this many bytes from the server.
    pub(crate) cut_after: Option<u64>,
    /// Its servers are no private copies.
    pub(crate) is_shared: bool,
    /// What every service sees as `/`.
    pub(crate) root: PathBuf,
    pub(crate) before_read: Mutex<Option<Hook>>,
    /// What every command gives; without it, a command never ends.
    pub(crate) output: Option<CommandOutput>,
    pub(crate) pages: HashMap<String, Response>,
    /// Each command's words, and each request's URL and headers.
    pub(crate) asked: Mutex<Vec<String>>,
}

#[async_trait]
impl Access for Local {
    async fn connect(&self, host: &str, _: u16) -> Result<Box<dyn Stream>, AccessError> {
        let port = self.port.load(Ordering::SeqCst);
        if host != "db" || port == 0 {
            return Err(AccessError::new("it is not running"));
        }
        let stream = TcpStream::connect(("127.0.0.1", port)).await.map_err(AccessError::new)?;
        stream.set_nodelay(true).map_err(AccessError::new)?;
        let (from_server, to_server) = stream.into_split();
        Ok(Box::new(tokio::io::join(from_server.take(self.cut_after.unwrap_or(u64::MAX)), to_server)))
    }

    fn is_private(&self, _: &str, _: u16) -> bool {
        !self.is_shared
    }

    async fn exec(&self, _: &str, argv: &[String]) -> Result<CommandOutput, AccessError> {
        self.asked.lock().expect("no test panics with it").push(format!("{argv:?}"));
        match &self.output {
            Some(output) => Ok(output.clone()),
            None => std::future::pending().await,
        }
    }

    async fn read_files(&self, _: &str, paths: &[String]) -> Result<Vec<Option<Vec<u8>>>, AccessError> {
        let read = |path: &String| {
            if let Some(hook) = &mut *self.before_read.lock().expect("no test panics with it") {
                hook(path);
            }
            match std::fs::read(self.root.join(path.trim_start_matches('/'))) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                file => file.map(Some).map_err(AccessError::new),
            }
        };
        paths.iter().map(read).collect()
    }

    async fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response, AccessError> {
        self.asked.lock().expect("no test panics with it").push(format!("{url} {headers:?}"));
        self.pages
            .get(url)
            .cloned()
            .ok_or_else(|| AccessError::new(format!("the connection for {url} was reset")))
    }

    fn render(&self, template: &Template) -> Result<String, AccessError> {
        template.render(&mut Environment).map_err(AccessError::new)
    }

    fn render_url(&self, template: &Template) -> Result<String, AccessError> {
        template.render_url(&mut Environment).map_err(AccessError::new)
    }
}

struct Environment;

impl Scope for Environment {
    fn variable(&mut self, _: &str) -> Option<serde_json::Value> {
        None
    }

    fn environment(&mut self, name: &str) -> Option<String> {
        (name == "SECRET").then(|| SECRET.to_owned())
    }

    fn generate(&mut self, _: &Generator) -> serde_json::Value {
        serde_json::Value::Null
    }
}

/// Collectors for tables named `t0`, `t1` and so on, each given by the rest of its TOML.
pub(crate) fn collectors(tables: &[impl AsRef<str>]) -> Collectors {
    let mut text = "[[operation]]\nname = 'ping'\nrequest = 'GET http://api/ping'\n".to_owned();
    for (number, table) in tables.iter().enumerate() {
        text += &format!("[[table]]\nname = 't{number}'\n{}\n", table.as_ref());
    }
    Collectors::new(&Config::parse("ordeal.toml", &text).unwrap_or_else(|error| panic!("{error}")))
}

impl Local {
    pub(crate) async fn read(&self, table: &str) -> Result<Table, Unreadable> {
        collectors(&[table]).read(self).await.remove(0)
    }
}

/// The header and each row on a line, with every cell's type showing.
#[track_caller]
pub(crate) fn lines(read: Result<Table, Unreadable>) -> Vec<String> {
    let table = read.unwrap_or_else(|error| panic!("{error}"));
    let show = |value: &Value| match value {
        Value::Real(real) => format!("real({real})"),
        Value::Decimal(text) => format!("decimal({text})"),
        Value::Json(text) => format!("json({text})"),
        Value::Text(text) => format!("'{text}'"),
        other => other.to_string(),
    };
    let rows = table.rows.iter().map(|row| row.iter().map(show).collect::<Vec<_>>().join(" "));
    std::iter::once(table.columns.join(" ")).chain(rows).collect()
}

/// Asserts that the read failed for this reason, and says whether the table is misconfigured.
#[track_caller]
pub(crate) fn refused(read: Result<Table, Unreadable>, because: &str) -> bool {
    let error = read.expect_err(because);
    assert!(error.reason.contains(because), "expected `{because}` in: {error}");
    assert!(!error.reason.contains("s3cr"), "the secret shows in: {error}");
    error.misconfigured
}
