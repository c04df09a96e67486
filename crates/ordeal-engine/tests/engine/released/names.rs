//! The names of the embedding guide that its two examples do not use.

use std::error::Error;
use std::sync::Arc;

use ordeal_core::config::Runner;
use ordeal_core::{CommandOutput, Fault, Firing, Placement, Plan, Table, Trial, Unreadable};
use ordeal_engine::collect::{Access, Collector};
use ordeal_engine::fake::FakeRuntime;
use ordeal_engine::{Engine, Exploration, Observation, Project, Workload, async_trait};
use ordeal_faults::{
    ActiveFault, App, ConnectError, Injection, Observations, Runtime, RuntimeError, Service, Stream, Unready,
};

async fn runs(project: Project, fault: Fault) -> Result<serde_json::Value, Box<dyn Error>> {
    let project = project.with_runner(Runner::Compose).with_app_in("old");
    let runtime = Arc::new(FakeRuntime::new());
    let mut workload = Workload::new(project.config().clone(), runtime.services(), |_| None)?;
    workload.register_collector("own", Arc::new(Own));
    let engine = Engine::new(workload, runtime).with_progress(|progress| drop(progress.to_string()));

    let trial = Trial::new(project.config(), &["read"]).with_fault(Placement::Before, "read", fault);
    let plan: Plan = [trial.clone(), trial].into_iter().collect();
    let mut exploration = Exploration::from(project.config());
    exploration.fail_fast = true;
    engine.replay(&plan, None, 1).await?;
    engine.observe(&Observation::default(), async |_| Ok(0)).await?;
    let result = engine.strength(&exploration).await?;
    Ok(serde_json::json!([result.reasons, result, Firing::Partly(String::new())]))
}

struct Own;

#[async_trait]
impl Collector for Own {
    async fn read(&self, _: &[&str], access: &dyn Access) -> Vec<Result<Table, Unreadable>> {
        let _ = (access.connect("db", 1).await, access.exec("db", &[]).await);
        let _ = (access.read_files("db", &[]).await, access.get("http://db/", &[]).await);
        Vec::new()
    }
}

#[async_trait]
impl Runtime for Own {
    fn services(&self) -> Vec<Service> {
        vec![Service::new("db")]
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        Ok(Arc::new(Own))
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        Ok(())
    }
}

#[async_trait]
impl App for Own {
    fn cannot_inject(&self, _: &Fault) -> Option<String> {
        None
    }

    async fn inject(&self, _: &Fault, _: &Injection) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        Err(RuntimeError::failed("inject", "it cannot"))
    }

    async fn unready(&self) -> Result<Vec<Unready>, RuntimeError> {
        Ok(Vec::new())
    }

    async fn last_logs(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    async fn connect(&self, host: &str, _: u16) -> Result<Box<dyn Stream>, ConnectError> {
        Err(ConnectError::Unreachable(host.to_owned()))
    }

    async fn exec(&self, _: &str, _: &[String]) -> Result<CommandOutput, ConnectError> {
        Ok(CommandOutput::default())
    }

    async fn read_files(&self, _: &str, _: &[String]) -> Result<Vec<Option<Vec<u8>>>, ConnectError> {
        Ok(Vec::new())
    }

    async fn observe(&self) -> Result<Observations, RuntimeError> {
        Ok(Observations::default())
    }

    async fn reset(&self) -> Result<(), RuntimeError> {
        Ok(())
    }

    async fn stop(&self) -> Result<(), RuntimeError> {
        Ok(())
    }
}
