//! Plans nodes for the pods that need them, and creates their claims.

use std::collections::HashMap;
use std::time::Instant;

use futures::StreamExt;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::marks::{self, Removal};
use super::pools::{PoolView, Pools};
use super::store::Machine;
use super::{Controller, Error};
use crate::cluster::crds::{self, ClaimResources, NodeClaim, NodeClaimSpec, RequirementSpec};
use crate::disruption::drift;
use crate::disruption::removal::Replacements;
use crate::lifecycle::nominations::Prospect;
use crate::model::labels;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::snapshot::Snapshot;
use crate::scheduling::{self, NewNode, Plan};

const CREATES_AT_ONCE: usize = 16;
/// A pass tells this many pods where they will go. The rest would crowd out other Events.
const NOMINATED_EVENTS: usize = 100;

impl Controller {
    pub(super) async fn provision(&self, idle: bool) -> Result<(), Error> {
        if idle {
            self.report_plan(&Plan::default(), &Pools::new());
            self.memory.borrow_mut().nominations.retain(|_| false);
            return Ok(());
        }
        let _turn = self.thinking.acquire().await;
        let (now, started) = (Timestamp::now(), Instant::now());
        let (mut pools, machines) = (self.pools(now), self.machines());
        if pools.is_empty() {
            return Ok(());
        }
        self.pause_while_failed_nodes_remain(&mut pools, &machines);
        let mut snapshot = self.snapshot(&pools, &machines);
        self.review_nominations(&mut snapshot, now);
        snapshot.pending.retain(|pod| self.wants_node(pod, now));
        // A removal that is about to be rolled back displaces nobody.
        for (machine, node) in machines.iter().zip(&mut snapshot.nodes) {
            let removal = marks::read::<Removal>(&*machine.claim, marks::REMOVAL);
            if marks::deleted(&*machine.claim).is_none()
                && removal.is_some_and(|it| self.replacements(&it) == Replacements::Missing)
            {
                node.leaving = false;
            }
        }
        let targets = targets(&machines, &snapshot);
        let plan = self.think(move || scheduling::schedule(&snapshot, now)).await?;
        self.metrics.scheduling.observe(&[], started.elapsed());

        self.report_plan(&plan, &pools);
        for placed in &plan.placed {
            let target = targets.get(&placed.node).unwrap_or(&placed.node);
            self.memory.borrow_mut().nominations.nominate(&placed.pod.uid, target);
        }
        let named: Vec<_> = plan.nodes.iter().map(|node| (claim_name(&node.pool), node)).collect();
        let pods =
            named.iter().flat_map(|(name, node)| node.pods.iter().map(move |pod| (name, pod)));
        for (name, pod) in pods.take(NOMINATED_EVENTS) {
            self.note(&**pod, "Nominated", format!("Pod should schedule on: nodeclaim/{name}"));
        }
        self.create_claims(&named, &pools, "provisioned").await
    }

    pub(super) async fn create_claims(
        &self,
        nodes: &[(String, &NewNode)],
        pools: &Pools,
        reason: &str,
    ) -> Result<(), Error> {
        let create = async |(name, node): &(String, &NewNode)| {
            let Some(view) = pools.get(&node.pool) else { return Ok(()) };
            for pod in &node.pods {
                self.memory.borrow_mut().nominations.nominate(&pod.uid, name);
            }
            if let Err(error) = self.store.claims.create(&claim(name, node, view)).await {
                self.warn(
                    &*view.object,
                    "NodeClaimFailed",
                    "Cannot create a NodeClaim; see the log",
                );
                // The write may have gone through, and the next pass must know.
                self.store.claims.fetch(name).await?;
                return Err(error);
            }
            let (instance_type, pods) = (&node.instance_type, node.pods.len());
            tracing::info!(claim = name, instance_type, zone = node.zone, pods, reason, "created");
            self.metrics.claims_created.add(&[("reason", reason), ("nodepool", &node.pool)]);
            Ok(())
        };
        let calls = futures::stream::iter(nodes).map(create).buffer_unordered(CREATES_AT_ONCE);
        Ok(calls.collect::<Vec<_>>().await.into_iter().collect::<Result<(), _>>()?)
    }

    fn wants_node(&self, pod: &Pod, now: Timestamp) -> bool {
        // A successor may never come, so nothing is launched for the pod that stands in for it.
        let Some(row) = self.pods.get(&pod.uid).filter(|row| !row.pod().terminating) else {
            return false;
        };
        let Some(waiting) = row.waiting.clone() else {
            // It was bound a moment ago, and the snapshot does not show it on its node yet.
            return true;
        };
        let memory = self.memory.borrow();
        if let Some(until) = memory.nominations.set_aside(&pod.uid, now) {
            let message = format!(
                "No node is launched for it until {until:.0}: kube-scheduler has repeatedly not \
                 placed it on one that was ready for it. It says: {}",
                waiting.complaint
            );
            self.warn(pod, "FailedScheduling", message);
            return false;
        }
        // kube-scheduler is making room for it by preemption.
        let preempting = memory.nominations.target(&pod.uid).is_none()
            && waiting.nominated_node.is_some_and(|node| {
                self.pods
                    .on(&node)
                    .iter()
                    .any(|it| it.pod().terminating && it.pod().priority < pod.priority)
            });
        (waiting.needs_node || memory.nominations.target(&pod.uid).is_some()) && !preempting
    }

    pub(super) fn review_nominations(&self, snapshot: &mut Snapshot, now: Timestamp) {
        let nominations = &mut self.memory.borrow_mut().nominations;
        let waiting: HashMap<&str, &Pod> =
            snapshot.pending.iter().map(|it| (&*it.uid, &**it)).collect();
        let leaving = snapshot.nodes.iter().filter(|node| node.leaving).flat_map(|node| &node.pods);
        let moving: HashMap<&str, &Pod> =
            leaving.filter(|it| it.is_reschedulable()).map(|it| (&*it.uid, &**it)).collect();
        let nodes: HashMap<&str, &Node> = (snapshot.nodes.iter())
            .map(|node| (node.claim.as_ref().map_or(&*node.name, |claim| &claim.name), node))
            .collect();
        nominations.retain(|pod| waiting.contains_key(pod) || moving.contains_key(pod));
        let prospect = |pod: &str, target: &str| match (nodes.get(target), waiting.get(pod)) {
            (None, _) => Prospect::Void,
            (Some(node), _) if node.leaving => Prospect::Void,
            (Some(node), Some(pod)) if !node.is_starting() && is_crowded(node, pod) => {
                Prospect::Void
            }
            (Some(node), Some(_)) if !node.is_starting() => Prospect::Open,
            _ => Prospect::NotYet,
        };
        nominations.review(prospect, now);
        snapshot.nominations.retain(|pod, _| nominations.target(pod).is_some());
    }

    fn report_plan(&self, plan: &Plan, pools: &Pools) {
        self.metrics.unschedulable.set(&[], plan.unschedulable.len() as f64);
        self.memory.borrow_mut().unschedulable = plan.unschedulable.len();
        for it in &plan.unschedulable {
            self.warn(
                &*it.pod,
                "FailedScheduling",
                format!("No node can be launched for it: {}", it.cause),
            );
        }
        for warning in &plan.warnings {
            let about =
                |view: &&PoolView| warning.starts_with(&format!("NodePool {} ", view.pool.name));
            if let Some(view) = pools.values().find(about) {
                self.warn(&*view.object, "ProvisioningWarning", warning);
            }
        }
    }
}

/// By node name, the name of its claim.
pub fn targets(machines: &[Machine], snapshot: &Snapshot) -> HashMap<String, String> {
    let pairs = snapshot.nodes.iter().zip(machines);
    pairs.map(|(node, machine)| (node.name.clone(), machine.claim.name_any())).collect()
}

/// Whether other workloads have taken the room that the pod needs.
fn is_crowded(node: &Node, pod: &Pod) -> bool {
    let mut wanted = pod.spec.requests.clone();
    node.pods.iter().for_each(|other| wanted.add(&other.spec.requests));
    let short = |(name, amount)| {
        let room = node.allocatable.get(name);
        room > 0 && amount > room
    };
    node.pods.iter().any(|other| other.is_reschedulable()) && wanted.iter().any(short)
}

/// The name is chosen here, not by the API server, so that a write whose answer is lost can be
/// looked up, and a removal can name its replacements before they exist.
pub fn claim_name(pool: &str) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix: String =
        (0..6).map(|_| char::from(LETTERS[fastrand::usize(..LETTERS.len())])).collect();
    format!("{}-{suffix}", pool[..pool.floor_char_boundary(56)].trim_end_matches(['.', '-']))
}

fn claim(name: &str, node: &NewNode, view: &PoolView) -> NodeClaim {
    let template = &view.object.spec.template;
    let requirement = |it: &labels::Requirement| RequirementSpec {
        key: it.key.clone(),
        operator: it.operator.to_string(),
        values: it.values.clone(),
        min_values: None,
    };
    let mut requests = node.requests.clone();
    requests.add(&node.headroom);
    let spec = NodeClaimSpec {
        node_class_ref: template.spec.node_class_ref.clone(),
        requirements: node.requirements.iter().map(requirement).collect(),
        resources: ClaimResources { requests: crds::amounts(&requests) },
        taints: template.spec.taints.clone(),
        startup_taints: template.spec.startup_taints.clone(),
        expire_after: template.spec.expire_after.clone(),
        termination_grace_period: template.spec.termination_grace_period.clone(),
    };
    let mut claim = NodeClaim::new(name, spec);
    claim.metadata.labels = Some(node.labels.clone());
    claim.metadata.owner_references = view.object.owner_ref(&()).map(|owner| vec![owner]);
    marks::add_finalizer(&mut claim);
    let annotations = claim.annotations_mut();
    annotations.extend(template.metadata.annotations.clone());
    annotations.retain(|key, _| !marks::BOOKKEEPING.contains(&&**key));
    annotations.insert(marks::HASH.to_owned(), view.hash.clone());
    annotations.insert(marks::HASH_VERSION.to_owned(), drift::HASH_VERSION.to_owned());
    if !node.headroom.is_zero() {
        marks::write(&mut claim, marks::HEADROOM, &node.headroom.to_quantities());
    }
    let pods: Vec<_> = node.pods.iter().map(|pod| &pod.uid).collect();
    marks::write(&mut claim, marks::PLANNED_PODS, &pods);
    claim
}
