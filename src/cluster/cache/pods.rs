//! The moka cache of pods: one small record each.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use moka::sync::Cache;
use parking_lot::Mutex;

use crate::cluster::events::{Event, Recorder, Subject};
use crate::cluster::objects::{Named, Pod};
use crate::cluster::watch::Sink;
use crate::guard::claim::LONGEST_TTL;
use crate::guard::facts::{PodFacts, PodName, Policy};
use crate::guard::hold::{DO_NOT_DISRUPT, Marks, Value};

pub struct Pods {
    policy: Arc<Policy>,
    events: Recorder,
    /// Each with the listing in which it was last seen. It has no bound, because a bounded moka
    /// cache may refuse new keys; the cluster's size bounds it.
    all: Cache<PodName, (Arc<PodFacts>, u32)>,
    /// The few that chores must walk through.
    marked: Mutex<HashMap<PodName, Arc<PodFacts>>>,
    /// UIDs of marked pods seen on a node, kept for as long as an arrival can name them.
    stored: Cache<Box<str>, ()>,
    listing: AtomicU32,
}

impl Pods {
    pub fn new(policy: Arc<Policy>, events: Recorder) -> Self {
        let remember = policy.claim_ttl.unwrap_or(LONGEST_TTL).unsigned_abs() * 2;
        Self {
            policy,
            events,
            all: Cache::builder().build(),
            marked: Mutex::default(),
            stored: Cache::builder().time_to_live(remember).build(),
            listing: AtomicU32::new(0),
        }
    }

    pub fn get(&self, name: &PodName) -> Option<Arc<PodFacts>> {
        self.all.get(name).map(|(pod, _)| pod)
    }

    pub fn marked(&self) -> Vec<Arc<PodFacts>> {
        self.marked.lock().values().cloned().collect()
    }

    pub fn was_stored(&self, uid: &str) -> bool {
        self.stored.contains_key(uid)
    }

    fn remove(&self, name: &PodName) {
        self.all.invalidate(name);
        self.marked.lock().remove(name);
    }

    /// Tells the pod's owner, once, of a value that does not do what it looks like.
    fn warn(&self, pod: &PodFacts, text: &str) {
        let text = &text[..text.floor_char_boundary(100)];
        let (reason, effect) = match pod.marks.value {
            Value::Misspelt => (
                "MisspeltHold",
                "holds against evictions, but Karpenter will not read it; write \"true\"",
            ),
            Value::Invalid => {
                ("InvalidHold", "is no hold; write \"true\" or a positive duration such as 90m")
            }
            Value::Off | Value::On(_) => return,
        };
        let message = format!("{DO_NOT_DISRUPT} is {text:?}, which {effect}");
        let subject = Subject::pod(&pod.name, &pod.uid);
        self.events.publish(Event { subject, warning: true, reason, message });
    }
}

impl Sink for Pods {
    fn relist_started(&self) {
        self.listing.fetch_add(1, Ordering::Relaxed);
    }

    fn apply(&self, json: &str) {
        let Ok(object) = serde_json::from_str::<Pod>(json) else {
            // With no entry, the pod is read live, where the same fault refuses its eviction.
            return self.delete(json);
        };
        let pod = Arc::new(object.facts(&self.policy));
        if pod.marks == Marks::default() && pod.leases().is_none() {
            self.marked.lock().remove(&pod.name);
        } else {
            let before = self.marked.lock().insert(pod.name.clone(), pod.clone());
            if pod.node.is_some() {
                self.stored.insert(pod.uid.clone(), ());
            }
            if pod.alive() && before.is_none_or(|it| it.uid != pod.uid || it.marks != pod.marks) {
                self.warn(&pod, object.metadata.annotation(DO_NOT_DISRUPT).unwrap_or_default());
            }
        }
        self.all.insert(pod.name.clone(), (pod, self.listing.load(Ordering::Relaxed)));
    }

    fn delete(&self, json: &str) {
        if let Ok(Named { metadata }) = serde_json::from_str(json) {
            self.remove(&PodName::new(&metadata.namespace, &metadata.name));
        }
    }

    fn relisted(&self) {
        let listing = self.listing.load(Ordering::Relaxed);
        let unseen = self.all.iter().filter(|(_, (_, seen))| *seen != listing);
        for name in unseen.map(|(name, _)| name).collect::<Vec<_>>() {
            self.remove(&name);
        }
        self.all.run_pending_tasks();
    }
}
