//! One small record for each pod: the holds in a moka cache, and the rest in a plain map.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use moka::sync::Cache;
use parking_lot::RwLock;

use crate::cluster::events::{Event, Recorder, Subject};
use crate::cluster::objects::{Named, Pod};
use crate::cluster::watch::Sink;
use crate::guard::claim::LONGEST_TTL;
use crate::guard::facts::{PodFacts, PodName, Policy};
use crate::guard::hold::{DO_NOT_DISRUPT, Marks, Value};

/// With the listing in which the pod was last seen.
type Entry = (Arc<PodFacts>, u32);

pub struct Pods {
    policy: Arc<Policy>,
    events: Recorder,
    /// The pods with a hold annotation or a lease. It has no bound, because a bounded moka cache
    /// may refuse new keys; the cluster's size bounds it.
    marked: Cache<PodName, Entry>,
    /// Most pods are here, because moka's bookkeeping for an entry is larger than the record.
    plain: RwLock<HashMap<PodName, Entry>>,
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
            marked: Cache::builder().build(),
            plain: RwLock::default(),
            stored: Cache::builder().time_to_live(remember).build(),
            listing: AtomicU32::new(0),
        }
    }

    pub fn get(&self, name: &PodName) -> Option<Arc<PodFacts>> {
        self.marked.get(name).or_else(|| self.plain.read().get(name).cloned()).map(|(pod, _)| pod)
    }

    pub fn marked(&self) -> Vec<Arc<PodFacts>> {
        self.marked.iter().map(|(_, (pod, _))| pod).collect()
    }

    pub fn was_stored(&self, uid: &str) -> bool {
        self.stored.contains_key(uid)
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
        let entry = (pod.clone(), self.listing.load(Ordering::Relaxed));
        if pod.marks == Marks::default() && pod.leases().is_none() {
            let mut plain = self.plain.write();
            // Inserting alone would keep the old key, and with it a second copy of the name.
            plain.remove(&pod.name);
            plain.insert(pod.name.clone(), entry);
            drop(plain);
            return self.marked.invalidate(&pod.name);
        }
        let before = self.marked.get(&pod.name);
        self.marked.insert(pod.name.clone(), entry);
        self.plain.write().remove(&pod.name);
        if pod.node.is_some() {
            self.stored.insert(pod.uid.clone(), ());
        }
        if pod.alive() && before.is_none_or(|(it, _)| it.uid != pod.uid || it.marks != pod.marks) {
            self.warn(&pod, object.metadata.annotation(DO_NOT_DISRUPT).unwrap_or_default());
        }
    }

    fn delete(&self, json: &str) {
        if let Ok(Named { metadata }) = serde_json::from_str(json) {
            let name = PodName::new(&metadata.namespace, &metadata.name);
            self.marked.invalidate(&name);
            self.plain.write().remove(&name);
        }
    }

    fn relisted(&self) {
        let listing = self.listing.load(Ordering::Relaxed);
        self.plain.write().retain(|_, (_, seen)| *seen == listing);
        let unseen = self.marked.iter().filter(|(_, (_, seen))| *seen != listing);
        for name in unseen.map(|(name, _)| name).collect::<Vec<_>>() {
            self.marked.invalidate(&*name);
        }
        self.marked.run_pending_tasks();
    }
}
