//! Holds, claims and verdicts.
//!
//! [`judge`] is a function of a request, what is known so far, and the time. It answers with a
//! [`Decision`], or with the one thing it must be told next. The webhook serves those needs from
//! its cache and the API server; the model checker serves them in every possible order.

mod binding;
pub mod claim;
mod eviction;
pub mod facts;
pub mod hold;
pub mod known;
pub mod lease;
pub mod loss;
#[cfg(test)]
mod model_check;
pub mod pdb;
pub mod taint;
pub mod undetermined;
mod update;
pub mod verdict;

use std::sync::Arc;

use jiff::Timestamp;

use self::facts::{NodeClaimFacts, NodeFacts, PodFacts, PodName, Policy};
use self::hold::Marks;
use self::known::{Known, Need};
use self::verdict::Decision;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Request {
    /// `uid` and `version` are the caller's preconditions.
    Evict {
        pod: PodName,
        uid: Option<String>,
        version: Option<String>,
    },
    /// The API server copies a Binding's annotations onto the pod; `marks` is what they say.
    Bind {
        pod: PodName,
        node: Arc<str>,
        marks: Marks,
    },
    /// A pod that names its node from the start.
    Create(Arc<PodFacts>),
    ChangeHold {
        old: Arc<PodFacts>,
        new: Arc<PodFacts>,
        drops_finalizer: bool,
    },
    ChangePodClaim {
        old: Arc<PodFacts>,
        new: Arc<PodFacts>,
    },
    ChangeArrivals {
        old: Arc<NodeFacts>,
        new: Arc<NodeFacts>,
    },
    Taint {
        old: Arc<NodeFacts>,
        new: Arc<NodeFacts>,
    },
    TaintNoExecute {
        old: Arc<NodeFacts>,
        new: Arc<NodeFacts>,
    },
    DeleteNodeClaim(NodeClaimFacts),
}

#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub now: Timestamp,
    /// The caller may end holds.
    pub exempt: bool,
}

pub fn judge(request: &Request, known: &Known, cx: Context) -> Result<Decision, Need> {
    match request {
        Request::Evict { pod, uid, version } => {
            eviction::judge(pod, uid.as_deref(), version.as_deref(), known, cx)
        }
        Request::Bind { pod, node, marks } => binding::bind(pod, node, marks, known, cx),
        Request::Create(pod) => binding::create(pod, known, cx),
        Request::ChangeHold { old, new, drops_finalizer } => {
            Ok(update::hold(old, new, *drops_finalizer, cx).into())
        }
        Request::ChangePodClaim { old, new } => Ok(update::pod_claim(old, new, cx).into()),
        Request::ChangeArrivals { old, new } => Ok(update::arrivals(old, new, known, cx)?.into()),
        Request::Taint { old, new } => Ok(taint::autoscaler(old, new, known, cx)?.into()),
        Request::TaintNoExecute { old, new } => Ok(taint::no_execute(old, new, known, cx)?.into()),
        Request::DeleteNodeClaim(claim) => Ok(taint::node_claim(claim, known, cx)?.into()),
    }
}
