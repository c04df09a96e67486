//! Where a test suite reaches a copy of the app.

use std::sync::Once;

use ordeal_core::config::{Action, Operation};
use ordeal_core::template::Template;
use ordeal_faults::Segment;
use ordeal_oracle::values::Environment;
use parking_lot::Mutex;

use crate::Workload;
use crate::error::{Fallible, Trouble};
use crate::traffic::{Port, Recorded, Recorder, addresses, is_taken, origin};

pub(crate) const JUNIT: &str = "ORDEAL_JUNIT";

/// What the tests of one copy need.
pub(crate) struct Suites {
    pub(super) recorder: Recorder,
    reports: tempfile::TempDir,
    /// The requests of two runs could not be told apart.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// The requests of runs that have ended, and are not yet in the history.
    pub(super) requests: Mutex<Vec<Recorded>>,
    pub(super) warning: Once,
}

/// The commands of the suites that run on this machine.
fn local(workload: &Workload) -> impl Iterator<Item = &[Template]> {
    workload.config().operations().iter().filter_map(|operation| match &operation.action {
        Action::Tests { service: None, run } => Some(&run[..]),
        _ => None,
    })
}

fn published(workload: &Workload) -> impl Iterator<Item = (u16, Port)> {
    let services = workload.http.hosts.services.iter();
    services.flat_map(|it| it.published.iter().map(|(outer, own)| (*outer, (it.name.clone(), *own))))
}

/// Whether some tests call the app at its published ports, which only one copy can have.
pub(crate) fn needs_published_ports(workload: &Workload) -> bool {
    let takes_address = |run: &[Template]| run.iter().any(|word| word.source().contains("ORDEAL_URL"));
    !local(workload).all(takes_address) && published(workload).next().is_some()
}

/// The ports that may answer HTTP, those that the operations name first.
fn webs(workload: &Workload) -> Vec<Port> {
    let named = workload.destinations().filter_map(|to| Some((to.service?, to.port)));
    named.chain(published(workload).map(|(_, port)| port)).collect()
}

impl Suites {
    /// `None` if the workload has no tests.
    pub(crate) async fn open(workload: &Workload) -> Fallible<Option<Self>> {
        if !workload.config().operations().iter().any(|operation| operation.action.is_tests()) {
            return Ok(None);
        }
        let failed = |cause| Trouble::Workload(format!("could not prepare for the tests: {cause}"));
        let ports: Vec<_> = published(workload).filter(|_| local(workload).next().is_some()).collect();
        // Even tests that are given the copy's address may empty a database at its usual port.
        for (port, (service, _)) in &ports {
            if is_taken(*port).await {
                return Err(Trouble::Workload(format!(
                    "the tests were not run: port {port} of {service} is taken, perhaps by your own stack, which they \
                     might reach. Stop that, or run the tests in a `service`."
                )));
            }
        }
        let ports = if needs_published_ports(workload) { ports } else { Vec::new() };
        let webs = local(workload).next().map(|_| webs(workload)).unwrap_or_default();
        let recorder = Recorder::listen(ports, webs).await.map_err(failed)?;
        if let Some(problem) = recorder.taken.first() {
            return Err(Trouble::Workload(format!(
                "the tests were not run: {problem} Pass them that address in their command."
            )));
        }
        let (reports, (turn, requests)) = (tempfile::tempdir().map_err(failed)?, Default::default());
        Ok(Some(Self { recorder, reports, turn, requests, warning: Once::new() }))
    }

    /// What `${ORDEAL_...}` stands for in one run of a suite, whose `name` no other run has.
    pub(crate) fn variables(&self, workload: &Workload, operation: &Operation, name: &str) -> Environment {
        let (urls, folder) = match operation.action.service() {
            Some(_) => {
                let urls = webs(workload).into_iter().map(|port| (port.0.clone(), origin(&port)));
                (addresses(urls.collect()), "/tmp".as_ref())
            }
            None => (self.recorder.variables.clone(), self.reports.path()),
        };
        let report = folder.join(format!("ordeal-{name}.xml")).display().to_string();
        urls.into_iter().chain([(JUNIT.to_owned(), report)]).collect()
    }

    /// A run that was called off has left its requests, which a fresh app knows nothing of.
    pub(crate) fn forget(&self) {
        self.requests.lock().clear();
    }

    /// Takes the traffic of a service that runs tests.
    pub(crate) fn add(&self, segments: Vec<Segment>) {
        let mut traffic = self.recorder.traffic.lock();
        segments
            .into_iter()
            .for_each(|it| traffic.add(it.connection, &it.to, it.is_request, &it.bytes, it.at));
    }
}
