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
mod update;
pub mod verdict;

use std::sync::Arc;

use jiff::Timestamp;

use self::facts::{NodeClaimFacts, NodeFacts, PodFacts, PodName, Policy};
use self::hold::Marks;
use self::known::{Known, Need, Source};
use self::verdict::{Cause, Decision, Refusal, Verdict};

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

/// The verdict when a read or a claim has failed. What cannot be determined is never treated as
/// unheld, but where every hold would give way the answer is the same without knowing them.
pub fn undetermined(
    request: &Request,
    known: &Known,
    cached_node: impl Fn(&str) -> Option<Arc<NodeFacts>>,
    why: String,
    cx: Context,
) -> Verdict {
    let (pod, node, facts) = match request {
        Request::Evict { pod, .. } => {
            let node = known.pod(pod, Source::Cache).ok().flatten().and_then(|it| it.node.clone());
            (Some(pod), node.clone(), node.and_then(|name| cached_node(&name)))
        }
        Request::DeleteNodeClaim(claim) => {
            (None, claim.node.clone(), claim.node.as_deref().and_then(cached_node))
        }
        Request::Taint { new, .. } | Request::TaintNoExecute { new, .. } => {
            (None, Some(new.name.clone()), Some(new.clone()))
        }
        Request::ChangeArrivals { old, .. } => (None, Some(old.name.clone()), None),
        Request::Bind { pod, node, .. } => (Some(pod), Some(node.clone()), None),
        Request::Create(pod)
        | Request::ChangeHold { old: pod, .. }
        | Request::ChangePodClaim { old: pod, .. } => (Some(&pod.name), pod.node.clone(), None),
    };
    if cx.exempt || facts.is_some_and(|node| node.lift(cx).is_some()) {
        return Verdict::ADMIT;
    }
    let pod = pod.map(|name| (name.clone(), Box::default()));
    Verdict::Refuse(Refusal { pod, node, cause: Cause::Undetermined(why) })
}
