//! A held pod's way onto a node: by a Binding, or by naming the node at its creation.

use std::sync::Arc;

use super::Context;
use super::claim::{self, Arrival, Claim};
use super::facts::{NodeFacts, PodFacts, PodName};
use super::hold::{Autoscaler, Marks};
use super::known::{Known, Need, Source};
use super::verdict::{Cause, Decision, Verdict};

pub fn bind(
    name: &PodName,
    node: &Arc<str>,
    marks: &Marks,
    known: &Known,
    cx: Context,
) -> Result<Decision, Need> {
    // A hold that the cache has not seen yet counts too, and nothing later would notice it.
    let Some(stored) = known.pod(name, Source::Live)?.filter(|pod| pod.node.is_none()) else {
        return Ok(Verdict::ADMIT.into());
    };
    let mut pod = PodFacts { node: Some(node.clone()), ..stored.clone() };
    if pod.hold(cx.now).is_none() && marks.term(None, cx.now).is_some() {
        pod.marks = marks.clone();
        if let Some(until) = pod.evicting_until.filter(|until| claim::live(*until, cx.now)) {
            return Ok(Verdict::refuse_pod(&pod, Cause::Evicting(until)).into());
        }
    }
    arrive(&pod, false, known, cx)
}

pub fn create(pod: &PodFacts, known: &Known, cx: Context) -> Result<Decision, Need> {
    arrive(pod, true, known, cx)
}

fn arrive(pod: &PodFacts, creating: bool, known: &Known, cx: Context) -> Result<Decision, Need> {
    let admit = Ok(Verdict::ADMIT.into());
    let (Some(name), Some(_)) = (&pod.node, pod.hold(cx.now)) else { return admit };
    let stops: Vec<_> = Autoscaler::ALL.into_iter().filter(|it| pod.stops(*it, cx.now)).collect();
    let claiming = !stops.is_empty() && cx.policy.claim_ttl.is_some();

    // Only a conditional write vouches for a cached node.
    let untainted = |node: &&NodeFacts| claiming && node.tainted_by().next().is_none();
    let node = match known.node(name, Source::Cache)?.filter(untainted) {
        Some(node) => node,
        None => match known.node(name, Source::Live)? {
            Some(node) => node,
            None => return admit,
        },
    };
    if let Some(who) = node.tainted_by().next() {
        let refusal = Verdict::refuse_pod(pod, Cause::NodeTainted(who.taint()));
        return if pod.node_bound { admit } else { Ok(refusal.into()) };
    }
    let earlier = node.arrivals.get(&pod.name).map(|arrival| arrival.until);
    let claim = claim::renewed(earlier, cx).filter(|_| claiming).map(|until| Claim::Arriving {
        node: name.clone(),
        version: node.version.clone(),
        arrivals: node.arrivals.with(
            pod.name.clone(),
            Arrival { until, stops, uid: pod.uid.clone(), creating },
            cx.now,
        ),
    });
    Ok(Decision { verdict: Verdict::ADMIT, claim })
}

/// Whether an admitted binding or creation may still happen. If not, a list of the node's pods
/// that is taken after this call is complete.
pub fn in_flight(name: &PodName, arrival: &Arrival, known: &Known) -> Result<bool, Need> {
    // A pod that was ever seen on a node stays bound, so even old news settles it.
    if known.stored(&arrival.uid)? {
        return Ok(false);
    }
    let pod = known.pod(name, Source::Live)?;
    Ok(match arrival.creating {
        true => pod.is_none_or(|pod| pod.uid != arrival.uid),
        false => pod.is_some_and(|pod| pod.node.is_none() && pod.alive()),
    })
}
