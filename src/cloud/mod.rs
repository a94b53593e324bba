//! What the controller needs from a cloud.
//!
//! Calls that return at once answer from what [`Provider::run`] keeps up to date; the others ask
//! the cloud. A provider sees only this cluster's instances, and must never touch another.

#[cfg(feature = "aws")]
pub mod aws;
pub mod aws_options;
pub mod sim;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;

use crate::cluster::crds::NodeClaim;
use crate::cluster::rest::ApiError;
use crate::cluster::table::Changes;
use crate::lifecycle::offerings::{Choice, Shortage};
use crate::model::instance::InstanceType;
use crate::model::labels::Labels;
use crate::model::resources::Resources;

pub const KARPENTER_LEASE: &str = "karpenter-leader-election";

#[derive(Debug, thiserror::Error)]
pub enum CloudError {
    /// None of the choices could be had. These offerings are avoided for a while.
    #[error("no capacity for {}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))]
    NoCapacity(Vec<Shortage>),
    /// The call may or may not have taken effect, and is made again.
    #[error("{0}")]
    Failed(String),
}

impl From<ApiError> for CloudError {
    fn from(error: ApiError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub type Reply<'a, T> = BoxFuture<'a, Result<T, CloudError>>;

/// A node class that can be launched from.
#[derive(Debug, Clone)]
pub struct Class {
    /// Changes when the user edits the class, which may have mended what made launches fail.
    pub generation: i64,
    /// The same allocation for as long as nothing in it changes.
    pub instance_types: Arc<Vec<InstanceType>>,
    /// The kubelet version of a node launched now.
    pub kubernetes_version: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Instance {
    /// As in its Node's `spec.providerID`.
    pub provider_id: String,
    /// The name of the NodeClaim that it was launched for.
    pub claim: String,
    pub launched: Timestamp,
    pub image: String,
    /// The machine's labels, with its type, zone and capacity type.
    pub labels: Labels,
    /// For the NodeClaim: whatever [`Provider::drift`] will need to know of the launch.
    pub annotations: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The offerings that its launch found sold out before it got this one.
    pub passed_over: Vec<Shortage>,
}

/// Notice that the cloud is taking an instance away.
#[derive(Debug, Clone)]
pub struct Interruption {
    pub provider_id: String,
    /// The reason of the Event, such as `SpotInterrupted`.
    pub reason: &'static str,
    pub deadline: Timestamp,
    /// Announced well ahead, so held pods may run on until the deadline is near.
    pub planned: bool,
}

/// What a provider is given for its term.
pub struct Term {
    pub client: kube::Client,
    pub changes: Changes,
    #[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "the simulator stores nothing"))]
    pub namespace: String,
    /// Counts a failure of the named background work.
    #[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "the simulator never fails"))]
    pub count_error: Box<dyn Fn(&str) + Send + Sync>,
}

/// Makes a provider for each term as leader, so that none starts from an earlier term's view.
pub type Factory = Box<dyn Fn(Term) -> Arc<dyn Provider> + Send + Sync>;

pub trait Provider: Send + Sync {
    /// The group and kind of its node class. Pools and claims of any other are left alone.
    fn class_kind(&self) -> (&'static str, &'static str);

    /// The name of the Lease of another autoscaler that serves the same class. While that is held,
    /// nothing else here is called.
    fn rival_lease(&self) -> Option<&'static str> {
        None
    }

    /// Its background work, until dropped.
    fn run(&self) -> BoxFuture<'_, ()>;

    /// Whether it knows enough to answer, and may act. Nothing is decided until then.
    fn is_ready(&self) -> bool;

    /// The error says, for the pool's status, why the class cannot be used.
    fn class(&self, name: &str) -> Result<Class, String>;

    /// Why the claim's instance no longer matches its class, as the reason of a condition.
    fn drift(&self, claim: &NodeClaim) -> Option<String>;

    /// A notice is repeated for as long as its instance exists.
    fn interruptions(&self) -> Vec<Interruption>;

    /// Launches one of `choices`, which come cheapest first. The node must register with the
    /// claim's taints and `karpenter.sh/unregistered`.
    ///
    /// However often this is called for one claim UID, and by whichever leader, there must be at
    /// most one instance.
    fn launch<'a>(&'a self, claim: &'a NodeClaim, choices: &'a [Choice<'a>])
    -> Reply<'a, Instance>;

    /// The claim's instance, also where its launch was never recorded on the claim. `None` only
    /// if it certainly does not run.
    fn find<'a>(&'a self, claim: &'a NodeClaim) -> Reply<'a, Option<Instance>>;

    /// Every instance. It may lag: what it suggests is confirmed before anything is removed.
    fn list(&self) -> Reply<'_, Vec<Instance>>;

    /// How often [`Self::list`] may be called. An instance younger than this is never a leak.
    fn sweep_interval(&self) -> Duration;

    /// Starts the termination. Whether the instance is gone; it is called again until then.
    fn terminate<'a>(&'a self, provider_id: &'a str) -> Reply<'a, bool>;
}
