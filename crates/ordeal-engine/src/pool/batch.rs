//! Jobs that are known in advance, as a strategy.

use std::collections::{HashMap, VecDeque};

use ordeal_core::Config;

use crate::execute::{CopyState, Job, TrialRecord};
use crate::search::{Next, Strategy};

pub(super) struct Batch<'a> {
    config: &'a Config,
    /// Each with its position.
    jobs: VecDeque<(usize, Job)>,
    /// The last job waits until the others are over or only wait themselves.
    spares_the_last: bool,
    /// The position of the job that each copy has.
    running: HashMap<usize, usize>,
    /// The copy that is reset ahead of the last job.
    reserved: Option<usize>,
    pub(super) records: Vec<Vec<TrialRecord>>,
    /// Any job that ran beside the last only waited.
    pub(super) last_ran_alone: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn new(config: &'a Config, jobs: Vec<Job>, spares_the_last: bool) -> Self {
        let (records, (running, reserved, last_ran_alone)) =
            (vec![Vec::new(); jobs.len()], Default::default());
        let jobs = jobs.into_iter().enumerate().collect();
        Self { config, jobs, spares_the_last, running, reserved, records, last_ran_alone }
    }
}

impl Strategy for Batch<'_> {
    fn next(&mut self, copy: &CopyState) -> Next {
        if self.spares_the_last && self.jobs.len() == 1 {
            let is_new = self.reserved.is_none();
            if *self.reserved.get_or_insert(copy.id) != copy.id {
                return Next::Done;
            }
            if copy.others_work && is_new && !copy.is_fresh {
                return Next::Run(Job::reset(self.config).into());
            }
            if copy.others_work {
                return Next::Wait;
            }
        }
        let Some((position, job)) = self.jobs.pop_front() else { return Next::Done };
        self.last_ran_alone = !copy.others_work;
        self.running.insert(copy.id, position);
        Next::Run(job.into())
    }

    fn learn(&mut self, copy: usize, records: &[TrialRecord]) {
        self.running.remove(&copy).inspect(|position| self.records[*position] = records.to_vec());
    }
}
