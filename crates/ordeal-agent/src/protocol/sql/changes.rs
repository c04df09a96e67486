//! The changes of a transaction, each with how many statements made it.

const MAX_CHANGES: usize = 64;

pub(super) struct Changes<K>(Vec<(K, u64)>);

impl<K> Default for Changes<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Clone + PartialEq> Changes<K> {
    /// Returns its place, by which it can be taken back.
    pub(super) fn add(&mut self, change: &K) -> usize {
        let known = self.0.iter().position(|(known, _)| known == change);
        // The last place stands for every further change, so that the commit still counts as a write.
        let index = known.unwrap_or(self.0.len().min(MAX_CHANGES - 1));
        match self.0.get_mut(index) {
            Some((_, count)) => *count += 1,
            None => self.0.push((change.clone(), 1)),
        }
        index
    }

    pub(super) fn retract(&mut self, index: usize) {
        if let Some((_, count)) = self.0.get_mut(index) {
            *count = count.saturating_sub(1);
        }
    }

    /// Those that stand, in the order in which they were first made.
    pub(super) fn iter(&self) -> impl Iterator<Item = &K> {
        self.0.iter().filter(|(_, count)| *count > 0).map(|(change, _)| change)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}
