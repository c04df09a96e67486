//! Runs programs in a pod, and reads its files with a shell.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::life::Life;
use super::pod::Pod;
use crate::output::{MAX_OUTPUT_BYTES, read};
use crate::{CommandOutput, ConnectError, RuntimeError};

pub(super) type PodApi = Api<k8s_openapi::api::core::v1::Pod>;

/// Answers each path on its input with the file in base64, and then a line that starts with a dot.
const FILE_SERVER: &str = r#"while IFS= read -r file; do
  if [ ! -e "$file" ]; then echo .absent; elif base64 <"$file"; then echo; echo .whole; else echo; echo .failed; fi
done"#;

/// Ends its connection when it is dropped.
struct Attached(AttachedProcess);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn attach(
    life: &Life,
    pod: &Pod,
    command: &[String],
    streams: AttachParams,
) -> Result<Attached, ConnectError> {
    let streams = streams.container(pod.main_container());
    life.streams
        .open(pod, "run a command in", life.api.exec(pod.name(), command, &streams))
        .await
        .map(Attached)
}

pub(super) async fn run(life: &Life, pod: &Pod, command: &[String]) -> Result<CommandOutput, ConnectError> {
    let mut attached = attach(life, pod, command, AttachParams::default()).await?;
    let (stdout, stderr, status) = (attached.0.stdout(), attached.0.stderr(), attached.0.take_status());
    let (Ok((stdout, mut stderr)), Some(status)) = (tokio::try_join!(read(stdout), read(stderr)), status)
    else {
        return Ok(CommandOutput::default());
    };
    let exit_code = status.await.and_then(|status| {
        let mut causes = status.details.into_iter().flat_map(|details| details.causes.unwrap_or_default());
        let code = causes
            .find(|cause| cause.reason.as_deref() == Some("ExitCode"))
            .and_then(|it| it.message?.parse().ok());
        let message = status.message.unwrap_or_default();
        let is_missing =
            code.is_none() && ["not found in", "no such file"].iter().any(|it| message.contains(it));
        if is_missing {
            stderr.extend(message.bytes());
        }
        // 137: the container was killed under it.
        code.filter(|code| *code != 137)
            .or((status.status.as_deref() == Some("Success")).then_some(0))
            .or(is_missing.then_some(127))
    });
    Ok(CommandOutput::new(exit_code, stdout, stderr))
}

/// A shell that stays in one container, since starting one costs far more than reading a file.
pub(super) struct FileServer {
    input: Box<dyn AsyncWrite + Send + Unpin>,
    output: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    _attached: Attached,
}

impl FileServer {
    pub(super) async fn start(life: &Life, pod: &Pod) -> Result<Self, ConnectError> {
        let command = ["sh", "-c", FILE_SERVER].map(str::to_owned);
        let streams = AttachParams::default().stdin(true).stderr(false).max_stdout_buf_size(1 << 16);
        let mut attached = attach(life, pod, &command, streams).await?;
        match (attached.0.stdin(), attached.0.stdout()) {
            (Some(input), Some(output)) => Ok(Self {
                input: Box::new(input),
                output: BufReader::new(Box::new(output)),
                _attached: attached,
            }),
            _ => Err(RuntimeError::failed("start a shell", "it has no streams").into()),
        }
    }

    /// After an error it is of no further use.
    pub(super) async fn read(&mut self, path: &str) -> Result<Option<Vec<u8>>, ConnectError> {
        let failed = |cause: &str| ConnectError::Unreachable(format!("{path} could not be read: {cause}"));
        let no_shell = || failed("the container stopped, or lacks `sh` and `base64`");
        self.input
            .write_all(format!("{}\n", path.replace('\n', " ")).as_bytes())
            .await
            .map_err(|_| no_shell())?;
        let (mut encoded, mut line) = (String::new(), String::new());
        loop {
            line.clear();
            let room = MAX_OUTPUT_BYTES.saturating_sub(encoded.len() as u64);
            match ((&mut self.output).take(room).read_line(&mut line).await, line.trim_end()) {
                _ if room == 0 => return Err(failed("it is too large")),
                (Ok(0) | Err(_), _) => return Err(no_shell()),
                (_, ".absent") => return Ok(None),
                (_, ".failed") => return Err(failed("`base64` is missing, or may not open it")),
                (_, ".whole") => return BASE64_STANDARD.decode(encoded).map(Some).map_err(|_| no_shell()),
                (_, part) => encoded.push_str(part),
            }
        }
    }
}
