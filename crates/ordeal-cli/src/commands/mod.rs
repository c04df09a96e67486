//! What each command does.

mod doctor;
mod explore;
mod init;
mod job;
mod learn;
mod offline;
mod upkeep;
mod verify;

use crate::arguments::{Arguments, Command};
use crate::console::Console;
use crate::error::Result;
use crate::project::Project;

pub(crate) async fn run(arguments: &Arguments, console: Console) -> Result {
    let config = &arguments.config;
    let project = async || Project::read(arguments).await;
    match &arguments.command {
        Command::Init(options) => init::init(config, console, options).await,
        Command::Learn(options) => learn::learn(config, console, options).await,
        Command::Check => upkeep::check(&project().await?, console).await,
        Command::Try { seed } => explore::try_once(&project().await?, console, *seed).await,
        Command::Explore(options) => explore::explore(&project().await?, console, options).await,
        Command::Replay(options) => explore::replay(arguments, console, options).await,
        Command::Verify(options) => verify::verify(arguments, console, options).await,
        Command::Drop { id } => upkeep::drop_regression(&project().await?, console, id),
        Command::Strength { search, reports } => {
            explore::strength(&project().await?, console, search, reports).await
        }
        Command::Observe(options) => explore::observe(&project().await?, console, options).await,
        Command::Show { trace_or_id, all } => offline::show(config, console, trace_or_id.as_deref(), *all),
        Command::Query { trace_or_id, sql, trial } => {
            offline::query(config, console, trace_or_id, sql, *trial)
        }
        Command::Judge { trace_or_id, reports } => {
            offline::judge(&project().await?, console, trace_or_id.as_deref(), reports)
        }
        Command::Report { run, reports } => offline::report(config, console, run.as_deref(), reports),
        Command::Merge { results, save, reports } => {
            let saving = if *save { Some(project().await?) } else { None };
            offline::merge(console, results, saving.as_ref(), reports).await
        }
        Command::Job(options) => job::job(arguments, console, options).await,
        Command::Doctor => doctor::doctor(arguments, console).await,
        Command::Clean => upkeep::clean(arguments, console).await,
        Command::Convert => upkeep::convert(config, console).await,
        Command::Schema => Ok(upkeep::schema(console)),
        Command::Completions { shell } => Ok(upkeep::completions(console, *shell)),
        Command::AgentImage { file, tag, architecture } => {
            upkeep::agent_image(console, file, tag, architecture.as_deref())
        }
    }
}
