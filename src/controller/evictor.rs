//! Carries out a drain's orders. Evictions pass through the guard and PDBs like anyone's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::json;

use super::Controller;
use crate::cluster::rest::{ApiError, object_path};
use crate::model::pod::Pod;

/// After a call that worked, the watch has this long to show it before the call is repeated.
const SETTLE: Duration = Duration::from_secs(5);

/// Belongs to one drain.
pub struct Evictor<'a> {
    controller: &'a Controller,
    reason: String,
    /// By pod UID: the refusals so far, and when to ask again.
    asked: HashMap<String, (u32, Instant)>,
    deleted: HashMap<String, Instant>,
    /// The last refusal, for the node's status.
    pub refusal: Option<String>,
}

impl<'a> Evictor<'a> {
    pub(super) fn new(controller: &'a Controller, reason: &str) -> Self {
        let (asked, deleted, refusal) = Default::default();
        Self { controller, reason: reason.to_owned(), asked, deleted, refusal }
    }

    pub fn is_due(&self, pod: &Pod) -> bool {
        self.asked.get(&pod.uid).is_none_or(|(_, again)| *again <= Instant::now())
    }

    /// Asks for all at once, and gives up on answers that take longer than `patience`. Whether
    /// none was refused.
    pub async fn evict(&mut self, pods: &[&Pod], patience: Duration) -> bool {
        let controller = self.controller;
        let calls = pods.iter().filter(|pod| self.is_due(pod)).map(|&pod| async move {
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": pod.namespace, "name": pod.name},
                "deleteOptions": {"preconditions": {"uid": pod.uid}},
            });
            let path = format!("{}/eviction", object_path(&pod.namespace, "pods", &pod.name));
            let call = controller.rest.send(Method::POST, &path, Some(&eviction));
            (pod, tokio::time::timeout(patience, call).await.unwrap_or(Err(ApiError::Timeout)))
        });
        let mut all_taken = true;
        for (pod, answer) in futures::future::join_all(calls.collect::<Vec<_>>()).await {
            let code = match &answer {
                Ok(_) => 200,
                Err(ApiError::Status { code, .. }) => *code,
                Err(_) => 0,
            };
            controller.metrics.evictions.add(&[("code", &code.to_string())]);
            let (refusals, again) =
                self.asked.entry(pod.uid.clone()).or_insert((0, Instant::now()));
            *again = Instant::now() + SETTLE;
            match answer {
                Ok(_) => {
                    controller.metrics.pods_drained.add(&[("reason", &self.reason.to_lowercase())]);
                    controller.note(pod, "Evicted", format!("Evicted pod: {}", self.reason));
                }
                // The pod is gone, or its name is another's.
                Err(_) if code == 404 || code == 409 => {}
                Err(error) => {
                    *again = Instant::now() + Duration::from_millis(250 << (*refusals).min(5));
                    *refusals += 1;
                    self.refusal = Some(format!("evicting {}: {error}", pod.id()));
                    all_taken = false;
                }
            }
        }
        all_taken
    }

    /// Only where the instance goes regardless: this passes by holds and PDBs.
    pub async fn delete(&mut self, pods: &[(&Pod, i64)], why: &str) {
        let controller = self.controller;
        let due = |pod: &Pod| self.deleted.get(&pod.uid).is_none_or(|at| at.elapsed() > SETTLE);
        let calls = pods.iter().filter(|(pod, _)| due(pod)).map(|&(pod, grace)| async move {
            let options = json!({"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}});
            let path = object_path(&pod.namespace, "pods", &pod.name);
            (pod, grace, controller.rest.send(Method::DELETE, &path, Some(&options)).await)
        });
        for (pod, grace, answer) in futures::future::join_all(calls.collect::<Vec<_>>()).await {
            match answer {
                Ok(_) => {
                    controller.metrics.pods_drained.add(&[("reason", &self.reason.to_lowercase())]);
                    controller.warn(
                        pod,
                        "Disrupted",
                        format!("Deleted with {grace}s to stop: {why}"),
                    );
                }
                Err(error) if error.is(404) || error.is(409) => {}
                Err(error) => {
                    self.refusal = Some(format!("deleting {}: {error}", pod.id()));
                    continue;
                }
            }
            self.deleted.insert(pod.uid.clone(), Instant::now());
        }
    }
}
