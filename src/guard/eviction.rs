//! Evictions. One is admitted only on a live read, or on a claim that the API server accepted.

use super::claim::{self, Claim};
use super::facts::{PodFacts, PodName};
use super::known::{Known, Need, Source};
use super::loss::Loss;
use super::verdict::{Cause, Decision, Lift, Lifted, Verdict};
use super::{Context, pdb};

pub fn judge(
    name: &PodName,
    uid: Option<&str>,
    version: Option<&str>,
    known: &Known,
    cx: Context,
) -> Result<Decision, Need> {
    // The server itself refuses an eviction of another UID, and ends nothing on a finished pod.
    let at_stake = |pod: &&PodFacts| pod.alive() && uid.is_none_or(|uid| *pod.uid == *uid);
    // A claim would change the version and so break the caller's precondition.
    let unclaimed = version.is_some() || cx.policy.claim_ttl.is_none();
    let source = if unclaimed { Source::Live } else { Source::Cache };
    let pod = match known.pod(name, source)?.filter(at_stake) {
        Some(pod) => pod,
        // The cached name may belong to a newer pod by now.
        None => match known.pod(name, Source::Live)?.filter(at_stake) {
            Some(pod) => pod,
            None => return Ok(Verdict::ADMIT.into()),
        },
    };

    let mut lifted = Vec::new();
    if let Some(holder) = pod.holder(cx) {
        match lift(pod, known, cx)? {
            Some(why) => lifted.push(Lifted { holder, node: pod.node.clone(), why }),
            None => return Ok(Verdict::refuse_pod(pod, Cause::Held { holder, others: 0 }).into()),
        }
    }
    if let Some(why) = pdb::objection(pod, known.budgets(name.namespace())?) {
        return Ok(Verdict::refuse_pod(pod, Cause::Budget(why)).into());
    }
    let claim = claim::renewed(pod.evicting_until, cx)
        .filter(|_| version != Some(&pod.version))
        .map(|until| Claim::Evicting { pod: name.clone(), version: pod.version.clone(), until });
    Ok(Decision { verdict: Verdict::Admit(lifted), claim })
}

fn lift(pod: &PodFacts, known: &Known, cx: Context) -> Result<Option<Lift>, Need> {
    let (None, Some(node)) = (pod.lift(cx), &pod.node) else { return Ok(pod.lift(cx)) };
    let by_node = |source| {
        Ok(known.node(node, source)?.map_or(Some(Lift::Lost(Loss::Gone)), |node| node.lift(cx)))
    };
    // An override may have been taken back, so the cache is good only for keeping a hold.
    if by_node(Source::Cache)?.is_some() { by_node(Source::Live) } else { Ok(None) }
}
