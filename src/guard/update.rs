//! Updates that meet a claim in their own old object.

use super::claim::{self, ARRIVING, EVICTING_UNTIL};
use super::facts::{NodeFacts, PodFacts};
use super::known::{Known, Need};
use super::verdict::{Cause, Refusal, Verdict};
use super::{Context, binding};

/// A hold that is gained or extended must come before the eviction, or its owner must be told.
pub fn hold(old: &PodFacts, new: &PodFacts, drops_finalizer: bool, cx: Context) -> Verdict {
    let term = |pod: &PodFacts| pod.marks.term(pod.started, cx.now);
    match too_late(old, cx) {
        // Refusing that write would leave the pod terminating for ever.
        Some(Cause::Terminating) if drops_finalizer => Verdict::ADMIT,
        Some(cause) if term(new) > term(old) => Verdict::refuse_pod(old, cause),
        _ => Verdict::ADMIT,
    }
}

/// Why the pod can take no new hold.
pub fn too_late(pod: &PodFacts, cx: Context) -> Option<Cause> {
    let claimed = pod.evicting_until.filter(|until| claim::live(*until, cx.now));
    pod.terminating.then_some(Cause::Terminating).or(claimed.map(Cause::Evicting))
}

pub fn pod_claim(old: &PodFacts, new: &PodFacts, cx: Context) -> Verdict {
    // On a terminating pod the claim has done its work: the deletion itself refuses holds.
    match too_late(old, cx) {
        Some(Cause::Evicting(until)) if new.evicting_until != Some(until) => {
            Verdict::refuse_pod(old, Cause::ClaimLive { key: EVICTING_UNTIL, until })
        }
        _ => Verdict::ADMIT,
    }
}

pub fn arrivals(
    old: &NodeFacts,
    new: &NodeFacts,
    known: &Known,
    cx: Context,
) -> Result<Verdict, Need> {
    for (pod, arrival) in old.arrivals.live(cx.now) {
        if new.arrivals.get(pod) != Some(arrival) && binding::in_flight(pod, arrival, known)? {
            return Ok(Verdict::Refuse(Refusal {
                pod: Some((pod.clone(), arrival.uid.clone())),
                node: Some(old.name.clone()),
                cause: Cause::ClaimLive { key: ARRIVING, until: arrival.until },
            }));
        }
    }
    Ok(Verdict::ADMIT)
}
