//! What a command of the user's runs with, in case it pauses a container.

use tokio_util::sync::DropGuard;

/// Keeps Ordeal's commands and the pauses of one command of the user's apart, until it is dropped.
#[derive(Default)]
pub struct PauseGuard {
    variables: Vec<(String, String)>,
    running: Option<DropGuard>,
    _resources: Option<Box<dyn Send + Sync>>,
}

impl PauseGuard {
    pub(crate) fn new(
        variables: Vec<(String, String)>,
        running: DropGuard,
        resources: impl Send + Sync + 'static,
    ) -> Self {
        Self { variables, running: Some(running), _resources: Some(Box::new(resources)) }
    }

    /// For the command's environment.
    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        self.variables.clone()
    }

    /// Lets health checks run again. What the command left running is still guarded.
    pub(crate) fn command_ended(&mut self) {
        self.running = None;
    }
}
