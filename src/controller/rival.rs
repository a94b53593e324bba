//! Keeps the controller still while another autoscaler manages the same nodes.
//!
//! The other's Lease may be in any namespace. As in the election, it is held until it has not
//! changed for its whole duration by this replica's own clock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use crate::cluster::events::{Event, Recorder, Subject};
use crate::cluster::rest::{ApiError, Rest, escape};
use crate::cluster::table;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
/// No clock is this wrong. Without it, a Lease that was left behind would delay every new leader.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(15);

pub struct Rival {
    rest: Rest,
    lease: Option<&'static str>,
    /// By UID: the last version, and when it was first seen unless it was abandoned by then.
    seen: HashMap<Option<String>, (Option<String>, Option<Instant>)>,
}

impl Rival {
    pub fn new(rest: Rest, lease: Option<&'static str>) -> Self {
        Self { rest, lease, seen: HashMap::new() }
    }

    /// Waits until nobody is known to hold the Lease.
    pub async fn gone(&mut self, recorder: &Recorder) {
        let mut complained: Option<Instant> = None;
        loop {
            let cause = match self.held().await {
                Ok(None) => return,
                Ok(Some(lease)) => {
                    let event = standing_by(&lease);
                    recorder.publish(event.clone());
                    event.message
                }
                Err(error) => format!("Cannot tell whether Karpenter runs: {error}"),
            };
            if complained.is_none_or(|at| at.elapsed() > COMPLAIN_EVERY) {
                tracing::warn!(cause, "the controller stands by");
                complained = Some(Instant::now());
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Waits until somebody holds it. An API server that is away ends the term by itself.
    pub async fn back(&mut self) {
        while !matches!(self.held().await, Ok(Some(_))) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn held(&mut self) -> Result<Option<Lease>, ApiError> {
        let Some(name) = self.lease else { return Ok(None) };
        let mut leases = leases(&self.rest, name).await?;
        leases.retain(|lease| {
            let Some(spec) = &lease.spec else { return false };
            let age = spec.renew_time.as_ref().map(|at| Timestamp::now().duration_since(at.0));
            let recent = age.is_none_or(|age| age < ABANDONED_AFTER);
            let first = (lease.resource_version(), recent.then(Instant::now));
            let (version, since) = self.seen.entry(lease.uid()).or_insert(first);
            if *version != lease.resource_version() {
                (*version, *since) = (lease.resource_version(), Some(Instant::now()));
            }
            let seconds = spec.lease_duration_seconds.unwrap_or(15).unsigned_abs();
            spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
                && since.is_some_and(|it| it.elapsed() < Duration::from_secs(seconds.into()))
        });
        Ok(leases.pop())
    }
}

/// Those of this name, in every namespace.
pub async fn leases(rest: &Rest, name: &str) -> Result<Vec<Lease>, ApiError> {
    let selector = escape(&format!("metadata.name={name}"));
    rest.list(&format!("{}?fieldSelector={selector}", table::collection::<Lease>())).await
}

fn standing_by(lease: &Lease) -> Event {
    let (namespace, name) = (lease.namespace().unwrap_or_default(), lease.name_any());
    let message = format!(
        "Holdfast manages no node while Karpenter holds the Lease {namespace}/{name}. \
         Scale Karpenter to zero to hand over"
    );
    let uid = lease.uid().unwrap_or_default();
    let subject =
        Subject { api_version: "coordination.k8s.io/v1", kind: "Lease", namespace, name, uid };
    Event { subject, warning: true, reason: "StandingBy", message }
}
