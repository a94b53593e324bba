//! What every replica does unasked. Each write is conditional, so replicas need no leader.

use std::time::Duration;

use futures::StreamExt;
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Setup;
use crate::cluster::events::{Event, Recorder, Subject};
use crate::cluster::lookup::pod_path;
use crate::guard::facts::PodFacts;
use crate::guard::lease;

const TICK: Duration = Duration::from_millis(500);
/// A longer gap between ticks means that the process was frozen, and served nobody.
const FROZEN_AFTER: SignedDuration = SignedDuration::from_secs(3);
const AT_ONCE: usize = 8;

pub async fn end_lapsed_leases(setup: Setup, events: Recorder) {
    let lookup = &setup.lookup;
    let mut last_trouble = Timestamp::now();
    loop {
        let before = Timestamp::now();
        tokio::time::sleep(TICK).await;
        let now = Timestamp::now();
        let reachable_since = setup.standing.borrow().reachable_since;
        if now.duration_since(before) > FROZEN_AFTER || !lookup.cache.pods_fresh() {
            last_trouble = now;
        }
        let Some(working_since) = reachable_since.map(|it| it.max(last_trouble)) else { continue };

        let lapsed = lookup.cache.marked_pods().into_iter().filter_map(|pod| {
            let change = lease::release(&pod, |_, lease| lease.lapsed(working_since, now))?;
            pod.alive().then_some((pod, change))
        });
        let lapsed: Vec<_> = lapsed.collect();
        let events = &events;
        futures::stream::iter(lapsed)
            .for_each_concurrent(AT_ONCE, |(pod, change)| async move {
                match lookup.annotate_pod(&pod.name, &pod.version, change).await {
                    Ok(Some(_)) => {
                        tell(events, &pod, "HoldLapsed", "a hold was not renewed in time")
                    }
                    Ok(None) => {}
                    Err(error) => tracing::warn!(pod = %pod.name, %error, "cannot end a lease"),
                }
            })
            .await;
    }
}

/// Karpenter's drain skips held pods even when their node is being reclaimed, and they would die
/// with no SIGTERM.
pub async fn last_call(setup: Setup, events: Recorder) {
    let (lookup, events) = (&setup.lookup, &events);
    loop {
        tokio::time::sleep(TICK * 2).await;
        let mut due = lookup.cache.marked_pods();
        due.retain(|pod| {
            let node = pod.node.as_ref().and_then(|name| lookup.cache.node(name));
            node.is_some_and(|node| lease::last_call(pod, &node, setup.context()))
        });
        futures::stream::iter(due)
            .for_each_concurrent(AT_ONCE, |pod| async move {
                let eviction = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": pod.name.name()},
                    "deleteOptions": {"preconditions": {"uid": pod.uid}},
                });
                let path = format!("{}/eviction", pod_path(&pod.name));
                match lookup.rest.send(Method::POST, &path, Some(&eviction)).await {
                    Ok(_) => {
                        tell(events, &pod, "LastCall", "evicted: its node is about to be lost")
                    }
                    // A disruption budget's refusal has its own record.
                    Err(error) if [404, 409, 429].into_iter().any(|code| error.is(code)) => {}
                    Err(error) => tracing::warn!(pod = %pod.name, %error, "last call failed"),
                }
            })
            .await;
    }
}

fn tell(events: &Recorder, pod: &PodFacts, reason: &'static str, message: &str) {
    let subject = Subject::pod(&pod.name, &pod.uid);
    events.publish(Event { subject, warning: true, reason, message: message.to_owned() });
}
