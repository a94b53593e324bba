//! etcd and the guard's cache, for one pod and one node.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::guard::claim::Claim;
use crate::guard::facts::{NodeFacts, Phase, PodFacts, PodName, Resident};
use crate::guard::known::{Known, Need, Source};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Store {
    pub now: Timestamp,
    pub pod: Arc<PodFacts>,
    pub node: Arc<NodeFacts>,
    pub cached_pod: Arc<PodFacts>,
    pub cached_node: Arc<NodeFacts>,
}

impl Store {
    /// The cache is current, or still has an earlier pod of the same name that was evicted.
    pub fn beginnings(bound: bool) -> [Self; 2] {
        let now = Timestamp::UNIX_EPOCH;
        let node =
            Arc::new(NodeFacts { name: "node".into(), version: "1".into(), ..Default::default() });
        let pod = Arc::new(PodFacts {
            name: PodName::new("ci", "job"),
            uid: "present".into(),
            version: "1".into(),
            node: bound.then(|| node.name.clone()),
            phase: if bound { Phase::Running } else { Phase::Pending },
            ..Default::default()
        });
        let earlier = Arc::new(PodFacts {
            uid: "earlier".into(),
            version: "0".into(),
            terminating: true,
            evicting_until: Some(now + SignedDuration::from_secs(30)),
            ..(*pod).clone()
        });
        [pod.clone(), earlier].map(|cached_pod| Self {
            now,
            pod: pod.clone(),
            node: node.clone(),
            cached_pod,
            cached_node: node.clone(),
        })
    }

    /// One read.
    pub fn supply(&self, need: Need, floor: Source, known: &mut Known) {
        match need {
            Need::Pod(name, source) => {
                let source = source.max(floor);
                let pod = if source == Source::Live { &self.pod } else { &self.cached_pod };
                known.pods.insert(name, (Some(pod.clone()), source));
            }
            Need::Node(_, source) => {
                let source = source.max(floor);
                let node = if source == Source::Live { &self.node } else { &self.cached_node };
                known.node = Some((Some(node.clone()), source));
            }
            Need::Stored(uid) => {
                let seen = self.cached_pod.uid == uid && self.cached_pod.node.is_some();
                known.stored.insert(uid, seen);
            }
            Need::Residents(_) => {
                let resident = |_| Resident { pod: (*self.pod).clone(), tolerations: Vec::new() };
                known.residents = Some(self.pod.node.iter().map(resident).collect());
            }
            Need::Budgets(_) => known.budgets = Some(Vec::new()),
            Need::NodeClaim(_) => known.node_claim = Some(None),
        }
    }

    /// Whether the conditional write succeeds.
    pub fn claim(&mut self, claim: &Claim) -> bool {
        match claim {
            Claim::Evicting { version, until, .. } => {
                self.write_pod(Some(version), |pod| pod.evicting_until = Some(*until))
            }
            Claim::Arriving { version, arrivals, .. } => {
                self.write_node(Some(version), |node| node.arrivals = arrivals.clone())
            }
        }
    }

    /// As in the API server, a write that changes nothing keeps the version.
    pub fn write_pod(&mut self, version: Option<&str>, change: impl Fn(&mut PodFacts)) -> bool {
        let (mut pod, current) =
            ((*self.pod).clone(), version.is_none_or(|it| *it == *self.pod.version));
        change(&mut pod);
        if current && pod != *self.pod {
            self.pod = Arc::new(PodFacts { version: successor(&pod.version), ..pod });
        }
        current
    }

    pub fn write_node(&mut self, version: Option<&str>, change: impl Fn(&mut NodeFacts)) -> bool {
        let (mut node, current) =
            ((*self.node).clone(), version.is_none_or(|it| *it == *self.node.version));
        change(&mut node);
        if current && node != *self.node {
            self.node = Arc::new(node);
            self.touch_node();
        }
        current
    }

    pub fn touch_node(&mut self) {
        let node = Arc::make_mut(&mut self.node);
        node.version = successor(&node.version);
    }
}

fn successor(version: &str) -> Box<str> {
    (version.parse::<u32>().unwrap() + 1).to_string().into()
}
