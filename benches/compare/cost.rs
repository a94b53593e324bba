//! What a workload costs as launched, and once consolidation has done what it can.

use std::time::Duration;

use serde_json::json;

use crate::arena::{Arena, POOL, Side};
use crate::harness::pools::POOLS;
use crate::inputs;
use crate::results::Results;

pub const MEAN_SETTLED: &str = "Settled cost, mean of three workloads, % of Karpenter's";
/// Each with the share of its pods that is run, so that Karpenter settles within minutes.
const WORKLOADS: [(&str, &str, u32); 3] = [
    ("Alibaba without GPUs", "pods-alibaba-2023-cpu.csv", 4),
    ("Alibaba", "pods-alibaba-2023.csv", 32),
    ("Services", "pods-services.csv", 4),
];
/// Karpenter's poll and its validation, and some to spare.
const QUIET: Duration = Duration::from_secs(60);

pub async fn run(rounds: usize, results: &mut Results) {
    let machines = &inputs::ec2();
    // Nothing here is timed and most of it is waiting, so only the launches take turns.
    let turn = &tokio::sync::Mutex::new(());
    let trial = async |side: Side, (title, file, stride): (&str, &str, u32)| {
        let shapes = inputs::workload(file, stride);
        let pods = shapes.iter().map(|it| it.replicas as usize).sum();
        let launching = turn.lock().await;
        let arena = Arena::start(side, machines).await;
        arena.launch(&shapes, json!({"disruption": {"consolidateAfter": "Never"}})).await;
        drop(launching);
        let launched = arena.settle(pods, Duration::from_secs(5)).await.cost;
        arena.patch(POOLS, POOL, json!({"disruption": {"consolidateAfter": "0s"}})).await;
        let settled = arena.settle(pods, QUIET).await.cost;
        (side, format!("{title}, {pods} pods"), [launched, settled, arena.moved(pods)])
    };
    for _ in 0..rounds {
        let trials = Side::controllers().flat_map(|side| WORKLOADS.map(|it| trial(side, it)));
        let outcomes = futures::future::join_all(trials).await;
        for (side, title, figures) in &outcomes {
            let measures = ["USD/h as launched", "USD/h settled", "pods moved"];
            for (measure, figure) in measures.into_iter().zip(figures) {
                results.add(&format!("{title}: {measure}"), *side, *figure);
            }
        }
        for side in Side::controllers() {
            let own = outcomes.iter().filter(|it| it.0 == side);
            let percents = own.zip(&outcomes).map(|(own, first)| own.2[1] / first.2[1] * 100.0);
            results.add(MEAN_SETTLED, side, percents.sum::<f64>() / WORKLOADS.len() as f64);
        }
    }
}
