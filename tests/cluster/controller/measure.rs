//! Measurements on the real control plane. They print figures, and `make measure` runs them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::journal::Journal;
use super::site::*;
use crate::harness::objects::{PODS, held};
use crate::harness::within;

/// The linear program's bound for `pods-services.csv`, in dollars an hour.
const BOUND: f64 = 107.39;
const PATIENCE: Duration = Duration::from_secs(1200);
const DECISIONS: &str = "karpenter_voluntary_disruption_decisions_total";
const PASSES: &str = "karpenter_voluntary_disruption_decision_evaluation_duration_seconds";

#[tokio::test]
#[ignore = "a measurement of several minutes"]
async fn settled_cost_and_admission_latency() {
    let (Some(catalog), Some(workload)) =
        (fixture("data/ec2-us-east-1.csv"), fixture("data/pods-services.csv"))
    else {
        return;
    };
    let site = Site::with(&["--provider=sim", &format!("--catalog={}", catalog.display())]).await;
    let requirements = json!([
        is("karpenter.sh/capacity-type", &["on-demand"]),
        is("kubernetes.io/arch", &["amd64"]),
        is("karpenter.k8s.aws/instance-category", &["c", "m", "r", "g", "p"]),
        {"key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["2"]},
    ]);
    let spec = json!({"template": {"spec": {"requirements": requirements}}, "disruption": {"budgets": [{"nodes": "10%"}]}});
    let pool = site.pool("services", json!({"pool": spec})).await;
    let pods = Journal::start(&site.api, PODS).await;

    let (started, mut wanted) = (Instant::now(), 0);
    for (index, row) in csv::Reader::from_path(workload).unwrap().deserialize().enumerate() {
        let (replicas, cpu, memory, _gpus): (u32, u32, u32, u32) = row.unwrap();
        let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        let spec = json!({"containers": [container(requests)]});
        site.api
            .post(DEPLOYMENTS, &deployment(&format!("service-{index}"), replicas, spec))
            .await
            .ok();
        wanted += replicas as usize;
    }
    let report = async |stage: &str| {
        let instances = pool.instances().await;
        let cost: f64 = instances.iter().map(|it| it["spec"]["price"].as_f64().unwrap()).sum();
        let moved = pods.ever(|pod| !pod["metadata"]["deletionTimestamp"].is_null()).len();
        let (seconds, nodes, ratio) = (started.elapsed().as_secs(), instances.len(), cost / BOUND);
        eprintln!(
            "{stage} at {seconds} s: {nodes} nodes, ${cost:.2}/h, {ratio:.3}x the bound, {moved} pods moved"
        );
        ratio
    };
    within(PATIENCE, "every pod runs", async || (pods.count(is_running) >= wanted).then_some(()))
        .await;
    report("all running").await;
    within(PATIENCE, "nothing has changed for 20 passes", async || {
        let before = site.serve.metric(DECISIONS).await;
        site.passes(20).await;
        let leaving = pool.nodes().await.iter().any(|node| has_taint(node, DISRUPTED));
        let calm = !leaving && site.serve.metric(DECISIONS).await == before;
        report("now").await;
        (calm && pods.count(is_running) == wanted).then_some(())
    })
    .await;
    let ratio = report("settled").await;
    admission_latency(&site).await;
    assert!(ratio <= 1.15);
}

/// Refusals through the API server, apart by whether a pass ended while or just after they ran.
async fn admission_latency(site: &Site) {
    let node = name(&site.api.list(crate::harness::objects::NODES).await[0]).to_owned();
    site.api.add_pod("probe", &node, held()).await;
    let totals = async || {
        (
            site.serve.metric(&format!("{PASSES}_count")).await,
            site.serve.metric(&format!("{PASSES}_sum")).await,
        )
    };
    let (mut calls, mut passes) = (Vec::new(), Vec::new());
    let mut last = totals().await;
    while passes.len() < 60 {
        for _ in 0..5 {
            let started = Instant::now();
            assert_eq!(site.api.evict("probe").await.code, 429);
            calls.push((started, started.elapsed()));
        }
        let now = totals().await;
        if now.0 > last.0 {
            passes.push((Instant::now() - Duration::from_secs_f64(now.1 - last.1), Instant::now()));
            // A change brings the next pass forward.
            let touch: Value = json!({"pass": passes.len().to_string()});
            site.api.annotate("probe", touch).await.ok();
        }
        last = now;
    }
    let mean = passes.iter().map(|(from, to)| *to - *from).sum::<Duration>() / passes.len() as u32;
    for during in [false, true] {
        let overlaps = |at: &Instant| passes.iter().any(|(from, to)| (from..to).contains(&at));
        let mut times: Vec<_> =
            calls.iter().filter(|(at, _)| overlaps(at) == during).map(|it| it.1).collect();
        times.sort_unstable();
        let (p50, p99) = (times[times.len() / 2], times[times.len() * 99 / 100]);
        let when = if during { "during" } else { "between" };
        eprintln!(
            "{} refusals {when} passes of {mean:.0?}: p50 {p50:.1?}, p99 {p99:.1?}",
            times.len()
        );
    }
}
