//! Carries one decision out: reads what it needs, writes its claim, and judges again if the claim
//! loses.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::sync::Mutex;

use super::review::Question;
use super::rules::TIMEOUT_SECONDS;
use crate::cluster::lookup::Lookup;
use crate::cluster::rest::ApiError;
use crate::guard::claim::{ARRIVING, Claim, EVICTING_UNTIL};
use crate::guard::facts::PodName;
use crate::guard::known::{Known, Source};
use crate::guard::verdict::Verdict;
use crate::guard::{self, Context, Request};

/// The answer must come before the API server gives up, or a rule that fails open would admit.
const DEADLINE: Duration = Duration::from_secs(TIMEOUT_SECONDS - 2);
const TURNS: usize = 256;

pub struct Judge {
    pub lookup: Arc<Lookup>,
    conflicts: Counter,
    /// Claims on one node take turns within a replica, so that a burst of bindings does not spend
    /// its time on conflicts. Safety does not rest on this.
    turns: Vec<Mutex<()>>,
}

impl Judge {
    pub fn new(lookup: Arc<Lookup>, conflicts: Counter) -> Self {
        Self { lookup, conflicts, turns: (0..TURNS).map(|_| Mutex::new(())).collect() }
    }

    pub async fn decide(&self, question: &Question, exempt: bool) -> Verdict {
        let mut known = Known::default();
        let attempt = tokio::time::timeout(DEADLINE, self.try_decide(question, exempt, &mut known));
        let error = match attempt.await.unwrap_or(Err(ApiError::Timeout)) {
            Ok(verdict) => return verdict,
            Err(error) => error,
        };
        tracing::warn!(%error, "cannot judge a request");
        let cx = Context { policy: &self.lookup.policy, now: Timestamp::now(), exempt };
        let cache = &self.lookup.cache;
        let pod = |name: &PodName| {
            known.pods.get(name).and_then(|it| it.0.clone()).or_else(|| cache.pod(name))
        };
        guard::undetermined::judge(
            &question.request,
            pod,
            |name| cache.node(name),
            error.to_string(),
            cx,
        )
    }

    async fn try_decide(
        &self,
        question: &Question,
        exempt: bool,
        known: &mut Known,
    ) -> Result<Verdict, ApiError> {
        let judge = |known: &Known| {
            let cx = Context { policy: &self.lookup.policy, now: Timestamp::now(), exempt };
            guard::judge(&question.request, known, cx)
        };
        let mut floor = Source::Cache;
        let mut turn = None;
        loop {
            let decision = self.lookup.settle(known, floor, judge).await?;
            let Some(claim) = decision.claim else { return Ok(decision.verdict) };
            let written = match claim {
                _ if question.dry_run => {
                    // No write will test what the cache said, so a live read must.
                    floor == Source::Live
                }
                Claim::Evicting { pod, version, until } => {
                    let claim = json!({EVICTING_UNTIL: until});
                    self.lookup.annotate_pod(&pod, &version, claim).await?.is_some()
                }
                Claim::Arriving { node, .. } if turn.is_none() => {
                    let index = rustc_hash::FxBuildHasher.hash_one(&node) as usize % TURNS;
                    turn = Some(self.turns[index].lock().await);
                    known.node = None;
                    continue;
                }
                Claim::Arriving { node, version, arrivals } => {
                    let claim = json!({ARRIVING: serde_json::to_string(&arrivals)?});
                    self.lookup.annotate_node(&node, Some(&version), claim).await?.is_some()
                }
            };
            if written {
                return Ok(decision.verdict);
            }
            self.conflicts.inc_by((!question.dry_run).into());
            floor = Source::Live;
            known.node = None;
            if matches!(question.request, Request::Evict { .. }) {
                known.pods.clear();
            }
        }
    }
}
