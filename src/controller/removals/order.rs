//! The order of evictions, which is all the say that the controller has in where successors land.
//!
//! kube-scheduler sends each pod to the emptiest node. A small pod that moves first breaks up the
//! gap that a large one was counting on, even a large one of another removal.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::controller::Controller;
use crate::controller::marks::Removal;
use crate::model::budget::Reason;
use crate::model::pod::Pod;

/// A PodDisruptionBudget may hold the large pod up for much longer.
const LONGEST_YIELD: SignedDuration = SignedDuration::from_secs(10);

impl Controller {
    /// Finds the largest pods that are bound for gaps on other nodes, and have no successor yet.
    pub(super) fn note_largest_movers<'a>(
        &self,
        removals: impl Iterator<Item = &'a (Removal, Vec<String>)>,
    ) {
        let claims = removals.filter(|it| fills_gaps(&it.0)).flat_map(|it| &it.1);
        let claims = claims.filter_map(|name| self.store.claims.get(name));
        let rows = claims.filter_map(|claim| Some(self.pods.on(claim.node_name()?))).flatten();
        let mut pods: Vec<_> = rows.map(|row| row.pod().clone()).collect();
        pods.extend(self.pods.stand_ins());
        pods.retain(|pod| pod.is_reschedulable());
        let by_cpu = pods.iter().max_by_key(|pod| size(pod));
        let by_memory = pods.iter().max_by_key(|pod| pod.spec.requests.memory);
        self.memory.borrow_mut().largest_movers =
            by_cpu.into_iter().chain(by_memory).cloned().collect();
    }

    /// Leaves the pods to evict now, in their order. `since` is when the removal began evicting.
    pub(super) fn line_up(&self, removal: &Removal, pods: &mut Vec<Arc<Pod>>, since: Timestamp) {
        let memory = self.memory.borrow();
        if fills_gaps(removal) && Timestamp::now().duration_since(since) < LONGEST_YIELD {
            pods.retain(|pod| !memory.largest_movers.iter().any(|large| dwarfs(large, pod)));
        }
        let planned = memory.moves.get(&removal.id).into_iter().flatten();
        let place: HashMap<&String, usize> = planned.zip(0..).collect();
        pods.sort_by_key(|pod| (place.get(&pod.uid).copied(), -pod.spec.requests.cpu));
    }
}

fn fills_gaps(removal: &Removal) -> bool {
    removal.replacements.is_empty() && removal.reason == Reason::Underutilized.to_string()
}

fn size(pod: &Pod) -> [i64; 2] {
    [pod.spec.requests.cpu, pod.spec.requests.memory]
}

/// No smaller in CPU or memory, and over twice as large in one.
fn dwarfs(large: &Pod, small: &Pod) -> bool {
    let pairs = || size(large).into_iter().zip(size(small));
    pairs().all(|(large, small)| large >= small) && pairs().any(|(large, small)| large / 2 > small)
}
