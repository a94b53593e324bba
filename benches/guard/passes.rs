//! Admission's latency while the same process examines 5,000 nodes for consolidation.
//!
//! The cluster is replayed and takes no writes, so the pool's budget is zero: every node is
//! appraised, and none is removed.

use std::time::{Duration, Instant};

use axum::routing::any;
use serde_json::{Value, json};

use crate::harness::pools::*;
use crate::harness::tls::{Registered, Tls};
use crate::harness::{Cluster, Guard, Tap, catalog, mebibytes, within};
use crate::replay::{self, NODES, PODS, POOL};
use crate::{percentile, reviews, timed};

const PASSES: &str = "karpenter_voluntary_disruption_decision_evaluation_duration_seconds";
const COUNT: usize = 12;
const PATIENCE: Duration = Duration::from_secs(600);

pub async fn run() {
    let cluster = Cluster::bare().await;
    cluster.define_pools().await;
    let frozen = json!({"disruption": {"budgets": [{"nodes": "0"}]}});
    cluster.admin.post(CLASSES, &ours("SimNodeClass", POOL, &Value::Null)).await.ok();
    cluster.admin.post(POOLS, &node_pool(POOL, SIM_CLASS, &frozen)).await.ok();
    let routes = axum::Router::new()
        .route("/api/v1/pods", replay::once(PODS, replay::pod))
        .route("/api/v1/nodes", replay::once(NODES, replay::node))
        .route(CLAIMS, replay::once(NODES, replay::claim))
        .route(INSTANCES, replay::once(NODES, replay::instance))
        .route(&format!("{CLAIMS}/{{*name}}"), any(std::future::pending::<()>));
    let tap = Tap::replaying(&cluster, &cluster.admin, routes).await;
    let catalog = cluster.catalog_flag(&catalog::linear(400));
    let flags = ["--provider=sim", "--external-kubelets", &catalog];
    let guard = Guard::spawn(&cluster, &tap.kubeconfig, None, &flags);
    let count = async || guard.metric(&format!("{PASSES}_count")).await;
    let sum = async || guard.metric(&format!("{PASSES}_sum")).await;
    within(PATIENCE, "a pass has run", async || (count().await > 0.0).then_some(())).await;

    let registered = Registered::read(&cluster.admin).await;
    let mut connection =
        Tls::trusting(&registered.authorities, None).connect(guard.port).await.unwrap();
    let path = format!("{}/evict", registered.prefix);
    let review = reviews::eviction("team-0", name(&replay::pod(0)));
    let (mut calls, mut passes, mut last) = (Vec::new(), Vec::new(), sum().await);
    while passes.len() < COUNT {
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let refusal = async {
                let (_, body) = connection.send("POST", &path, "", review.clone()).await.unwrap();
                assert!(str::from_utf8(&body).unwrap().contains("is held"));
            };
            calls.push((Instant::now(), timed(refusal).await));
        }
        let total = sum().await;
        if total > last {
            passes.push(Instant::now() - Duration::from_secs_f64(total - last)..Instant::now());
            // A change brings the next pass forward.
            let touch = json!({"metadata": {"annotations": {"pass": passes.len().to_string()}}});
            cluster.admin.patch("/api/v1/namespaces/default", &touch).await.ok();
        }
        last = total;
    }
    let mut lengths: Vec<_> = passes.iter().map(|pass| pass.end - pass.start).collect();
    let (pass, peak) = (percentile(&mut lengths, 50), mebibytes(&guard.process, "VmHWM"));
    println!("  a pass takes {pass:.0?}, its snapshot included; {peak:.0} MiB at the peak");
    for (when, during) in [("between", false), ("during", true)] {
        let matches = |at: &Instant| passes.iter().any(|pass| pass.contains(at)) == during;
        let mut times: Vec<_> = calls.iter().filter(|it| matches(&it.0)).map(|it| it.1).collect();
        let [p50, p99] = [50, 99].map(|percent| percentile(&mut times, percent));
        println!("  {} refusals {when} passes: p50 {p50:.2?}, p99 {p99:.2?}", times.len());
    }
}
