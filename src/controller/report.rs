//! Events about the objects that the controller handles.

use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};

use super::Controller;
use super::store::Machine;
use crate::cluster::crds::{NodeClaim, NodePool};
use crate::cluster::events::{Event, Subject};
use crate::model::pod::Pod;

pub trait About {
    fn subjects(&self) -> Vec<Subject>;
}

fn subject(api_version: &'static str, kind: &'static str, object: &impl Resource) -> Vec<Subject> {
    let (name, uid) = (object.name_any(), object.uid().unwrap_or_default());
    vec![Subject { api_version, kind, namespace: String::new(), name, uid }]
}

impl About for Node {
    fn subjects(&self) -> Vec<Subject> {
        subject("v1", "Node", self)
    }
}

impl About for NodeClaim {
    fn subjects(&self) -> Vec<Subject> {
        subject("karpenter.sh/v1", "NodeClaim", self)
    }
}

impl About for NodePool {
    fn subjects(&self) -> Vec<Subject> {
        subject("karpenter.sh/v1", "NodePool", self)
    }
}

impl About for Machine {
    fn subjects(&self) -> Vec<Subject> {
        self.node.iter().flat_map(|node| node.subjects()).chain(self.claim.subjects()).collect()
    }
}

impl About for Pod {
    fn subjects(&self) -> Vec<Subject> {
        let (namespace, name, uid) = (self.namespace.clone(), self.name.clone(), self.uid.clone());
        vec![Subject { api_version: "v1", kind: "Pod", namespace, name, uid }]
    }
}

impl Controller {
    pub(super) fn note(&self, about: &impl About, reason: &'static str, message: impl ToString) {
        self.publish(about, false, reason, message.to_string());
    }

    pub(super) fn warn(&self, about: &impl About, reason: &'static str, message: impl ToString) {
        self.publish(about, true, reason, message.to_string());
    }

    fn publish(&self, about: &impl About, warning: bool, reason: &'static str, message: String) {
        for subject in about.subjects() {
            self.recorder.publish(Event { subject, warning, reason, message: message.clone() });
        }
    }
}
