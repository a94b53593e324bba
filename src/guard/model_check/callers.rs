//! Each caller's request, as a series of steps that touch the store once each.

use std::sync::Arc;

use jiff::SignedDuration;

use super::store::Store;
use crate::guard::claim::Claim;
use crate::guard::facts::{NodeFacts, PodFacts, Policy, Resident};
use crate::guard::hold::{Autoscaler, DO_NOT_DISRUPT, Marks};
use crate::guard::known::{Known, Need, Source};
use crate::guard::lease::{self, Change, Lease};
use crate::guard::verdict::{Decision, Verdict};
use crate::guard::{Context, Request, judge};
use crate::model::taint::{Effect, Taint};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Caller {
    Hold,
    Lease,
    Evict,
    Bind,
    Taint,
    Erase,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Idle,
    Judging(Request, Known, Source),
    Claiming(Request, Claim),
    /// The guard has said yes, and the API server has yet to write.
    Admitted(Request),
    /// A lease's three steps: reading, writing the pod, and touching the node.
    Asking(Known),
    Storing(Arc<PodFacts>, Change),
    Fencing {
        renewal: bool,
    },
    Won,
    Lost,
}

impl Step {
    pub fn in_guard(&self) -> bool {
        !matches!(self, Self::Idle | Self::Admitted(_) | Self::Won | Self::Lost)
    }
}

impl Caller {
    pub fn advance(self, step: &Step, store: &mut Store, policy: &Policy) -> Step {
        let cx = Context { policy, now: store.now, exempt: false };
        match step.clone() {
            Step::Idle if self == Self::Lease => Step::Asking(Known::default()),
            Step::Idle => {
                conclude(self.request(store, policy), Known::default(), Source::Cache, cx)
            }
            Step::Judging(request, mut known, floor) => {
                store.supply(judge(&request, &known, cx).unwrap_err(), floor, &mut known);
                conclude(request, known, floor, cx)
            }
            Step::Claiming(request, claim) if store.claim(&claim) => Step::Admitted(request),
            Step::Claiming(request, _) => Step::Judging(request, Known::default(), Source::Live),
            Step::Admitted(request) => commit(&request, store),
            Step::Asking(mut known) => match ask(store, &known, cx) {
                Ok(step) => step,
                Err(need) => {
                    store.supply(need, Source::Cache, &mut known);
                    Step::Asking(known)
                }
            },
            Step::Storing(judged, change) => {
                let stored = store.write_pod(Some(&judged.version), |pod| {
                    pod.marks = policy.keys.read(|key| change.get(key)?.as_deref());
                    let leases =
                        change[lease::HOLDS].as_ref().map(|it| serde_json::from_str(it).unwrap());
                    pod.notes.get_or_insert_default().leases = leases;
                });
                let live = [(judged.name.clone(), (Some(store.pod.clone()), Source::Live))];
                match stored {
                    true => Step::Fencing { renewal: judged.leases().is_some() },
                    false => Step::Asking(Known { pods: live.into(), ..Known::default() }),
                }
            }
            Step::Fencing { renewal } => {
                store.touch_node();
                let pod = Resident { pod: (*store.pod).clone(), tolerations: Vec::new() };
                lease::fenced(&pod, Some(&store.node), renewal, cx)
                    .map_or(Step::Won, |_| Step::Lost)
            }
            Step::Won | Step::Lost => step.clone(),
        }
    }

    /// An update carries the object as the API server has just read it.
    fn request(self, store: &Store, policy: &Policy) -> Request {
        let (old, pod) = (store.pod.clone(), store.pod.name.clone());
        match self {
            Self::Hold | Self::Lease => {
                let marks = policy.keys.read(|key| (key == DO_NOT_DISRUPT).then_some("true"));
                let new = Arc::new(PodFacts { marks, ..(*old).clone() });
                Request::ChangeHold { old, new, drops_finalizer: false }
            }
            Self::Erase => {
                let new = Arc::new(PodFacts { evicting_until: None, ..(*old).clone() });
                Request::ChangePodClaim { old, new }
            }
            Self::Evict => Request::Evict { pod, uid: None, version: None },
            Self::Bind => {
                Request::Bind { pod, node: store.node.name.clone(), marks: Marks::default() }
            }
            Self::Taint => {
                let key = Autoscaler::Karpenter.taint().to_owned();
                let taints = vec![Taint { key, value: String::new(), effect: Effect::NoSchedule }];
                let new = Arc::new(NodeFacts { taints, ..(*store.node).clone() });
                Request::Taint { old: store.node.clone(), new }
            }
        }
    }
}

fn conclude(request: Request, known: Known, floor: Source, cx: Context) -> Step {
    match judge(&request, &known, cx) {
        Err(_) => Step::Judging(request, known, floor),
        Ok(Decision { verdict: Verdict::Refuse(_), .. }) => Step::Lost,
        Ok(Decision { claim: Some(claim), .. }) => Step::Claiming(request, claim),
        Ok(Decision { claim: None, .. }) => Step::Admitted(request),
    }
}

fn ask(store: &Store, known: &Known, cx: Context) -> Result<Step, Need> {
    let pod = known.pod(&store.pod.name, Source::Cache)?.unwrap();
    let terms = Lease { expires: cx.now + SignedDuration::from_hours(1), ttl_seconds: 3600 };
    let change = lease::acquire(pod, "job", terms, false, known, cx)?;
    Ok(change.map_or(Step::Lost, |change| Step::Storing(Arc::new(pod.clone()), change)))
}

/// An update that conflicts is admitted afresh. An eviction and a binding are not admitted again,
/// whatever has happened to the pod since.
fn commit(request: &Request, store: &mut Store) -> Step {
    let written = match request {
        Request::ChangeHold { old, new, .. } | Request::ChangePodClaim { old, new } => {
            store.write_pod(Some(&old.version), |pod| *pod = (**new).clone())
        }
        Request::Taint { old, new } => {
            store.write_node(Some(&old.version), |it| *it = (**new).clone())
        }
        Request::Evict { .. } => store.write_pod(None, |pod| pod.terminating = true),
        Request::Bind { .. } if store.pod.terminating => return Step::Lost,
        Request::Bind { node, .. } => store.write_pod(None, |pod| pod.node = Some(node.clone())),
        other => unreachable!("no caller sends {other:?}"),
    };
    if written { Step::Won } else { Step::Idle }
}
