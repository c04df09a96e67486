//! A database server in a container, and the checks that all of them must pass.

use std::collections::HashSet;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ordeal_core::{Table, Unreadable};

use crate::support::{Local, collectors, lines, refused};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Container {
    id: String,
    port: &'static str,
    /// Docker's arguments that run a client, lacking only the last.
    client: Vec<String>,
    pub(crate) access: Local,
}

fn docker(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new("docker").args(arguments).output().expect("docker is installed");
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr) + &text(&output.stdout))
    }
}

impl Container {
    /// `arguments` follow `docker create`. The client must succeed with `probe` once the server is up.
    pub(crate) async fn start(arguments: &[&str], port: &'static str, client: &[&str], probe: &str) -> Self {
        let mut container = Self::create(arguments, port);
        container.client =
            ["exec", &container.id].iter().chain(client).map(|&word| word.to_owned()).collect();
        container.boot(probe).await;
        container
    }

    /// For a server whose image has no client. Scripts are Python, in a container beside it.
    pub(crate) async fn with_python(arguments: &[&str], port: &'static str, probe: &str) -> Self {
        let mut container = Self::create(arguments, port);
        // It ends with the server, whose processes it joins.
        let [network, pid] = ["network", "pid"].map(|it| format!("--{it}=container:{}", container.id));
        let client = ["run", "--rm", &network, &pid, "ordeal-fixture/python", "python3", "-c"];
        container.client = client.map(str::to_owned).into();
        container.boot(probe).await;
        container
    }

    fn create(arguments: &[&str], port: &'static str) -> Self {
        let publish = format!("--publish=127.0.0.1::{port}");
        let id = docker(&[&["create", &publish], arguments].concat()).expect("`cargo xtask images` was run");
        Self { id, port, client: Vec::new(), access: Local::default() }
    }

    async fn boot(&self, probe: &str) {
        docker(&["start", &self.id]).expect("it starts");
        let address = docker(&["port", &self.id, self.port]).expect("its port is published");
        let port = address.rsplit(':').next().and_then(|port| port.parse().ok());
        self.access.port.store(port.expect("a port"), Ordering::SeqCst);
        let started = Instant::now();
        while let Err(error) = docker(&self.client_arguments(probe)) {
            assert!(started.elapsed() < PATIENCE, "the server never came up: {error}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn client_arguments<'a>(&'a self, script: &'a str) -> Vec<&'a str> {
        self.client.iter().map(String::as_str).chain([script]).collect()
    }

    /// Runs a script with the server's own client, and gives what it prints.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        docker(&self.client_arguments(script)).unwrap_or_else(|error| panic!("{error}"))
    }

    pub(crate) async fn read_all<const N: usize>(
        &self,
        tables: [String; N],
    ) -> [Result<Table, Unreadable>; N] {
        collectors(&tables).read(&self.access).await.try_into().expect("a result for each table")
    }

    /// While `writer` keeps two tables equal in every commit, no read may find them different.
    pub(crate) async fn check_snapshots(&self, writer: &str, tables: [String; 2]) {
        let mut command = Command::new("docker");
        command.args(self.client_arguments(writer)).stdout(Stdio::null()).stderr(Stdio::null());
        let _writer = Background(command.spawn().expect("docker is installed"));
        let (started, mut seen) = (Instant::now(), HashSet::new());
        while seen.len() < 10 {
            assert!(started.elapsed() < PATIENCE, "the writer made only {} changes", seen.len());
            let values = |read: Result<Table, Unreadable>| {
                let table = read.unwrap_or_else(|error| panic!("{error}"));
                let place = table.columns.iter().position(|name| name == "value").expect("a `value` column");
                table.rows.iter().map(|row| row[place].to_string()).collect::<Vec<_>>()
            };
            let reads = self.read_all(tables.clone()).await;
            // On a busy machine the writer can outrun a reader of Redis, which then rightly gives no table.
            if reads
                .iter()
                .flat_map(|read| read.as_ref().err())
                .any(|it| it.reason.contains("new keys appeared"))
            {
                continue;
            }
            let [first, second] = reads.map(values);
            assert_eq!(first, second);
            seen.insert(first);
        }
    }

    /// Wherever the connection ends, from the greeting to the last row, there is no table. The
    /// table must take more than 100,000 bytes to send.
    pub(crate) async fn check_truncation(&self, table: &str, rows: usize) {
        let cut = |bytes| Local {
            port: self.access.port.load(Ordering::SeqCst).into(),
            cut_after: Some(bytes),
            ..Local::default()
        };
        let mut bytes = 0;
        let whole = loop {
            match cut(bytes).read(table).await {
                Ok(whole) => break whole,
                failed => assert!(!refused(failed, "the connection to"), "cut after {bytes} bytes"),
            }
            bytes = bytes * 2 + 37;
        };
        assert!(bytes > 100_000);
        assert_eq!(whole.rows.len(), rows);
    }

    /// The same collectors fail while the server is dead, and work as soon as it is back.
    pub(crate) async fn check_kill(&self, table: &str, probe: &str) {
        let collectors = collectors(&[table]);
        let read = async || collectors.read(&self.access).await.remove(0);
        let before = lines(read().await);
        docker(&["kill", &self.id]).expect("it is running");
        docker(&["wait", &self.id]).expect("it stops");
        // Another test may be given its port.
        self.access.port.store(0, Ordering::SeqCst);
        assert!(!refused(read().await, "cannot reach db"));
        self.boot(probe).await;
        assert_eq!(lines(read().await), before);
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = docker(&["rm", "--force", "--volumes", &self.id]);
    }
}

struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
