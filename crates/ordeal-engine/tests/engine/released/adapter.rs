//! A fault of one's own: a service's files are gone for a while, as when its volume is detached.
//!
//! It runs the notes fixture as a plain process, so `fixture-compose-e2e` has to be on `PATH`.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use ordeal_core::{Config, Fault, FaultKind, Firing};
use ordeal_engine::{Exploration, Project};
use ordeal_faults::{ActiveFault, App, FaultAdapter, Injection, RuntimeError, Service, async_trait};

const CONFIG: &str = r#"
process = [{ name = "notes", run = "fixture-compose-e2e notes", env = { VARIANT = "fixed" } }]
faults.kinds = ["detach_volume"]

[[operation]]
name = "create_note"
request = "POST http://notes/notes"
json = { text = "{string 12}" }
capture = { id = "$.id" }

[[operation]]
name = "read_note"
request = "GET http://notes/notes/{id}"
"#;

struct DetachVolume;

#[async_trait]
impl FaultAdapter for DetachVolume {
    fn faults(&self, services: &[Service]) -> Vec<Fault> {
        let kind = FaultKind::Custom("detach_volume".to_owned());
        services.iter().map(|service| Fault::on_service(kind.clone(), &service.name)).collect()
    }

    async fn inject(
        &self,
        app: Arc<dyn App>,
        fault: &Fault,
        _: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        let service = fault.target.to_string();
        let hidden = shell(
            &*app,
            &service,
            r#"mkdir .away; for file in *; do mv "$file" .away && echo "$file"; done; true"#,
        )
        .await?;
        Ok(Box::new(Detached { app, service, files: hidden.lines().count() }))
    }
}

struct Detached {
    app: Arc<dyn App>,
    service: String,
    files: usize,
}

#[async_trait]
impl ActiveFault for Detached {
    async fn fired(&self) {
        if self.files == 0 {
            std::future::pending::<()>().await;
        }
    }

    /// Only a fault with proof can earn a PASS.
    async fn heal(&self) -> Result<Firing, RuntimeError> {
        shell(&*self.app, &self.service, "mv .away/* .; rmdir .away").await?;
        Ok(match self.files {
            0 => Firing::Missed("it had no files".to_owned()),
            files => Firing::Fired(format!("{files} files were out of reach")),
        })
    }
}

/// Runs a script in a service's data folder, and gives what it printed.
async fn shell(app: &dyn App, service: &str, script: &str) -> Result<String, RuntimeError> {
    let command = ["sh", "-c", &format!("cd \"$1\" || exit; {script}"), "sh", "/data"].map(str::to_owned);
    let output =
        app.exec(service, &command).await.map_err(|cause| RuntimeError::failed("reach the volume", cause))?;
    match output.exit_code {
        Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        _ => Err(RuntimeError::failed("move the files", String::from_utf8_lossy(&output.stderr))),
    }
}

fn project(folder: &Path) -> Result<Project, Box<dyn Error>> {
    Ok(Project::new(Config::parse("ordeal.toml", CONFIG)?, folder).with_adapter(DetachVolume))
}

#[expect(clippy::print_stdout, reason = "this is a program")]
async fn main() -> Result<(), Box<dyn Error>> {
    let engine = project(Path::new("."))?.engine().await?;
    let result = engine.explore(&Exploration::default()).await?;
    engine.runtime().shutdown().await?;
    result.findings.iter().for_each(|finding| println!("{}", finding.headline));
    Ok(())
}

#[cfg(test)]
mod tests {
    use ordeal_core::{Status, Verdict};
    use ordeal_engine::{Stored, Trace};
    use ordeal_faults::conformance::Suite;

    use super::*;

    async fn its_fault_is_covered_traced_replayed_and_saved_like_any_other() -> Result<(), Box<dyn Error>> {
        let folder = tempfile::tempdir()?;
        let project = project(folder.path())?;
        let engine = project.engine().await?.with_traces(folder.path());
        let mut result = engine.explore(&Exploration::default()).await?;
        let status = |operation: &str, property: &str| {
            let mut cells = result.coverage.iter().filter(|cell| cell.fault.kind.name() == "detach_volume");
            cells
                .find(|cell| cell.operation == operation && cell.property == property)
                .map(|cell| cell.status)
        };
        assert_eq!(status("create_note", "recovers"), Some(Status::Pass));
        assert_eq!(status("read_note", "read_note.status"), Some(Status::Fail));

        // The service says that an acknowledged note does not exist, where an error would have been true.
        let finding = &result.findings[0];
        assert_eq!((finding.replay.reproduced, finding.fault.kind.name()), (3, "detach_volume"));
        let trace = Trace::read(finding.trace.as_deref().ok_or("no trace")?.as_ref())?;
        assert_eq!(Stored::new(trace, None)?.judge()?.findings[0].fault, finding.fault);

        project.save(&engine, &mut result)?;
        assert_eq!(engine.verify(&project.regressions()?).await?.verdict, Verdict::Fail);
        Ok(engine.runtime().shutdown().await?)
    }

    async fn it_conforms() -> Result<(), Box<dyn Error>> {
        // The fault needs a file to hide.
        let config = CONFIG.replace(
            r#""fixture-compose-e2e notes""#,
            r#"["sh", "-c", "touch $DATA_DIR/a; exec fixture-compose-e2e notes"]"#,
        );
        let engine = Project::new(Config::parse("ordeal.toml", &config)?, ".")
            .with_adapter(DetachVolume)
            .engine()
            .await?;
        let suite = Suite::get("notes", 80, "/health").only([FaultKind::Custom("detach_volume".to_owned())]);
        let report = suite.run(&**engine.runtime()).await;
        assert!(report.failures.is_empty() && report.fired.len() == 1, "{report}");
        Ok(())
    }
}
