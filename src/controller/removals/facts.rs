//! Gathers what a removal's next step depends on, from the tables or by consistent reads.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::controller::marks::{self, Removal, condition};
use crate::controller::pods::Row;
use crate::controller::snapshot::Catalog;
use crate::controller::store::Machine;
use crate::controller::{Controller, Error};
use crate::disruption;
use crate::disruption::drain::{DISRUPTED, Drain};
use crate::disruption::removal::{Facts, Phase, Replacements};
use crate::guard::hold::DO_NOT_DISRUPT;
use crate::model::budget::Reason;
use crate::model::labels::Labels;
use crate::model::pod::{Pod, Role};
use crate::model::snapshot::Snapshot;

const REASONS: [Reason; 5] =
    [Reason::Empty, Reason::Underutilized, Reason::Drifted, Reason::Expired, Reason::Surplus];

type Occupied = (Machine, Vec<Arc<Row>>);

impl Controller {
    /// Also gives the pods that may be evicted now.
    pub(super) async fn facts(
        &self,
        removal: &Removal,
        members: &[Machine],
        phase: Phase,
        consistent: bool,
    ) -> Result<(Facts, Vec<Arc<Pod>>), Error> {
        let observe = async |machine: &Machine| -> Result<Occupied, Error> {
            let mut machine = machine.clone();
            let Some(name) = machine.node.as_ref().map(|node| node.name_any()) else {
                return Ok((machine, Vec::new()));
            };
            if !consistent {
                return Ok((machine, self.pods.on(&name)));
            }
            // In this order: a list proves something only if the taint was there before it.
            machine.node = self.store.nodes.fetch(&name).await?;
            Ok((machine, self.pods.read(&self.rest, &name).await?))
        };
        let nodes = futures::future::try_join_all(members.iter().map(observe)).await?;

        let now = Timestamp::now();
        let reason = REASONS.into_iter().find(|reason| reason.to_string() == removal.reason);
        let mut facts = Facts {
            started: removal.started,
            forceful: removal.forceful,
            consistent,
            tainted: true,
            moot: reason == Some(Reason::Drifted)
                && members.iter().any(|it| it.claim.holding(condition::DRIFTED).is_none()),
            replacements: self.replacements(removal),
            objection: None,
            to_evict: 0,
            last_arrival: None,
        };
        let mut evictable = Vec::new();
        for (Machine { claim, node }, rows) in &nodes {
            let Some(node) = node.as_deref() else {
                facts.tainted = false;
                continue;
            };
            facts.tainted &= removal.forceful || marks::has_taint(node, DISRUPTED);
            let holds_lifted = self.pods.holds_lifted(node);
            let drain = Drain { since: removal.started, deadline: None, holds_lifted };
            if let Some(row) = rows.iter().find(|row| drain.holds(&row.resident, now)) {
                facts.objection = Some(format!("the pod {} is held", row.pod().id()));
            }
            let protected = |all: &Labels| all.get(DO_NOT_DISRUPT).is_some_and(|it| it == "true");
            if protected(node.annotations()) || protected(claim.annotations()) {
                facts.objection =
                    Some(format!("the node {} is annotated {DO_NOT_DISRUPT}", node.name_any()));
            }
            // The node's agents are stopped by its termination, when there is no way back.
            let workloads = || rows.iter().filter(|row| row.pod().role == Role::Workload);
            let orders = drain.orders(workloads().map(|row| &row.resident), now);
            facts.to_evict += orders.remaining.iter().filter(|it| it.gone_by.is_none()).count();
            facts.last_arrival =
                facts.last_arrival.max(workloads().filter_map(|it| it.arrived).max());
            evictable.extend(orders.evict.iter().map(|resident| resident.pod.clone()));
        }
        if consistent && facts.objection.is_none() && facts.to_evict > 0 {
            facts.objection = match (phase, reason) {
                (Phase::Tainted, Some(Reason::Empty)) => {
                    self.full_objection(&nodes, Reason::Empty).await?
                }
                // Room is not judged yet: the pass's replacements and nominations are still to come.
                (Phase::Tainted, _) => self.local_objection(&nodes, now),
                (Phase::Replacing, Some(reason)) => {
                    // Until a removal is set up, its pods would seem to need this one's room.
                    while !self.memory.borrow().starting.is_empty() {
                        self.pause().await;
                    }
                    self.full_objection(&nodes, reason).await?
                }
                // The PDBs' allowance is by now spent on this very removal.
                _ => None,
            };
        }
        Ok((facts, evictable))
    }

    pub(in crate::controller) fn replacements(&self, removal: &Removal) -> Replacements {
        let mut all = Replacements::Ready;
        for name in &removal.replacements {
            match self.machine(name).filter(|it| !marks::is_leaving(&it.claim)) {
                None => return Replacements::Missing,
                Some(Machine { claim, node }) => {
                    let ready = node.is_some_and(|node| marks::unready_since(&node).is_none());
                    if !ready || claim.holding(condition::INITIALIZED).is_none() {
                        all = Replacements::Starting;
                    }
                }
            }
        }
        all
    }

    /// What the nodes' own pods say against it, before any replacement is paid for.
    fn local_objection(&self, nodes: &[Occupied], now: Timestamp) -> Option<String> {
        let pools = self.pools(now);
        let snapshot = Snapshot {
            pools: pools.values().map(|view| view.pool.clone()).collect(),
            pdbs: self.pdbs(),
            ..Snapshot::default()
        };
        let catalog = Catalog::of(&pools);
        nodes.iter().find_map(|(machine, rows)| {
            let mut node = self.managed_node(machine, &catalog);
            node.pods = self.residents(machine, rows);
            Some(disruption::blockers_on(&snapshot, &node, now).first()?.to_string())
        })
    }

    /// Whether the pods that are there now still have room elsewhere.
    async fn full_objection(
        &self,
        nodes: &[Occupied],
        reason: Reason,
    ) -> Result<Option<String>, Error> {
        let _turn = self.thinking.acquire().await;
        let now = Timestamp::now();
        let mut snapshot = self.snapshot(&self.pools(now), &self.machines());
        let mut names = Vec::new();
        for (machine, rows) in nodes {
            let name = machine.node.as_ref().map(|node| node.name_any()).unwrap_or_default();
            if let Some(node) = snapshot.nodes.iter_mut().find(|node| node.name == name) {
                node.pods = self.residents(machine, rows);
            }
            names.push(name);
        }
        let verdict = move || {
            disruption::confirm(&snapshot, &names, reason, now).err().map(|it| it.to_string())
        };
        self.think(verdict).await
    }
}
