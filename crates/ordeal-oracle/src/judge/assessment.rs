//! What a trial says of each promise.

use indexmap::IndexMap;
use ordeal_core::evidence::FaultRecord;
use ordeal_core::{Failure, Firing, Trial};
use ordeal_trace::Purpose;

/// What one trial says of one property.
#[derive(Clone, Debug, PartialEq)]
pub enum Assessment {
    /// It should have been judged, and was not.
    NotJudged(String),
    /// The trial gave it nothing to judge, through no fault of the run: an error was allowed, or it is about
    /// another scenario.
    Inapplicable(String),
    /// It was judged, and was true.
    Held,
    /// Its evidence could not be read.
    Unreadable(String),
    /// It was judged, and was untrue.
    Broken(Box<Failure>),
}

impl Assessment {
    fn rank(&self) -> u8 {
        match self {
            Self::NotJudged(_) => 0,
            Self::Inapplicable(_) => 1,
            Self::Held => 2,
            Self::Unreadable(_) => 3,
            Self::Broken(_) => 4,
        }
    }

    /// Why it neither held nor broke.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::NotJudged(reason) | Self::Inapplicable(reason) | Self::Unreadable(reason) => Some(reason),
            Self::Held | Self::Broken(_) => None,
        }
    }
}

/// Assessments by property, with the one that best names a defect first.
#[derive(Clone, Debug, Default)]
pub struct Assessments(pub(super) IndexMap<String, Assessment>);

impl Assessments {
    /// A check can run several times in a pass. Broken outranks unreadable, and that outranks held.
    pub(super) fn note(&mut self, property: &str, new: Assessment) {
        if self.0.get(property).is_none_or(|known| known.rank() < new.rank()) {
            self.0.insert(property.to_owned(), new);
        }
    }

    /// That of one property.
    pub fn get(&self, property: &str) -> Option<&Assessment> {
        self.0.get(property)
    }

    /// Each property with its assessment.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Assessment)> {
        self.0.iter()
    }
}

impl FromIterator<(String, Assessment)> for Assessments {
    fn from_iter<T: IntoIterator<Item = (String, Assessment)>>(assessments: T) -> Self {
        Self(assessments.into_iter().collect())
    }
}

/// What came of one trial.
#[derive(Clone, Debug)]
pub struct Judged {
    /// Its number in the run.
    pub number: u32,
    /// Why it was run.
    pub purpose: Purpose,
    /// What was planned.
    pub trial: Trial,
    /// What became of its faults.
    pub faults: Vec<FaultRecord>,
    /// Why the plan's order was not kept, if it was not.
    pub out_of_order: Option<String>,
    /// What became of its promises.
    pub assessments: Assessments,
}

impl Judged {
    /// Each promise that broke.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.assessments.0.values().filter_map(|assessment| match assessment {
            Assessment::Broken(failure) => Some(&**failure),
            _ => None,
        })
    }

    /// Whether any did.
    pub fn failed(&self) -> bool {
        self.failures().next().is_some()
    }

    /// Why some fault did not take effect, if one did not.
    pub fn missed(&self) -> Option<&str> {
        let missed = self.faults.iter().map(|record| &record.firing).find(|firing| !firing.took_effect());
        let unrecorded = (self.faults.len() < self.trial.faults().len()).then_some("it was never healed");
        missed.map(Firing::detail).or(unrecorded).or(self.out_of_order.as_deref())
    }

    /// Why some fault did less than its name promises, if one did.
    pub fn shortfall(&self) -> Option<String> {
        let partly = self.faults.iter().find(|record| matches!(record.firing, Firing::Partly(_)));
        let missed = self.missed().map(|reason| format!("the fault did not fire: {reason}"));
        missed.or_else(|| Some(format!("the fault fired only partly: {}", partly?.firing.detail())))
    }

    /// Why some evidence could not be read, if some could not.
    pub fn unreadable(&self) -> Option<String> {
        self.assessments.iter().find_map(|(property, assessment)| match assessment {
            Assessment::Unreadable(reason) => Some(format!("{property} could not be judged: {reason}")),
            _ => None,
        })
    }

    /// Why some promise was not judged that should have been, if one was not.
    pub fn unjudged(&self) -> Option<String> {
        let skipped = self.assessments.iter().find_map(|(property, assessment)| match assessment {
            Assessment::NotJudged(reason) => Some(format!("{property} was not exercised: {reason}")),
            _ => None,
        });
        self.unreadable().or(skipped)
    }

    /// Why the trial does not count as done, if it does not. One that broke a promise has done its work.
    pub fn gap(&self) -> Option<String> {
        match self.failed() {
            true => self.missed().and(self.shortfall()),
            false => self.shortfall().or_else(|| self.unjudged()),
        }
    }
}
