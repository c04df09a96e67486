//! What is built once for a run, and that every copy is made from.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::archive::{Archive, Snapshot};
use super::images::Image;
use super::keeper::Keeper;
use super::layout::Layout;
use super::run::Run;
use super::stores::Stores;
use super::{agent_image, clean, images};
use crate::RuntimeError;

/// What every copy is made from.
pub(super) struct Prepared {
    pub(super) run: Arc<Run>,
    pub(super) agent_image: String,
    pub(super) images: HashMap<String, Image>,
    pub(super) layout: Layout,
    pub(super) seeds: Vec<Archive>,
    pub(super) snapshot: Mutex<Option<Arc<Snapshot>>>,
    pub(super) stores: Stores,
    /// A rootless engine cannot without cgroups of its own.
    pub(super) can_pause: bool,
    _keeper: Keeper,
}

pub(super) async fn prepare(run: &Arc<Run>) -> Result<Arc<Prepared>, RuntimeError> {
    let docker = &run.scope.docker;
    // The leftovers of other runs hold networks that this one may need. Failing to remove them is
    // not this run's failure.
    let (agent_image, _) = tokio::join!(agent_image::provide(run), clean::remove_dead_runs(docker));
    let agent_image = agent_image?;
    let keeper = Keeper::start(run, &agent_image).await?;
    let (images, seeds) = tokio::try_join!(images::provide(run), keeper.read_seeds(run))?;
    let layout = Layout::new(&run.project.model, &images)?;
    Ok(Arc::new(Prepared {
        run: run.clone(),
        agent_image,
        images,
        layout,
        seeds,
        snapshot: Mutex::default(),
        stores: Stores::default(),
        can_pause: !run.engine.is_rootless || keeper.can_be_paused(run).await,
        _keeper: keeper,
    }))
}
