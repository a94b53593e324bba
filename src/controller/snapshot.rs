//! Turns the tables into the snapshot that decisions are made on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use super::Controller;
use super::marks::{self, condition};
use super::pods::Row;
use super::pools::Pools;
use super::store::Machine;
use crate::cluster::convert::pod::Converter;
use crate::cluster::convert::{self, storage::Storage};
use crate::cluster::crds::{self, NodeClaim, TaintSpec};
use crate::guard::facts::OVERRIDE;
use crate::guard::hold::DO_NOT_DISRUPT;
use crate::guard::loss::TERMINATION_TIMESTAMP;
use crate::model::instance::{CapacityType, InstanceType, Price};
use crate::model::labels::{self, Labels, Operator, Requirement};
use crate::model::node::Node;
use crate::model::pod::{Hold, Pdb, Pod};
use crate::model::snapshot::Snapshot;
use crate::model::taint::{CORDONED, Effect, Taint};

/// The instance types of each node class, by name.
pub struct Catalog<'a>(HashMap<&'a str, HashMap<&'a str, &'a InstanceType>>);

impl<'a> Catalog<'a> {
    pub(super) fn of(pools: &'a Pools) -> Self {
        let mut classes = HashMap::new();
        for view in pools.values() {
            let types = || view.pool.instance_types.iter().map(|it| (&*it.name, it)).collect();
            classes
                .entry(&*view.object.spec.template.spec.node_class_ref.name)
                .or_insert_with(types);
        }
        Self(classes)
    }

    fn find(&self, claim: &NodeClaim, name: &str) -> Option<&'a InstanceType> {
        self.0.get(&*claim.spec.node_class_ref.name)?.get(name).copied()
    }
}

impl Controller {
    /// `pending` holds every pod that waits for a node, tried by kube-scheduler or not, and the
    /// evicted pods whose successors are still to come.
    pub(super) fn snapshot(&self, pools: &Pools, machines: &[Machine]) -> Snapshot {
        self.refresh_storage();
        let (mut placement, stand_ins) = self.pods.placement();
        let catalog = Catalog::of(pools);
        let mut nodes: Vec<Node> =
            machines.iter().map(|it| self.managed_node(it, &catalog)).collect();
        let names: HashMap<String, String> = machines
            .iter()
            .zip(&nodes)
            .map(|(it, node)| (it.claim.name_any(), node.name.clone()))
            .collect();
        for (machine, node) in machines.iter().zip(&mut nodes) {
            if machine.node.is_some() {
                node.pods =
                    self.residents(machine, &placement.remove(&node.name).unwrap_or_default());
            }
        }
        let managed: HashSet<&String> = names.values().collect();
        for foreign in self.store.nodes.all().iter().filter(|it| !managed.contains(&it.name_any()))
        {
            let name = foreign.name_any();
            let mut node = convert::node::node(foreign, self.store.csi_nodes.get(&name).as_deref());
            node.pods =
                placement.remove(&name).iter().flatten().map(|row| row.pod().clone()).collect();
            // Whoever manages it replaces it. Here it is only no place for a pod.
            node.ready &= !std::mem::take(&mut node.leaving);
            nodes.push(node);
        }

        let unbound = placement.remove("").unwrap_or_default();
        let ranges: Vec<_> =
            self.store.limit_ranges.all().iter().map(|it| (**it).clone()).collect();
        let mut converter = Converter::default();
        let daemon_sets = self.store.daemon_sets.all();
        let daemon_sets = daemon_sets.iter().filter(|it| marks::deleted(&***it).is_none());
        let memory = self.memory.borrow();
        let node_name = |target: &str| names.get(target).map_or(target, String::as_str).to_owned();
        Snapshot {
            pools: pools.values().map(|view| view.pool.clone()).collect(),
            nodes,
            pending: unbound
                .iter()
                .filter(|it| it.waiting.is_some())
                .map(|it| it.pod().clone())
                .chain(stand_ins)
                .collect(),
            daemons: daemon_sets.map(|set| Arc::new(converter.daemon(set, &ranges))).collect(),
            pdbs: self.pdbs(),
            namespaces: (self.store.namespaces.all().iter())
                .map(|namespace| (namespace.name_any(), namespace.labels().clone()))
                .collect(),
            nominations: (memory.nominations.iter())
                .map(|(pod, target)| (pod.to_owned(), node_name(target)))
                .collect(),
        }
    }

    pub(super) fn pdbs(&self) -> Vec<Pdb> {
        self.store.pdbs.all().iter().map(|pdb| convert::node::pdb(pdb)).collect()
    }

    /// A node's pods, without the holds that no longer keep them there.
    pub(super) fn residents(&self, machine: &Machine, rows: &[Arc<Row>]) -> Vec<Arc<Pod>> {
        let suspect = |node: &&core::Node| {
            marks::deleted(*node).is_some()
                || node.annotations().contains_key(OVERRIDE)
                || node.labels().contains_key(OVERRIDE)
        };
        let lifted =
            machine.node.as_deref().filter(suspect).is_some_and(|it| self.pods.holds_lifted(it));
        // A pod that is deleted at the deadline needs its next node by then.
        let last_call = marks::time(&*machine.claim, TERMINATION_TIMESTAMP)
            .is_some_and(|at| at.duration_since(Timestamp::now()).as_secs() < 120);
        let pod = |row: &Arc<Row>| match row.pod() {
            pod if (lifted || last_call) && pod.hold != Hold::None => {
                Arc::new(Pod { hold: Hold::None, ..Pod::clone(pod) })
            }
            pod => pod.clone(),
        };
        rows.iter().map(pod).collect()
    }

    /// Without its pods.
    pub(super) fn managed_node(&self, machine: &Machine, catalog: &Catalog) -> Node {
        let claim = &*machine.claim;
        let drivers = machine.node.as_ref().and_then(|it| self.store.csi_nodes.get(&it.name_any()));
        let mut node = match &machine.node {
            Some(node) => convert::node::node(node, drivers.as_deref()),
            None => Node { name: claim.name_any(), ..Node::default() },
        };
        if claim.holding(condition::INITIALIZED).is_none() {
            anticipate(&mut node, claim, catalog);
        }
        if machine
            .node
            .as_ref()
            .is_some_and(|it| it.annotations().contains_key(marks::CORDONED_UNTIL))
        {
            node.taints.retain(|taint| taint.key != CORDONED);
        }
        node.leaving |= marks::is_leaving(claim);
        node.do_not_disrupt |=
            claim.annotations().get(DO_NOT_DISRUPT).is_some_and(|it| it == "true");
        let mut facts = marks::facts(claim);
        facts.price = price(&node.labels, |name| catalog.find(claim, name));
        facts.last_pod_event = facts.last_pod_event.max(self.pods.last_event(&node.name));
        facts.retry_at = self.memory.borrow().retries.get(&facts.name).map(|(_, at)| *at);
        node.claim = Some(facts);
        node
    }

    fn refresh_storage(&self) {
        let store = &self.store;
        let revision = store.volume_claims.revision()
            + store.volumes.revision()
            + store.storage_classes.revision();
        if self.memory.borrow_mut().storage_revision.replace(revision) != Some(revision) {
            self.pods.set_storage(Storage::new(
                store.volume_claims.all().iter().map(Arc::as_ref),
                store.volumes.all().iter().map(Arc::as_ref),
                store.storage_classes.all().iter().map(Arc::as_ref),
            ));
        }
    }
}

/// Makes a node that is starting look as it will once it has started.
fn anticipate(node: &mut Node, claim: &NodeClaim, catalog: &Catalog) {
    let mut expected = claim.labels().clone();
    // Until the launch is recorded, the claim's first choices are the best guess.
    for requirement in claim.spec.requirements.iter().rev().filter(|it| it.operator == "In") {
        if let Some(first) = requirement.values.first()
            && [labels::INSTANCE_TYPE, labels::ZONE, labels::CAPACITY_TYPE]
                .contains(&&*requirement.key)
        {
            expected.entry(requirement.key.clone()).or_insert_with(|| first.clone());
        }
    }
    let status = claim.status.clone().unwrap_or_default();
    let (mut capacity, mut allocatable) =
        (crds::resources(&status.capacity), crds::resources(&status.allocatable));
    if let Some(listed) = expected.get(labels::INSTANCE_TYPE).and_then(|it| catalog.find(claim, it))
    {
        (capacity, allocatable) = (listed.capacity.clone(), listed.allocatable.clone());
        expected.extend(listed.labels.clone());
    }
    expected
        .extend([labels::REGISTERED, labels::INITIALIZED].map(|key| (key.into(), "true".into())));
    expected.append(&mut node.labels);
    node.labels = expected;
    // What the node reports stands; a device plugin's resources are still to come.
    for (have, will) in [(&mut node.capacity, capacity), (&mut node.allocatable, allocatable)] {
        for (name, amount) in will.iter() {
            if have.get(name) == 0 {
                have.set(name, amount);
            }
        }
    }
    convert::node::starting(node, &taints(&claim.spec.startup_taints));
    if claim.holding(condition::REGISTERED).is_none() {
        node.taints.extend(taints(&claim.spec.taints));
        node.taints.sort();
        node.taints.dedup();
    }
}

pub fn price<'a>(
    machine: &Labels,
    find: impl FnOnce(&str) -> Option<&'a InstanceType>,
) -> Option<Price> {
    let capacity_type = CapacityType::parse(machine.get(labels::CAPACITY_TYPE)?)?;
    let listed = find(machine.get(labels::INSTANCE_TYPE)?)?;
    Some(listed.offering(machine.get(labels::ZONE)?, capacity_type)?.price)
}

pub fn taints(specs: &[TaintSpec]) -> Vec<Taint> {
    let taint = |it: &TaintSpec| {
        let value = it.value.clone().unwrap_or_default();
        Some(Taint { key: it.key.clone(), value, effect: Effect::parse(&it.effect)? })
    };
    specs.iter().filter_map(taint).collect()
}

/// An operator that is not understood admits nothing.
pub fn requirements(claim: &NodeClaim) -> Vec<Requirement> {
    let requirement = |it: &crds::RequirementSpec| match Operator::parse(&it.operator) {
        Some(operator) => Requirement::new(&it.key, operator, &it.values),
        None => Requirement::new(&it.key, Operator::In, [""; 0]),
    };
    claim.spec.requirements.iter().map(requirement).collect()
}
