//! Takes each claim through the steps that [`liveness::next`] names, and ends those that must go.

mod latecomers;
mod launch;
mod opening;
mod register;
mod terminate;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

pub use self::terminate::Doomed;
use super::marks::{self, condition};
use super::pools::default_liveness;
use super::store::Machine;
use super::tasks::Tasks;
use super::{Controller, Error, snapshot};
use crate::cluster::convert;
use crate::cluster::crds::{self, NodeClaim};
use crate::guard::loss::{LOST_AT, TERMINATION_TIMESTAMP};
use crate::lifecycle::liveness::{self, Failure, NodeState, Obstacle, Stage, Step};

impl Controller {
    pub(super) async fn run_claims(self: &Rc<Self>) {
        let (mut steps, mut notices) = (Tasks::default(), Tasks::default());
        self.repeat(Duration::from_millis(100), async || {
            steps.reap(|name| self.store.claims.get(name).is_some());
            notices.reap(|name| self.store.claims.get(name).is_some());
            let machines = self.machines();
            self.heed_interruptions(&machines, &mut notices);
            self.advance_claims(machines, &mut steps);
        })
        .await;
    }

    /// These have tasks of their own, since the claim may be in the middle of a long drain.
    fn heed_interruptions(self: &Rc<Self>, machines: &[Machine], tasks: &mut Tasks) {
        for notice in self.provider.interruptions() {
            let hit = |it: &&Machine| it.claim.provider_id() == Some(&notice.provider_id);
            let Some(machine) = machines.iter().find(hit) else { continue };
            let heeded = match notice.planned {
                true => is_due(&machine.claim, notice.deadline),
                false => is_abandoned(machine, notice.deadline),
            };
            if !heeded {
                let (this, machine) = (self.clone(), machine.clone());
                tasks.start(&machine.claim.name_any(), async move {
                    let message = format!("The cloud takes the instance at {}", notice.deadline);
                    this.warn(&machine, notice.reason, &message);
                    if notice.planned {
                        return this.end_by(&machine.claim, notice.deadline, "interrupted").await;
                    }
                    this.warn(&machine, "TerminatingOnInterruption", &message);
                    this.note_loss(&machine.claim);
                    this.abandon(&machine, notice.deadline, "interrupted").await
                });
            }
        }
    }

    fn advance_claims(self: &Rc<Self>, machines: Vec<Machine>, tasks: &mut Tasks) {
        let now = Timestamp::now();
        let (pools, fallback) = (self.pools(now), default_liveness());
        let mut unready: HashMap<&str, (u32, u32)> = HashMap::new();
        for machine in machines.iter().filter(|it| stage(&it.claim) == Stage::Initialized) {
            let (unready, all) = unready.entry(marks::pool_of(&machine.claim)).or_default();
            *unready += u32::from(machine.node.as_deref().and_then(marks::unready_since).is_some());
            *all += 1;
        }
        for machine in &machines {
            let (claim, name) = (&*machine.claim, machine.claim.name_any());
            if tasks.is_running(&name) {
                continue;
            }
            if marks::deleted(claim).is_some() {
                if claim.finalizers().iter().any(|it| it == marks::FINALIZER) {
                    let (this, doomed) = (self.clone(), Doomed::Claim(name.clone()));
                    tasks.start(&name, async move { this.terminate(&doomed).await });
                }
                continue;
            }
            let limits = pools.get(marks::pool_of(claim)).map_or(&fallback, |view| &view.liveness);
            let node = machine.node.as_deref().map(|node| node_state(claim, node));
            let (unready, all) = unready.get(marks::pool_of(claim)).copied().unwrap_or_default();
            let step = liveness::next(stage(claim), node.as_ref(), limits, now);
            let has_started = matches!(step, Step::Initialize | Step::Rest);
            if let Some(node) =
                machine.node.clone().filter(|it| opening::is_due(it, has_started, now))
            {
                let (this, claim) = (self.clone(), machine.claim.clone());
                tasks.start(&name, async move { this.open(&claim, &node).await });
                continue;
            }
            match step {
                Step::Rest if !self.lacks_headroom_pod(machine) => {}
                Step::AwaitInitialization(obstacle) if says(claim, &obstacle.to_string()) => {}
                Step::Repair(_) if !limits.may_repair(unready, all) => {
                    let share = limits.max_unready_percent;
                    let message = format!("More than {share}% of the pool's nodes are unready");
                    self.warn(machine, "NodeRepairBlocked", message);
                }
                step => {
                    let (this, machine) = (self.clone(), machine.clone());
                    tasks.start(&name, async move { this.take_step(&machine, step).await });
                }
            }
        }
    }

    async fn take_step(&self, machine: &Machine, step: Step) -> Result<(), Error> {
        let claim = &*machine.claim;
        match (step, machine.node.as_deref()) {
            (Step::Launch, _) => self.launch(claim).await,
            (Step::Register, Some(node)) => {
                let Err(error) = self.register(claim, node).await else { return Ok(()) };
                // A Node that cannot be registered is no better than none.
                match liveness::next(stage(claim), None, &self.liveness_of(claim), Timestamp::now())
                {
                    Step::GiveUp(failure) => self.give_up(machine, &failure).await,
                    _ => Err(error),
                }
            }
            (Step::AwaitInitialization(obstacle), _) => {
                let waiting = (None, obstacle.reason(), &*obstacle.to_string());
                self.set_condition(claim, condition::INITIALIZED, waiting).await
            }
            (Step::Initialize, Some(node)) => self.initialize(claim, node).await,
            (Step::GiveUp(failure), _) => self.give_up(machine, &failure).await,
            (Step::Repair(since), _) => {
                self.warn(machine, "NodeRepair", format!("Replacing it: unready since {since}"));
                self.abandon(machine, Timestamp::now(), "unhealthy").await
            }
            (Step::FollowNode, _) => self.delete_claim(claim, "node_deleted").await,
            (Step::Rest, Some(node)) => self.keep_headroom(claim, node).await,
            (Step::Register | Step::Initialize | Step::Rest, None) => Ok(()),
        }
    }

    async fn give_up(&self, machine: &Machine, failure: &Failure) -> Result<(), Error> {
        let claim = &*machine.claim;
        tracing::warn!(claim = claim.name_any(), %failure, "giving up on a node");
        self.warn(machine, failure.reason(), format!("Giving up: {failure}"));
        self.record_start(claim, Some(failure));
        let reason = match failure {
            Failure::Launch(_) => "launch_timeout",
            Failure::Registration(_) => "registration_timeout",
            Failure::Initialization(..) => "initialization_timeout",
            Failure::Lost => "instance_gone",
        };
        // A node that is Ready may be running held pods, initialized or not.
        if machine.node.as_deref().and_then(marks::unready_since).is_some() {
            self.abandon(machine, Timestamp::now(), reason).await
        } else {
            self.delete_claim(claim, reason).await
        }
    }

    /// An instance that dies while it boots, as over a key that it may not use, will do so again.
    pub(super) fn note_loss(&self, claim: &NodeClaim) {
        if marks::deleted(claim).is_none() && claim.holding(condition::REGISTERED).is_none() {
            self.record_start(claim, Some(&Failure::Lost));
        }
    }

    /// Ends a machine that is lost whatever the controller does. Its holds are lifted, and its
    /// drain ends at `deadline`.
    pub(super) async fn abandon(
        &self,
        machine: &Machine,
        deadline: Timestamp,
        reason: &str,
    ) -> Result<(), Error> {
        if let Some(node) = &machine.node {
            self.store.nodes.edit(node, |node| bring_forward(node, LOST_AT, deadline)).await?;
        }
        self.end_by(&machine.claim, deadline, reason).await
    }

    /// Deletes a claim, whose drain waits for held pods no longer than `deadline` allows.
    async fn end_by(
        &self,
        claim: &NodeClaim,
        deadline: Timestamp,
        reason: &str,
    ) -> Result<(), Error> {
        let mark = |claim: &mut NodeClaim| {
            bring_forward(claim, TERMINATION_TIMESTAMP, deadline);
            // It is no longer going by choice, and the guard must not take it for that.
            claim.conditions_mut().remove(condition::DISRUPTION_REASON);
        };
        match self.store.claims.edit(claim, mark).await? {
            Some(claim) => self.delete_claim(&claim, reason).await,
            None => Ok(()),
        }
    }

    pub(super) async fn delete_claim(&self, claim: &NodeClaim, reason: &str) -> Result<(), Error> {
        if marks::deleted(claim).is_none() && self.store.claims.delete(claim).await? {
            tracing::info!(claim = claim.name_any(), node = claim.node_name(), reason, "deleting");
            let capacity_type = claim.labels().get(crate::model::labels::CAPACITY_TYPE);
            self.metrics.claims_disrupted.add(&[
                ("reason", reason),
                ("nodepool", marks::pool_of(claim)),
                ("capacity_type", capacity_type.map_or("", String::as_str)),
            ]);
        }
        Ok(())
    }

    async fn set_condition(
        &self,
        claim: &NodeClaim,
        kind: &str,
        value: (Option<bool>, &str, &str),
    ) -> Result<(), Error> {
        self.store.claims.edit(claim, |claim| set_condition(claim, kind, value)).await?;
        Ok(())
    }
}

/// Sets a condition to a status, a reason and a message, and keeps `Ready` in step with it.
fn set_condition(
    claim: &mut NodeClaim,
    kind: &str,
    (status, reason, message): (Option<bool>, &str, &str),
) {
    let (conditions, now) = (claim.conditions_mut(), Timestamp::now());
    conditions.set(kind, status, reason, message, now);
    let stages = [condition::LAUNCHED, condition::REGISTERED, condition::INITIALIZED];
    match stages.into_iter().find(|stage| conditions.holding(stage).is_none()) {
        Some(stage) => {
            conditions.set(
                condition::READY,
                None,
                "Starting",
                &format!("It is not yet {stage}"),
                now,
            );
        }
        None => conditions.set(condition::READY, Some(true), condition::READY, "", now),
    }
}

fn reached(claim: &mut NodeClaim, kind: &str) {
    set_condition(claim, kind, (Some(true), kind, ""));
}

fn says(claim: &NodeClaim, message: &str) -> bool {
    let condition = claim.status.as_ref().and_then(|it| it.conditions.get(condition::INITIALIZED));
    condition.is_some_and(|it| it.message == message)
}

/// A deadline only ever moves closer.
fn bring_forward(object: &mut impl kube::Resource, key: &str, deadline: Timestamp) {
    let deadline = crds::whole_seconds(deadline);
    if marks::time(object, key).is_none_or(|known| deadline < known) {
        object.annotations_mut().insert(key.to_owned(), deadline.to_string());
    }
}

fn is_due(claim: &NodeClaim, by: Timestamp) -> bool {
    marks::deleted(claim).is_some()
        && marks::time(claim, TERMINATION_TIMESTAMP).is_some_and(|time| time <= by)
}

pub(super) fn is_abandoned(machine: &Machine, by: Timestamp) -> bool {
    let lost = |node: &Node| marks::time(node, LOST_AT).is_some_and(|time| time <= by);
    is_due(&machine.claim, by) && machine.node.as_deref().is_none_or(lost)
}

fn stage(claim: &NodeClaim) -> Stage {
    let since = |kind| claim.holding(kind).map(|it| it.last_transition_time);
    (since(condition::INITIALIZED).map(|_| Stage::Initialized))
        .or_else(|| since(condition::REGISTERED).map(Stage::Registered))
        .or_else(|| since(condition::LAUNCHED).map(Stage::Launched))
        .unwrap_or_else(|| Stage::Created(marks::created(claim)))
}

fn node_state(claim: &NodeClaim, node: &Node) -> NodeState {
    let is_starting = matches!(stage(claim), Stage::Registered(_));
    NodeState {
        deleting: marks::deleted(node).is_some(),
        unready_since: marks::unready_since(node),
        obstacle: is_starting.then(|| obstacle(claim, node)).flatten(),
    }
}

fn obstacle(claim: &NodeClaim, node: &Node) -> Option<Obstacle> {
    let taints: Vec<_> = marks::taints(node).iter().filter_map(convert::taint).collect();
    liveness::obstacle(
        marks::unready_since(node).is_none(),
        &taints,
        &snapshot::taints(&claim.spec.startup_taints),
        &crds::resources(&claim.spec.resources.requests),
        &convert::node::node(node, None).allocatable,
    )
}
