//! A term's view of the cluster, but for its pods.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{
    LimitRange, Namespace, Node, PersistentVolume, PersistentVolumeClaim,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};

use super::{Controller, marks, pools};
use crate::cluster::crds::{NodeClaim, NodeClassRef, NodePool, NodePoolPolicy};
use crate::cluster::rest::Rest;
use crate::cluster::table::{Changes, Feeds, Table};

/// Listed anew for each term, so that it holds all that the last leader wrote.
pub struct Store {
    pub feeds: Feeds,
    pub pools: Arc<Table<NodePool>>,
    pub policies: Arc<Table<NodePoolPolicy>>,
    pub claims: Arc<Table<NodeClaim>>,
    pub nodes: Arc<Table<Node>>,
    pub namespaces: Arc<Table<Namespace>>,
    pub daemon_sets: Arc<Table<DaemonSet>>,
    pub limit_ranges: Arc<Table<LimitRange>>,
    pub pdbs: Arc<Table<PodDisruptionBudget>>,
    pub volume_claims: Arc<Table<PersistentVolumeClaim>>,
    pub volumes: Arc<Table<PersistentVolume>>,
    pub storage_classes: Arc<Table<StorageClass>>,
    pub csi_nodes: Arc<Table<CSINode>>,
    pub attachments: Arc<Table<VolumeAttachment>>,
}

impl Store {
    pub fn new(client: kube::Client, rest: Rest, changes: Changes) -> Self {
        let mut feeds = Feeds::new(client, rest, changes);
        Self {
            pools: feeds.table_with(pools::parse),
            policies: feeds.table(),
            claims: feeds.table(),
            nodes: feeds.table_with(|json| {
                let mut node: Node = serde_json::from_str(json)?;
                node.status.iter_mut().for_each(|status| status.images = None);
                Ok(node)
            }),
            namespaces: feeds.table(),
            daemon_sets: feeds.table(),
            limit_ranges: feeds.table(),
            pdbs: feeds.table(),
            volume_claims: feeds.table(),
            volumes: feeds.table(),
            storage_classes: feeds.table(),
            csi_nodes: feeds.table(),
            attachments: feeds.table(),
            feeds,
        }
    }
}

/// A claim of this provider's, and its Node once there is one.
#[derive(Clone)]
pub struct Machine {
    pub claim: Arc<NodeClaim>,
    pub node: Option<Arc<Node>>,
}

impl Controller {
    pub(super) fn serves(&self, class: &NodeClassRef) -> bool {
        self.provider.class_kind() == (&class.group, &class.kind)
    }

    /// Nodes are matched by provider ID, since a name can pass from one machine to the next.
    pub(super) fn machines(&self) -> Vec<Machine> {
        let nodes = self.store.nodes.all();
        let by_id: HashMap<_, _> =
            nodes.iter().filter_map(|node| Some((marks::provider_id(node)?, node))).collect();
        (self.store.claims.all().into_iter())
            .filter(|claim| self.serves(&claim.spec.node_class_ref))
            .map(|claim| {
                let node = claim.provider_id().and_then(|id| by_id.get(id)).copied().cloned();
                Machine { claim, node }
            })
            .collect()
    }

    /// The machine of this claim as it is now.
    pub(super) fn machine(&self, name: &str) -> Option<Machine> {
        let claim = self.store.claims.get(name)?;
        let named = claim.node_name().and_then(|name| self.store.nodes.get(name));
        let named = named.filter(|node| marks::provider_id(node) == claim.provider_id());
        let node = named.or_else(|| self.node_with_id(claim.provider_id()?));
        Some(Machine { claim, node })
    }

    pub(super) fn node_with_id(&self, provider_id: &str) -> Option<Arc<Node>> {
        self.store.nodes.all().into_iter().find(|it| marks::provider_id(it) == Some(provider_id))
    }
}
