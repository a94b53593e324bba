//! Each pool as the controller acts on it: validated, priced by its provider, and paused while its
//! launches fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::Controller;
use super::marks::{self, condition};
use super::memory::PoolHealth;
use super::store::Machine;
use crate::cloud::Class;
use crate::cluster::convert;
use crate::cluster::crds::{LivenessSpec, NodeClaim, NodePool, NodePoolPolicy};
use crate::disruption::drift;
use crate::lifecycle::backoff::Backoff;
use crate::lifecycle::liveness::{Failure, Liveness};
use crate::model::budget::{Budget, Share};
use crate::model::duration;
use crate::model::pool::{DriftAction, Pool};

/// Only on the copy in memory: the first field of the spec that this version does not know.
const UNKNOWN_FIELD: &str = "holdfast.dev/unknown-field";

/// Karpenter's schema may be newer than this program, and a field must not be silently ignored.
pub fn parse(json: &str) -> serde_json::Result<NodePool> {
    let mut unknown = None;
    let mut pool: NodePool =
        serde_ignored::deserialize(&mut serde_json::Deserializer::from_str(json), |path| {
            unknown =
                unknown.take().or(Some(path.to_string()).filter(|it| it.starts_with("spec.")));
        })?;
    marks::erase(&mut pool, UNKNOWN_FIELD);
    pool.annotations_mut().extend(unknown.map(|field| (UNKNOWN_FIELD.to_owned(), field)));
    Ok(pool)
}

/// The error names the field.
pub fn validate(
    pool: &NodePool,
    policy: Option<&NodePoolPolicy>,
) -> Result<(Pool, Liveness), String> {
    if let Some(field) = pool.annotations().get(UNKNOWN_FIELD) {
        return Err(format!("{field}: this version of Holdfast does not support the field"));
    }
    let valid = convert::pool::pool(pool, policy).map_err(|invalid| invalid.to_string())?;
    Ok((valid, liveness(&policy.map(|it| it.spec.liveness.clone()).unwrap_or_default())?))
}

fn liveness(spec: &LivenessSpec) -> Result<Liveness, String> {
    let read = |field: &str, text: &str| match duration::parse_positive(text) {
        _ if text == "Never" => Ok(None),
        Ok(positive) => Ok(SignedDuration::try_from(positive).ok()),
        Err(cause) => Err(format!("NodePoolPolicy spec.liveness.{field}: {cause}")),
    };
    Ok(Liveness {
        launch: read("launchTimeout", &spec.launch_timeout)?,
        registration: read("registrationTimeout", &spec.registration_timeout)?,
        initialization: read("initializationTimeout", &spec.initialization_timeout)?,
        not_ready: read("notReadyTimeout", &spec.not_ready_timeout)?,
        max_unready_percent: spec.max_unready_percent.unsigned_abs(),
        initial_backoff: read("initialBackoff", &spec.initial_backoff)?.unwrap_or_default(),
        max_backoff: read("maxBackoff", &spec.max_backoff)?.unwrap_or_default(),
    })
}

pub(super) fn default_liveness() -> Liveness {
    liveness(&LivenessSpec::default()).expect("the defaults are valid")
}

pub(super) struct PoolView {
    pub object: Arc<NodePool>,
    pub policy: Option<Arc<NodePoolPolicy>>,
    /// An invalid pool stands here as one that launches nothing and removes nothing by choice.
    pub pool: Pool,
    pub invalid: Option<String>,
    pub class: Result<Class, String>,
    pub liveness: Liveness,
    pub hash: String,
}

pub(super) type Pools = BTreeMap<String, PoolView>;

impl Controller {
    pub(super) fn pools(&self, now: Timestamp) -> Pools {
        let served = |pool: &Arc<NodePool>| self.serves(&pool.spec.template.spec.node_class_ref);
        let objects = self.store.pools.all().into_iter().filter(served);
        objects.map(|object| (object.name_any(), self.view(object, now))).collect()
    }

    pub(super) fn pool_of(&self, claim: &NodeClaim) -> Option<PoolView> {
        Some(self.view(self.store.pools.get(marks::pool_of(claim))?, Timestamp::now()))
    }

    pub(super) fn liveness_of(&self, claim: &NodeClaim) -> Liveness {
        self.pool_of(claim).map_or_else(default_liveness, |view| view.liveness)
    }

    /// A class, with what launches have taught about its offerings.
    pub(super) fn class(&self, name: &str, now: Timestamp) -> Result<Class, String> {
        let class = self.provider.class(name)?;
        let mut memory = self.memory.borrow_mut();
        let market = memory.classes.entry(name.to_owned()).or_default();
        Ok(Class { instance_types: market.instance_types(&class, now), ..class })
    }

    fn view(&self, object: Arc<NodePool>, now: Timestamp) -> PoolView {
        let name = object.name_any();
        let policy = self.store.policies.get(&name);
        let class = self.class(&object.spec.template.spec.node_class_ref.name, now);
        let ((mut pool, liveness), invalid) = match validate(&object, policy.as_deref()) {
            Ok(valid) => (valid, None),
            Err(cause) => ((inert(name.clone()), default_liveness()), Some(cause)),
        };
        pool.instance_types =
            class.as_ref().map(|it| it.instance_types.clone()).unwrap_or_default();

        let class_generation = class.as_ref().ok().map(|class| class.generation);
        let edition = (object.uid(), object.metadata.generation, class_generation);
        let mut memory = self.memory.borrow_mut();
        memory.pools.extract_if(|key, it| *key == name && it.edition != edition).for_each(drop);
        let health = memory.pools.entry(name).or_insert_with(|| {
            let status = object
                .status
                .as_ref()
                .filter(|status| status.node_class_observed_generation == class_generation);
            let known = status.and_then(|it| it.conditions.get(condition::REGISTRATION_HEALTHY));
            let known = known.filter(|it| it.observed_generation == object.metadata.generation);
            let failing = known.filter(|it| it.status == "False");
            PoolHealth {
                edition,
                backoff: failing.map(|it| {
                    Backoff::resumed(it.last_transition_time, &it.reason, &liveness, now)
                }),
                proven: known.is_some_and(|it| it.status == "True"),
            }
        });
        let waiting = health.backoff.as_ref().filter(|backoff| now < backoff.until);
        pool.paused = (invalid.as_ref().map(|cause| format!("it is invalid: {cause}")))
            .or_else(|| marks::deleted(&*object).map(|_| "it is being deleted".to_owned()))
            .or_else(|| class.as_ref().err().cloned())
            .or_else(|| waiting.map(|it| format!("it is backing off, as {}", it.cause)));
        let hash = drift::hash(&pool.template);
        PoolView { object, policy, pool, invalid, class, liveness, hash }
    }

    /// A failed instance is gone before its replacement is launched, so that a pool that keeps
    /// failing never runs more than one batch.
    pub(super) fn pause_while_failed_nodes_remain(&self, pools: &mut Pools, machines: &[Machine]) {
        let memory = self.memory.borrow();
        let now = Timestamp::now();
        for Machine { claim, node } in machines {
            let name = marks::pool_of(claim);
            // A held pod may keep such a node for hours, and must not stop the whole pool.
            let held = || {
                let rows = node.iter().flat_map(|node| self.pods.on(&node.name_any()));
                rows.into_iter().any(|row| row.pod().hold.is_active(now))
            };
            if marks::deleted(&**claim).is_some()
                && claim.holding(condition::INITIALIZED).is_none()
                && memory.pools.get(name).is_some_and(|health| health.backoff.is_some())
                && let Some(view) = pools.get_mut(name)
                && !held()
            {
                view.pool.paused.get_or_insert("its failed nodes are still terminating".to_owned());
            }
        }
    }

    /// `None` is a node that initialized.
    pub(super) fn record_start(&self, claim: &NodeClaim, failure: Option<&Failure>) {
        let Some(view) = self.pool_of(claim) else { return };
        let mut memory = self.memory.borrow_mut();
        if let Some(health) = memory.pools.get_mut(&view.pool.name) {
            health.proven |= failure.is_none();
            health.backoff = failure.map(|failure| {
                let why = (failure.reason(), format!("a node failed to start: {failure}"));
                let created = marks::created(claim);
                Backoff::failed(
                    health.backoff.as_ref(),
                    created,
                    why,
                    &view.liveness,
                    Timestamp::now(),
                )
            });
        }
    }
}

fn inert(name: String) -> Pool {
    let frozen = Budget { nodes: Share::Count(0), reasons: Vec::new(), window: None };
    let mut pool = Pool { name, budgets: vec![frozen], ..Pool::default() };
    pool.consolidation.after = None;
    pool.policy.drift_action = DriftAction::Mark;
    pool.policy.expire_within_budgets = true;
    pool
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pool(extra: &str) -> NodePool {
        let class = json!({"group": "holdfast.dev", "kind": "SimNodeClass", "name": "default"});
        let spec =
            json!({"template": {"spec": {"nodeClassRef": class, "requirements": [], extra: "1h"}}});
        parse(&json!({"metadata": {"name": "p"}, "spec": spec, "status": {"later": 1}}).to_string())
            .unwrap()
    }

    #[test]
    fn a_field_from_a_newer_schema_is_refused_by_name() {
        assert!(validate(&pool("expireAfter"), None).is_ok());
        let refusal = validate(&pool("hibernateAfter"), None).unwrap_err();
        assert!(refusal.starts_with("spec.template.spec.hibernateAfter: "), "{refusal}");
    }

    #[test]
    fn a_time_out_of_zero_is_refused_by_name() {
        let spec = LivenessSpec { launch_timeout: "0s".into(), ..LivenessSpec::default() };
        assert!(liveness(&spec).unwrap_err().contains("spec.liveness.launchTimeout"));
        assert_eq!(default_liveness().initialization, Some(SignedDuration::from_mins(5)));
    }
}
