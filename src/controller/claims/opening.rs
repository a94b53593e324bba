//! Tells kube-scheduler the packing before a new node opens.
//!
//! Left to itself it scatters pods over a batch of new nodes, and the last ones no longer fit. It
//! tries a pod's nominated node first, and keeps that room from other pods, but it forgets the
//! nomination at each attempt that fails. So the advice must come just before the node opens, and a
//! node that would open by itself, when it turns Ready, is cordoned until then.

use futures::StreamExt;
use http::Method;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use crate::cluster::crds::NodeClaim;
use crate::cluster::rest::object_path;
use crate::controller::marks::{self, CORDONED_UNTIL};
use crate::controller::{Controller, Error};
use crate::lifecycle::backoff::after;
use crate::model::taint::CORDONED;

/// DaemonSets pass a cordon. This bounds the harm where a node needs some other pod to get ready.
const LONGEST_CORDON: SignedDuration = SignedDuration::from_mins(2);
const WRITES_AT_ONCE: usize = 8;

impl Controller {
    /// Whether pods wait both for this claim and for others, so that they could be mixed up.
    pub(super) fn is_one_of_a_batch(&self, claim: &NodeClaim) -> bool {
        let (name, memory) = (claim.name_any(), self.memory.borrow());
        let waiting = self.pods.waiting();
        let targets = || waiting.iter().filter_map(|row| memory.nominations.target(&row.pod().uid));
        targets().any(|target| target == name) && targets().any(|target| target != name)
    }

    /// This is only advice, so a write that fails is not repeated.
    pub(super) async fn steer(&self, claim: &NodeClaim, node: &Node) {
        let (claim, node) = (claim.name_any(), &node.name_any());
        let mut rows = self.pods.waiting();
        rows.retain(|row| self.memory.borrow().nominations.target(&row.pod().uid) == Some(&claim));
        futures::stream::iter(rows)
            .for_each_concurrent(WRITES_AT_ONCE, |row| async move {
                let pod = row.pod();
                let path = format!("{}/status", object_path(&pod.namespace, "pods", &pod.name));
                let patch =
                    json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}});
                if let Err(error) = self.rest.send(Method::PATCH, &path, Some(&patch)).await {
                    tracing::debug!(pod = pod.id(), %error, "cannot nominate a node");
                }
            })
            .await;
    }

    pub(super) async fn open(&self, claim: &NodeClaim, node: &Node) -> Result<(), Error> {
        self.steer(claim, node).await;
        self.store.nodes.edit(node, uncordon).await?;
        Ok(())
    }
}

/// A node that someone else has cordoned is theirs to open.
pub fn cordon(node: &mut Node) {
    let spec = node.spec.get_or_insert_default();
    if spec.unschedulable.replace(true) != Some(true) {
        let until = format!("{:.0}", after(Timestamp::now(), LONGEST_CORDON));
        node.annotations_mut().insert(CORDONED_UNTIL.to_owned(), until);
        // The controller manager would add and remove this late.
        marks::set_taint(node, CORDONED, true);
    }
}

pub fn is_due(node: &Node, has_started: bool, now: Timestamp) -> bool {
    node.annotations().contains_key(CORDONED_UNTIL)
        && (has_started || marks::time(node, CORDONED_UNTIL).is_none_or(|until| until <= now))
}

fn uncordon(node: &mut Node) {
    if node.annotations_mut().remove(CORDONED_UNTIL).is_some() {
        node.spec.get_or_insert_default().unschedulable = None;
        marks::set_taint(node, CORDONED, false);
    }
}
