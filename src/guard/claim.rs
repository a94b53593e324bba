//! Claims: short-lived marks that the guard writes onto the object which the other side of a
//! race must write. etcd then orders the two sides.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Context;
use super::facts::PodName;
use super::hold::Autoscaler;

pub const EVICTING_UNTIL: &str = "holdfast.dev/evicting-until";
pub const ARRIVING: &str = "holdfast.dev/arriving";

/// The most that `--claim-ttl` may be.
pub const LONGEST_TTL: SignedDuration = SignedDuration::from_mins(10);

/// A write that must succeed, on exactly the version that was judged, before the verdict stands.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Claim {
    Evicting { pod: PodName, version: Box<str>, until: Timestamp },
    Arriving { node: Arc<str>, version: Box<str>, arrivals: Arrivals },
}

/// A time much further off than any guard writes was put there by somebody else, and must not
/// block for ever.
pub fn live(until: Timestamp, now: Timestamp) -> bool {
    now < until && now.duration_until(until) <= LONGEST_TTL * 2
}

/// The end of a new claim. It never shortens one that another request still relies on.
pub fn renewed(existing: Option<Timestamp>, cx: Context) -> Option<Timestamp> {
    let exact = cx.now.checked_add(cx.policy.claim_ttl?).ok()?;
    let whole = exact.as_second() + i64::from(exact.subsec_nanosecond() > 0);
    Timestamp::from_second(whole).ok().max(existing.filter(|until| live(*until, cx.now)))
}

/// The held pods whose binding to a node was lately admitted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arrivals(BTreeMap<PodName, Arrival>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arrival {
    pub until: Timestamp,
    /// The autoscalers that read the pod's hold.
    pub stops: Vec<Autoscaler>,
    pub uid: Box<str>,
    /// The pod is being created on the node, so its absence proves nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub creating: bool,
}

impl Arrivals {
    /// Text that no guard wrote is no claim.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    pub fn get(&self, pod: &PodName) -> Option<&Arrival> {
        self.0.get(pod)
    }

    pub fn live(&self, now: Timestamp) -> impl Iterator<Item = (&PodName, &Arrival)> {
        self.0.iter().filter(move |(_, arrival)| live(arrival.until, now))
    }

    /// With one more, and without those that have lapsed.
    pub fn with(&self, pod: PodName, mut arrival: Arrival, now: Timestamp) -> Self {
        let mut all: BTreeMap<_, _> =
            self.live(now).map(|(pod, arrival)| (pod.clone(), arrival.clone())).collect();
        if let Some(earlier) = all.remove(&pod) {
            // Two requests for one name may both be in flight, and either may win.
            arrival.stops = (Autoscaler::ALL.into_iter())
                .filter(|who| earlier.stops.contains(who) || arrival.stops.contains(who))
                .collect();
        }
        all.insert(pod, arrival);
        Self(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guard::facts::Policy;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_claim_is_never_shortened_and_a_forged_one_is_replaced() {
        let now = at(1000) + SignedDuration::from_millis(1);
        let cx = Context { policy: &Policy::default(), now, exempt: false };
        assert_eq!(renewed(None, cx), Some(at(1061)));
        assert_eq!(renewed(Some(at(1010)), cx), Some(at(1061)));
        assert_eq!(renewed(Some(at(1100)), cx), Some(at(1100)));
        assert_eq!(renewed(Some(at(9_000_000)), cx), Some(at(1061)));
    }

    #[test]
    fn arrivals_keep_their_stored_form_and_are_pruned_on_writing() {
        let old = r#"{"ci/a":{"until":"1970-01-01T00:00:10Z","stops":["karpenter"],"uid":"a"}}"#;
        let old = Arrivals::parse(old);
        assert_eq!(old.live(at(9)).count(), 1);
        let arrival = Arrival {
            until: at(70),
            stops: Autoscaler::ALL.into(),
            uid: "u".into(),
            creating: true,
        };
        assert_eq!(
            serde_json::to_string(&old.with(PodName::new("ci", "b"), arrival, at(10))).unwrap(),
            r#"{"ci/b":{"until":"1970-01-01T00:01:10Z","stops":["karpenter","karpenter-beta","cluster-autoscaler"],"uid":"u","creating":true}}"#
        );
    }
}
