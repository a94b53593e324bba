//! CI jobs on nodes that keep drifting and being consolidated, and how many of them are killed.
//!
//! A warm runner is given a job only while it is not terminating, and annotates itself up to two
//! seconds later, as a hook that runs kubectl does. A third of the runners are under a
//! PodDisruptionBudget, which delays their evictions. Other jobs are pods of their own, annotated
//! from the start.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::arena::{Arena, POOL, Side};
use crate::harness::catalog;
use crate::harness::objects::{HOLD, NODES, PODS, held, merged, now};
use crate::harness::pools::*;
use crate::results::Results;

pub const KILLED: &str = "CI churn: jobs killed after an accepted hold";
const RUNNERS: [(&str, u32); 2] = [("free", 16), ("budgeted", 8)];
/// As many jobs at once as this are offered to each kind of runner, and as pods.
const STREAMS: [(&str, u64); 3] = [("free", 8), ("budgeted", 4), ("", 3)];
const LASTS: Duration = Duration::from_secs(180);
const DRIFT_EVERY: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Succeeded,
    /// The hold was refused, or its pod was gone, so the job can be queued again.
    Refused,
    /// The hold was accepted on a pod that was terminating already.
    Misled,
    Evicted,
}

pub async fn run(rounds: usize, results: &mut Results) {
    // Nothing is timed, and a busy control plane widens every race, so all trials run at once.
    let sides = Side::ALL.into_iter().filter(|side| side.takes_part());
    let trials = sides.flat_map(|side| (0..rounds).map(move |_| side));
    for (side, (outcomes, removed)) in
        join_all(trials.map(async |side| (side, round(side).await))).await
    {
        let count = |wanted| outcomes.iter().filter(|it| **it == wanted).count() as f64;
        results.add("CI churn: jobs", side, outcomes.len() as f64);
        results.add(KILLED, side, count(Outcome::Misled) + count(Outcome::Evicted));
        results.add("CI churn: of those, already terminating", side, count(Outcome::Misled));
        results.add("CI churn: holds refused", side, count(Outcome::Refused));
        results.add("CI churn: nodes removed", side, removed as f64);
    }
}

async fn round(side: Side) -> (Vec<Outcome>, usize) {
    let arena = &Arena::start(side, &catalog::linear(3)).await;
    arena.add_pool(json!({"disruption": {"budgets": [{"nodes": "30%"}]}})).await;
    let slow = json!({"metadata": {"annotations": {"holdfast.dev/sim-stop-after": "5s"}}});
    for (app, replicas) in RUNNERS {
        let runners =
            merged(deployment(app, replicas, spec()), json!({"spec": {"template": slow}}));
        arena.api.post(DEPLOYMENTS, &runners).await.ok();
    }
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}});
    let budget = json!({"metadata": {"name": "runners"}, "spec": budget});
    arena.api.post("/apis/policy/v1/namespaces/default/poddisruptionbudgets", &budget).await.ok();
    arena.has(RUNNERS.iter().map(|it| it.1 as usize).sum(), is_running).await;

    let (end, busy) = (Instant::now() + LASTS, &RefCell::new(HashSet::new()));
    let stream = async |app: &str, seed: u64| {
        let (mut rng, mut outcomes) = (Rng::with_seed(seed), Vec::new());
        while Instant::now() < end {
            sleep(Duration::from_millis(rng.u64(..2000))).await;
            outcomes.extend(match app {
                "" => own_pod(arena, &mut rng, end).await,
                app => on_runner(arena, &mut rng, app, busy).await,
            });
        }
        outcomes
    };
    let drift = async {
        for release in 0..LASTS.as_secs() / DRIFT_EVERY.as_secs() {
            let labels = json!({"release": release.to_string()});
            arena.patch(POOLS, POOL, json!({"template": {"metadata": {"labels": labels}}})).await;
            sleep(DRIFT_EVERY).await;
        }
    };
    let apps = STREAMS.iter().flat_map(|(app, count)| (0..*count).map(move |_| *app));
    let (outcomes, ()) = tokio::join!(join_all(apps.zip(1..).map(|it| stream(it.0, it.1))), drift);
    (outcomes.concat(), arena.nodes.ever(|_| true).len() - arena.nodes.count(|_| true))
}

/// Two fit on the largest node.
fn spec() -> Value {
    json!({"containers": [container(json!({"cpu": "1"}))]})
}

async fn on_runner(
    arena: &Arena,
    rng: &mut Rng,
    app: &str,
    busy: &RefCell<HashSet<String>>,
) -> Option<Outcome> {
    let mut idle = arena.pods.current();
    idle.retain(|it| {
        label(it, "app") == app && is_running(it) && !busy.borrow().contains(name(it))
    });
    let runner = name(rng.choice(&idle)?);
    busy.borrow_mut().insert(runner.to_owned());
    sleep(Duration::from_millis(rng.u64(..2000))).await;
    let answer = arena.api.annotate(runner, held()).await;
    let outcome = match answer.code {
        403 | 404 => Outcome::Refused,
        _ if !is_running(&answer.ok()) => Outcome::Misled,
        _ => work(arena, rng, runner).await,
    };
    arena.api.annotate(runner, json!({HOLD: null})).await;
    busy.borrow_mut().remove(runner);
    Some(outcome)
}

/// `None` if it did not start.
async fn own_pod(arena: &Arena, rng: &mut Rng, end: Instant) -> Option<Outcome> {
    let name = format!("job-{:016x}", rng.u64(..));
    let metadata = json!({"name": name, "annotations": held()});
    arena.api.post(PODS, &json!({"metadata": metadata, "spec": spec()})).await.ok();
    let started =
        || arena.pods.latest(&name).is_some_and(|it| it.0["status"]["phase"] != "Pending");
    crate::harness::within(LASTS * 2, "a job starts", async || {
        (started() || end < Instant::now()).then_some(())
    })
    .await;
    let outcome = if started() { Some(work(arena, rng, &name).await) } else { None };
    arena.api.remove_pod(&name).await;
    outcome
}

/// A job dies with its node too, whatever its pod still says.
async fn work(arena: &Arena, rng: &mut Rng, name: &str) -> Outcome {
    sleep(Duration::from_millis(rng.u64(2000..6000))).await;
    let read = async |path: String| {
        let answer =
            async || Some(arena.api.get(&path).await).filter(|it| [200, 404].contains(&it.code));
        crate::harness::eventually("the API server answers", answer).await
    };
    let pod = read(format!("{PODS}/{name}")).await.body;
    let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
    if is_running(&pod) && read(format!("{NODES}/{node}")).await.succeeded() {
        return Outcome::Succeeded;
    }
    let last = arena.pods.latest(name).map(|it| it.0).unwrap_or_default();
    let cause =
        &condition(if pod["spec"].is_null() { &last } else { &pod }, "DisruptionTarget")["reason"];
    println!("  {:?}: {name} was killed at {}; its DisruptionTarget is {cause}", arena.side, now());
    Outcome::Evicted
}
