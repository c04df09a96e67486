//! Which trials a sweep has, in what order, and why it leaves out the others.

use std::collections::HashSet;

use ordeal_core::fault_spec::Stay;
use ordeal_core::generator::Random;
use ordeal_core::{Effect, Fault, FaultKind, Owed, OwedState, Placement, Target, service_of};

use super::{Item, Scope, State, Sweep, owed};
use crate::execute::TrialPolicy;
use crate::search::candidates::Form;
use crate::search::estimate::Estimate;
use crate::search::follow_up::FollowUps;
use crate::search::left_out::{of_the_background, unreachable_work};
use crate::search::order::{Topology, urgency};
use crate::search::rank::{Alike, Preview, Round, relevance};
use crate::search::{Candidate, Tier, aim, candidates, races};

impl<'a> Sweep<'a> {
    pub(crate) fn new(scope: Scope<'a>, seed: u64) -> Self {
        let Scope { config, instances, offers, .. } = scope;
        let mut all: Vec<Candidate> =
            scope.surveys.iter().flat_map(|it| candidates(config, it, instances, offers)).collect();
        all.extend(of_the_background(&scope));
        let (races, notes) = races::candidates(config, &scope.surveys);
        let mut sweep = Self {
            topology: Topology::new(scope.graph),
            policy: TrialPolicy::searching(config),
            seeds: Random::new(seed, "sweep"),
            items: Vec::new(),
            queue: Vec::new(),
            alike: Alike::new(&scope.surveys),
            estimate: Estimate::new(scope.pace),
            copies: 1,
            settled: unreachable_work(&scope),
            expected: Vec::new(),
            later: Vec::new(),
            never_made: HashSet::new(),
            // The trials of a shard or of a resumed run may be too few to give cause.
            look: ((scope.shard.is_some() || !scope.done.is_empty()) && !scope.graph.is_empty())
                .then_some((State::Queued, 0)),
            is_out_of_time: false,
            erased: HashSet::new(),
            follow_ups: FollowUps::default(),
            distrusts_races: false,
            notes: notes.into_iter().collect(),
            scope,
        };
        all.into_iter().for_each(|candidate| sweep.add(candidate));
        let mut preview = Preview::new(&sweep.scope.surveys);
        let Self { queue, items, seeds, later, .. } = &mut sweep;
        seeds.shuffle(queue);
        queue.sort_by_cached_key(|it| relevance(config, &items[*it].candidate));
        for index in &*queue {
            let Item { candidate, round, .. } = &mut items[*index];
            if *round == Round::Main && preview.takes(candidate) {
                *round = Round::Preview;
            }
        }
        queue.sort_by_cached_key(|it| (items[*it].place(), urgency(items[*it].candidate.fault())));
        seeds.shuffle(later);
        later.sort_by_cached_key(|candidate| urgency(candidate.fault()));
        // They stay in their order, so that those of one pair share its serial orders.
        races.into_iter().for_each(|race| sweep.add(race));
        sweep.queue.sort_by_cached_key(|it| sweep.items[*it].place());
        sweep
    }

    /// Queues a candidate, or says why it is left out.
    pub(super) fn add(&mut self, mut candidate: Candidate) {
        let Scope { config, shard, obstacles, .. } = self.scope;
        if let Target::Call(target) = &mut candidate.planned.fault.target {
            target.or_between.retain(|(caller, callee)| {
                !config.faults().spares(caller) && !config.faults().spares(callee)
            });
        }
        let fault = candidate.fault();
        // It goes with the trial that suggested it.
        let is_a_follow_up = matches!(candidate.form, Form::After(_) | Form::Repeated(_));
        let placement = if candidate.call.is_some() || is_a_follow_up {
            Placement::Before
        } else {
            candidate.planned.placement
        };
        let is_spared = fault.target.services().iter().any(|service| config.faults().spares(service));
        // An adapter's own kind wins over a newer built-in one of that name, as a `[[fault]]` does.
        let has_its_name = |offer: &Fault| offer.kind != fault.kind && offer.kind.name() == fault.kind.name();
        let is_wanted = config.faults().wants(&fault.kind)
            && (matches!(fault.kind, FaultKind::Custom(_)) || !self.scope.offers.iter().any(has_its_name));
        // A stand-in for an outside host is no process, and cannot be killed.
        let runs =
            |service: &&str| self.scope.instances.iter().any(|instance| service_of(instance) == *service);
        let kills_nothing = matches!(fault.target, Target::Call(_)) && !fault.victims().iter().all(runs);
        if !is_wanted || is_spared || kills_nothing || !config.faults().placements.contains(&placement) {
            return;
        }
        let excluded = [fault.point(), fault.target.to_string(), owed(&candidate).point]
            .iter()
            .find_map(|name| config.faults().excludes(name));
        let owner =
            shard.filter(|_| !is_a_follow_up).map(|shard| (shard.owner(candidate.operation(), fault), shard));
        let left_out = match (excluded, candidate.obstacle.clone().or_else(|| obstacles(fault)), owner) {
            (Some(pattern), ..) => {
                Some((Some(OwedState::Excluded), format!("`exclude` under [faults] has \"{pattern}\"")))
            }
            // A runner may lack a kind of fault, but each write has to be struck by some.
            (_, Some(obstacle), _) => {
                let is_the_least = candidate.call.is_some() && fault.kind.spec().stay == Stay::Instant;
                Some((is_the_least.then_some(OwedState::Undone), obstacle))
            }
            (.., Some((owner, shard))) if owner != shard.index => {
                Some((Some(OwedState::Elsewhere), format!("it is left to shard {owner}/{}", shard.count)))
            }
            _ => None,
        };
        let reason = match (&left_out, candidate.tier) {
            (Some((_, reason)), _) => reason,
            (None, Tier::First) => Owed::ENDED_FIRST,
            (None, Tier::Later)
                if candidate.call.as_ref().is_some_and(|it| it.effect == Effect::InTransaction) =>
            {
                "the faults at its transaction's commit stand for it"
            }
            (None, Tier::Later) => "it is in a later tier, which runs as far as `max_time` allows",
        };
        if !is_a_follow_up {
            self.expected.push((candidate.base.clone(), candidate.planned.clone(), reason.to_owned()));
        }
        candidate.seed = aim::seed_for(self.scope.rules, &candidate, &mut self.seeds);
        match (left_out, candidate.tier) {
            (Some((state, reason)), _) => {
                self.settled
                    .extend(state.filter(|_| candidate.is_owed).map(|it| owed(&candidate).with(it, reason)));
            }
            (None, Tier::Later) => self.later.push(candidate),
            (None, Tier::First) => {
                let is_done = self.scope.done.contains(&owed(&candidate).key());
                self.queue.extend((!is_done).then_some(self.items.len()));
                self.items.push(Item {
                    stage: self.topology.stage(candidate.gravest_fault()),
                    round: if self.alike.others_stand_for(&candidate) { Round::Rest } else { Round::Main },
                    state: if is_done { State::Done } else { State::Queued },
                    is_unproven: matches!(candidate.form, Form::Race(_)),
                    candidate,
                    cause: None,
                    tries: 0,
                    repeats: 0,
                    is_begun: false,
                    needs_fresh_app: false,
                });
            }
        }
    }
}
