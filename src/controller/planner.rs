//! When to plan. Launches and removals are decided in turn, never at once, and each pass has
//! written what it decided before the next one looks, so limits and budgets are exact.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;

use super::pods::Pods;
use super::{Controller, Error, marks};

/// Pods that arrive together are planned together: a batch closes after this much quiet,
const BATCH_IDLE: Duration = Duration::from_secs(1);
/// or at this age.
const BATCH_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Batch {
    known: HashSet<String>,
    /// When its first and its last pod came.
    open: Option<(Instant, Instant)>,
}

impl Batch {
    /// Whether to wait for more pods.
    fn is_gathering(&mut self, pending: HashSet<String>, now: Instant) -> bool {
        if !pending.is_subset(&self.known) {
            self.open = Some((self.open.map_or(now, |(first, _)| first), now));
        }
        self.known = pending;
        self.open.is_some_and(|(first, last)| now < last + BATCH_IDLE && now < first + BATCH_MAX)
    }
}

/// Spaces the passes of one kind by what they cost.
struct Pace {
    ended: Instant,
    cost: Duration,
    changes: tokio::sync::watch::Receiver<()>,
    pods: Arc<Pods>,
    pods_seen: u64,
}

impl Pace {
    /// Time alone changes decisions too, so a quiet cluster is looked at again, more rarely.
    fn is_due(&self) -> bool {
        let rest = match self.changes.has_changed() {
            Ok(false) if self.pods.revision() == self.pods_seen => {
                (self.cost * 20).clamp(Duration::from_secs(1), Duration::from_secs(20))
            }
            _ => (self.cost * 3).clamp(Duration::from_millis(500), Duration::from_secs(10)),
        };
        self.ended.elapsed() >= rest
    }

    async fn run(&mut self, what: &str, pass: impl Future<Output = Result<(), Error>>) {
        self.changes.mark_unchanged();
        self.pods_seen = self.pods.revision();
        let started = Instant::now();
        if let Err(error) = pass.await {
            tracing::warn!(%error, "cannot {what}; trying again");
        }
        (self.ended, self.cost) = (Instant::now(), started.elapsed());
    }
}

impl Controller {
    pub(super) async fn run_planner(self: &Rc<Self>) {
        self.current().await;
        self.recall_nominations();
        let pace = || Pace {
            ended: Instant::now(),
            cost: Duration::ZERO,
            changes: self.changes.subscribe(),
            pods: self.pods.clone(),
            pods_seen: 0,
        };
        let (mut batch, mut launches, mut removals) = (Batch::default(), pace(), pace());
        loop {
            self.pause().await;
            let waiting = self.pods.waiting();
            let refused =
                waiting.iter().filter(|row| row.waiting.as_ref().is_some_and(|it| it.needs_node));
            // A batch stays open while kube-scheduler works through a large one.
            let pending = refused.map(|row| row.pod().uid.clone()).collect();
            let gathering = batch.is_gathering(pending, Instant::now());
            self.metrics.queue_depth.set(&[], batch.known.len() as f64);
            if !gathering && (batch.open.take().is_some() || launches.is_due()) {
                let idle = batch.known.is_empty() && self.nothing_to_replace();
                launches.run("launch nodes", self.provision(idle)).await;
            }
            if removals.is_due() {
                removals.run("choose nodes to remove", self.choose_removals()).await;
            }
        }
    }

    fn nothing_to_replace(&self) -> bool {
        self.memory.borrow().nominations.iter().next().is_none()
            && self.store.pools.all().iter().all(|pool| pool.spec.replicas.is_none())
            && !self.store.claims.all().iter().any(|claim| marks::is_leaving(claim))
    }

    fn recall_nominations(&self) {
        let nominations = &mut self.memory.borrow_mut().nominations;
        for claim in self.store.claims.all() {
            for pod in marks::read::<Vec<String>>(&*claim, marks::PLANNED_PODS).unwrap_or_default()
            {
                nominations.nominate(&pod, &claim.name_any());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_closes_after_a_quiet_second_or_at_ten() {
        let start = Instant::now();
        let at = |millis: u64| start + Duration::from_millis(millis);
        let pods = |count: u64| (0..count).map(|pod| pod.to_string()).collect();
        let mut batch = Batch::default();
        assert!(!batch.is_gathering(pods(0), at(0)));
        assert!(batch.is_gathering(pods(2), at(0)));
        assert!(!batch.is_gathering(pods(1), at(1000)), "a pod that leaves is no arrival");

        let mut batch = Batch::default();
        assert!((0..20).all(|tick| batch.is_gathering(pods(tick + 1), at(tick * 500))));
        assert!(!batch.is_gathering(pods(21), at(10_000)));
    }
}
