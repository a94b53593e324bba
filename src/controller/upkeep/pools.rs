//! A pool's status and gauges.

use std::collections::HashMap;
use std::rc::Rc;

use jiff::Timestamp;

use crate::cluster::crds::{self, Conditions, NodePool, NodePoolStatus};
use crate::controller::Controller;
use crate::controller::marks::{self, condition};
use crate::controller::pools::{PoolView, Pools};
use crate::controller::snapshot::Catalog;
use crate::controller::store::Machine;
use crate::controller::tasks::Tasks;
use crate::disruption::budget;
use crate::model::budget::Reason;
use crate::model::instance::Price;
use crate::model::node::Node;
use crate::model::resources::{self, Resources};

/// By pool: the generation that was examined, and the errors of its budgets.
pub type Lints = HashMap<String, (Option<i64>, Vec<String>)>;

impl Controller {
    pub(super) fn tend_pools(
        self: &Rc<Self>,
        pools: &Pools,
        machines: &[Machine],
        lints: &mut Lints,
        tasks: &mut Tasks,
    ) {
        let (catalog, now) = (Catalog::of(pools), Timestamp::now());
        let mut nodes: HashMap<&str, Vec<Node>> = HashMap::new();
        for machine in machines {
            nodes
                .entry(marks::pool_of(&machine.claim))
                .or_default()
                .push(self.managed_node(machine, &catalog));
        }
        self.metrics.clear_pools();
        for (name, view) in pools {
            let nodes = nodes.remove(&**name).unwrap_or_default();
            let mut usage = Resources::default();
            nodes.iter().for_each(|node| usage.add(&node.capacity));
            usage.set(resources::NODES, nodes.len() as i64);
            self.gauge_pool(view, &nodes, &usage, now);

            let generation = view.object.metadata.generation;
            if lints.get(name).is_none_or(|(examined, _)| *examined != generation) {
                lints.insert(name.clone(), (generation, self.lint(view, nodes.len(), now)));
            }
            let mut status = view.object.status.clone().unwrap_or_default();
            self.judge(
                view,
                lints.get(name).map_or(&[], |(_, errors)| errors),
                &mut status.conditions,
                now,
            );
            status.conditions.0.iter_mut().for_each(|it| it.observed_generation = generation);
            let status = NodePoolStatus {
                resources: crds::amounts(&usage),
                nodes: nodes.len() as i64,
                node_class_observed_generation: view.class.as_ref().ok().map(|it| it.generation),
                conditions: status.conditions,
            };
            if view.object.status.as_ref() != Some(&status) {
                let (this, pool) = (self.clone(), view.object.clone());
                tasks.start(name, async move {
                    let update = |pool: &mut NodePool| pool.status = Some(status.clone());
                    Ok(this.store.pools.edit(&pool, update).await.map(drop)?)
                });
            }
        }
    }

    fn lint(&self, view: &PoolView, nodes: usize, now: Timestamp) -> Vec<String> {
        let mut found = budget::lint(&view.pool, nodes as u32, now);
        found.retain(|_| view.invalid.is_none());
        found.iter().for_each(|lint| self.warn(&*view.object, "BudgetLint", &lint.message));
        found.into_iter().filter(|lint| lint.is_error).map(|lint| lint.message).collect()
    }

    fn judge(
        &self,
        view: &PoolView,
        budget_errors: &[String],
        conditions: &mut Conditions,
        now: Timestamp,
    ) {
        let mut set = |kind: &str, fault: Option<(&str, &String)>| match fault {
            Some((reason, message)) => conditions.set(kind, Some(false), reason, message, now),
            None => conditions.set(kind, Some(true), kind, "", now),
        };
        let memory = self.memory.borrow();
        let market = memory.classes.get(&view.object.spec.template.spec.node_class_ref.name);
        let shortages: Vec<_> =
            market.iter().flat_map(|it| it.shortages()).map(ToString::to_string).collect();
        let shortages =
            (!shortages.is_empty()).then(|| format!("No capacity for {}", shortages.join(", ")));
        let budget_errors = (!budget_errors.is_empty()).then(|| budget_errors.join("; "));
        let invalid = view.invalid.as_ref().map(|cause| ("NodePoolValidationFailed", cause));
        let class = view.class.as_ref().err().map(|cause| ("NodeClassNotReady", cause));
        set("ValidationSucceeded", invalid);
        set("NodeClassReady", class);
        set(condition::READY, invalid.or(class));
        set("BudgetsValid", budget_errors.as_ref().map(|text| ("InvalidBudget", text)));
        set("CapacityAvailable", shortages.as_ref().map(|text| ("InsufficientCapacity", text)));

        let (kind, health) = (condition::REGISTRATION_HEALTHY, memory.pools.get(&view.pool.name));
        match health.and_then(|health| health.backoff.as_ref()) {
            Some(it) => {
                let message = format!(
                    "Backing off until {:.0} after failed round {}, as {}",
                    it.until, it.rounds, it.cause
                );
                conditions.set(kind, Some(false), &it.reason, &message, now);
            }
            None if health.is_some_and(|it| it.proven) => {
                conditions.set(kind, Some(true), kind, "", now)
            }
            None => conditions.set(kind, None, "AwaitingLaunch", "No node has started yet", now),
        }
    }

    fn gauge_pool(&self, view: &PoolView, nodes: &[Node], usage: &Resources, now: Timestamp) {
        let (metrics, pool) = (&self.metrics, ("nodepool", &*view.pool.name));
        let limits =
            view.pool.limits.iter().map(|(name, amount)| (&metrics.limit, &**name, *amount));
        for (gauges, name, amount) in
            usage.iter().map(|(name, it)| (&metrics.usage, name, it)).chain(limits)
        {
            let unit = if name == resources::CPU { 1000.0 } else { 1.0 };
            gauges.set(&[pool, ("resource_type", &name.replace('-', "_"))], amount as f64 / unit);
        }
        for reason in Reason::BUDGETED {
            let allowed = budget::allowed(&view.pool, nodes, reason, now)
                .map_or(nodes.len() as f64, f64::from);
            metrics
                .allowed_disruptions
                .set(&[pool, ("reason", &reason.to_string().to_lowercase())], allowed);
        }
        let cost: Price = nodes.iter().filter_map(|node| node.claim.as_ref()?.price).sum();
        metrics.cost.set(&[pool], cost.dollars());
    }
}
