//! Evicted pods that their owners have yet to replace.
//!
//! Until a successor exists its room looks spare, and a consolidation that counted on that room
//! would only make the next pass launch a node. So the evicted pod stands in for it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::model::pod::Pod;

/// Covers a Job's first two back-offs, and the usual grace period.
const PATIENCE: SignedDuration = SignedDuration::from_secs(35);

/// Keyed by the owner's UID, the oldest first.
#[derive(Default)]
pub struct Successors(HashMap<String, VecDeque<(Arc<Pod>, Timestamp)>>);

impl Successors {
    pub fn evicted(&mut self, owner: &str, pod: Arc<Pod>, now: Timestamp) {
        self.prune(now);
        self.0.entry(owner.to_owned()).or_default().push_back((pod, now));
    }

    pub fn created(&mut self, owner: &str) {
        self.0.get_mut(owner).and_then(VecDeque::pop_front);
    }

    pub fn stand_ins(&mut self, now: Timestamp) -> Vec<Arc<Pod>> {
        self.prune(now);
        self.0.values().flatten().map(|(pod, _)| pod.clone()).collect()
    }

    fn prune(&mut self, now: Timestamp) {
        self.0.retain(|_, pods| {
            while pods.front().is_some_and(|(_, at)| now.duration_since(*at) >= PATIENCE) {
                pods.pop_front();
            }
            !pods.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::liveness::tests::at;
    use super::*;

    #[test]
    fn an_evicted_pod_stands_in_until_its_owner_makes_another_or_time_runs_out() {
        let mut successors = Successors::default();
        for (name, second) in [("first", 0), ("second", 10)] {
            let pod = Pod { name: name.into(), ..Pod::default() };
            successors.evicted("web", Arc::new(pod), at(second));
        }
        successors.created("batch");
        assert_eq!(successors.stand_ins(at(10)).len(), 2);
        successors.created("web");
        let left = successors.stand_ins(at(44));
        assert_eq!(left.iter().map(|pod| &pod.name).collect::<Vec<_>>(), ["second"]);
        assert!(successors.stand_ins(at(45)).is_empty());
    }
}
