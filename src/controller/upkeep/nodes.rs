//! What is shown on a running node and its claim: drift, the retiring taint, and why it stays.
//!
//! Drift is found here whatever the pool's policy; acting on it is the planner's business.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};

use crate::cluster::convert;
use crate::cluster::crds::{NodeClaim, whole_seconds};
use crate::controller::Controller;
use crate::controller::marks::{self, Removal, Verdict, condition};
use crate::controller::pools::{PoolView, Pools};
use crate::controller::store::Machine;
use crate::controller::tasks::Tasks;
use crate::disruption::drain::DISRUPTED;
use crate::disruption::drift::{self, Drift, Observed};
use crate::scheduling::sizing;

/// A node's verdict is written at most this often, and its Event repeated before it expires.
const VERDICT_GAP: Duration = Duration::from_secs(5);
const VERDICT_REPEAT: Duration = Duration::from_secs(30 * 60);
const VERDICTS_A_PASS: usize = 10;
/// Every replica sees pod events for itself, so the stored time only has to outlast a restart.
const POD_EVENT_GAP: SignedDuration = SignedDuration::from_secs(30);

/// By claim, when its verdict was last published.
pub type Published = HashMap<String, Instant>;

/// What a machine should show. `None` leaves a part as it is.
#[derive(Default)]
struct Wanted {
    drift: Option<Option<Drift>>,
    /// The pool's hash, for a claim that was stamped by another method.
    restamp: Option<String>,
    consolidatable: bool,
    pod_event: Option<Timestamp>,
    retiring: Option<bool>,
    verdict: Option<Verdict>,
}

impl Controller {
    pub(super) fn tend_nodes(
        self: &Rc<Self>,
        pools: &Pools,
        machines: &[Machine],
        published: &mut Published,
        tasks: &mut Tasks,
    ) {
        let mut verdicts = 0;
        // Those that have waited longest for their verdict come first.
        let mut machines: Vec<_> = machines.iter().map(|it| (it.claim.name_any(), it)).collect();
        machines.sort_by_key(|(name, _)| published.get(name).copied());
        for (name, machine) in machines {
            let claim = &*machine.claim;
            if tasks.is_running(&name)
                || marks::deleted(claim).is_some()
                || claim.holding(condition::LAUNCHED).is_none()
            {
                continue;
            }
            let mut wanted = self.wanted(machine, pools.get(marks::pool_of(claim)));
            if verdicts < VERDICTS_A_PASS
                && let Some(verdict) = self.publish_verdict(machine, published.get(&name))
            {
                wanted.verdict = Some(verdict);
                published.insert(name.clone(), Instant::now());
                verdicts += 1;
            }
            let stray =
                |node: &Node| marks::has_taint(node, DISRUPTED) && self.is_staying(&name, node);
            if wanted.is_shown(machine) && !machine.node.as_deref().is_some_and(stray) {
                continue;
            }
            let (this, machine, key) = (self.clone(), machine.clone(), name.clone());
            tasks.start(&key, async move {
                this.store.claims.edit(&machine.claim, |claim| wanted.show_on_claim(claim)).await?;
                if let Some(node) = registered(&machine) {
                    let show = |node: &mut Node| {
                        wanted.show_on_node(node);
                        // Left by a write that landed after its rollback, or by another autoscaler.
                        if this.is_staying(&name, node) {
                            marks::set_taint(node, DISRUPTED, false);
                        }
                    };
                    this.store.nodes.edit(node, show).await?;
                }
                Ok(())
            });
        }
    }

    fn is_staying(&self, claim: &str, node: &Node) -> bool {
        let claim =
            self.store.claims.get(claim).filter(|it| it.holding(condition::REGISTERED).is_some());
        marks::deleted(node).is_none() && claim.is_some_and(|claim| !marks::is_leaving(&claim))
    }

    fn wanted(&self, machine: &Machine, view: Option<&PoolView>) -> Wanted {
        let (claim, now) = (&*machine.claim, Timestamp::now());
        let facts = marks::facts(claim);
        let node = claim.node_name().unwrap_or_default();
        let seen = self.pods.last_event(node).map(whole_seconds);
        let overdue = facts.last_pod_event.is_none_or(|at| now.duration_since(at) >= POD_EVENT_GAP);
        let mut wanted = Wanted {
            pod_event: seen.filter(|_| overdue && seen > facts.last_pod_event),
            retiring: match marks::read::<Removal>(claim, marks::REMOVAL) {
                Some(removal) => removal.forceful.then_some(true),
                None => self.memory.borrow().findings.as_ref().map(|it| it.retiring.contains(node)),
            },
            ..Wanted::default()
        };
        // What a broken pool or class wants is not known, and must not be taken for a change.
        let Some(view) = view.filter(|view| view.invalid.is_none()) else { return wanted };
        let quiet_since =
            facts.initialized.map(|at| seen.max(facts.last_pod_event).map_or(at, |it| it.max(at)));
        let wait = view.pool.consolidation.after.zip(quiet_since);
        wanted.consolidatable = wait.is_some_and(|(wait, since)| now.duration_since(since) >= wait);
        let Ok(class) = &view.class else { return wanted };

        let annotation = |key| claim.annotations().get(key).map(String::as_str);
        if annotation(marks::HASH_VERSION) != Some(drift::HASH_VERSION) {
            wanted.restamp = Some(view.hash.clone());
        }
        let info = machine.node.as_ref().and_then(|node| node.status.as_ref()?.node_info.as_ref());
        let provider_reason = self.provider.drift(claim);
        let observed = Observed {
            labels: claim.labels(),
            hash: annotation(marks::HASH),
            hash_version: annotation(marks::HASH_VERSION),
            provider_reason: provider_reason.as_deref(),
            kubelet_version: info.map(|info| &*info.kubelet_version),
            desired_version: class.kubernetes_version.as_deref(),
        };
        wanted.drift = Some(drift::detect(&view.pool, &observed));
        wanted
    }

    /// The verdict to write, if it is time to.
    fn publish_verdict(&self, machine: &Machine, last: Option<&Instant>) -> Option<Verdict> {
        let since = last.map_or(Duration::MAX, Instant::elapsed);
        let memory = self.memory.borrow();
        let node = registered(machine)
            .filter(|_| since > VERDICT_GAP && !marks::is_leaving(&machine.claim))?;
        machine.claim.holding(condition::INITIALIZED)?;
        let (verdict, reason) = memory.findings.as_ref()?.verdicts.get(&node.name_any())?;
        let shown = marks::read::<Verdict>(&*machine.claim, marks::VERDICT);
        if since < VERDICT_REPEAT && shown.as_ref() == Some(verdict) {
            return None;
        }
        if let Some(first) = verdict.blockers.first() {
            self.note(machine, reason, &first.message);
        }
        let rows = self.pods.on(&node.name_any());
        let allocatable = convert::node::node(node, None).allocatable;
        if let Some(warning) =
            sizing::overcommitment(rows.iter().map(|row| &**row.pod()), &allocatable)
        {
            self.warn(node, "Overcommitted", warning);
        }
        Some(verdict.clone())
    }
}

fn registered(machine: &Machine) -> Option<&Node> {
    machine.node.as_deref().filter(|_| machine.claim.holding(condition::REGISTERED).is_some())
}

impl Wanted {
    fn is_shown(&self, machine: &Machine) -> bool {
        let claim = &*machine.claim;
        let drift_shown = |drift: &Option<Drift>| {
            let reason = drift.as_ref().map(|it| &it.reason);
            claim.holding(condition::DRIFTED).map(|it| &it.reason) == reason
                && claim.labels().get(marks::DRIFTED_LABEL) == reason
                && registered(machine)
                    .is_none_or(|it| it.labels().get(marks::DRIFTED_LABEL) == reason)
        };
        let taint_shown = |(node, wanted)| marks::has_taint(node, marks::RETIRING) == wanted;
        self.restamp.is_none()
            && self.pod_event.is_none()
            && self.verdict.is_none()
            && self.consolidatable == claim.holding(condition::CONSOLIDATABLE).is_some()
            && self.drift.as_ref().is_none_or(drift_shown)
            && registered(machine).zip(self.retiring).is_none_or(taint_shown)
    }

    fn show_on_claim(&self, claim: &mut NodeClaim) {
        let now = Timestamp::now();
        self.label(claim);
        match &self.drift {
            Some(Some(it)) => claim.conditions_mut().set(
                condition::DRIFTED,
                Some(true),
                &it.reason,
                &it.message,
                now,
            ),
            Some(None) => claim.conditions_mut().remove(condition::DRIFTED),
            None => {}
        }
        let kind = condition::CONSOLIDATABLE;
        match self.consolidatable {
            true => claim.conditions_mut().set(kind, Some(true), kind, "", now),
            false => claim.conditions_mut().remove(kind),
        }
        if let Some(hash) = &self.restamp {
            claim.annotations_mut().insert(marks::HASH.to_owned(), hash.clone());
            claim
                .annotations_mut()
                .insert(marks::HASH_VERSION.to_owned(), drift::HASH_VERSION.to_owned());
        }
        if let Some(verdict) = &self.verdict {
            marks::write(claim, marks::VERDICT, verdict);
        }
        let stored = &mut claim.status.get_or_insert_default().last_pod_event_time;
        *stored = self.pod_event.max(*stored);
    }

    fn show_on_node(&self, node: &mut Node) {
        self.label(node);
        if let Some(retiring) = self.retiring {
            marks::set_taint(node, marks::RETIRING, retiring);
        }
    }

    fn label(&self, object: &mut impl Resource) {
        match &self.drift {
            Some(Some(it)) => {
                drop(object.labels_mut().insert(marks::DRIFTED_LABEL.into(), it.reason.clone()))
            }
            Some(None) => drop(object.labels_mut().remove(marks::DRIFTED_LABEL)),
            None => {}
        }
    }
}
