//! What a workload costs as launched, and once consolidation has done what it can.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::json;

use crate::arena::{Arena, POOL, Side};
use crate::harness::pools::POOLS;
use crate::inputs;
use crate::results::Results;

const MEAN_LAUNCHED: &str = "Cost as launched, mean of three workloads, % of Karpenter's";
pub const MEAN_SETTLED: &str = "Settled cost, mean of three workloads, % of Karpenter's";
/// Each with the share of its pods that is run, so that Karpenter settles within minutes.
const WORKLOADS: [(&str, &str, u32); 3] = [
    ("Alibaba without GPUs", "pods-alibaba-2023-cpu.csv", 4),
    ("Alibaba", "pods-alibaba-2023.csv", 32),
    ("Services", "pods-services.csv", 4),
];
/// Longer than either side leaves a node alone after moving pods to it.
const QUIET: Duration = Duration::from_secs(40);

const CLUSTERS_AT_ONCE: usize = 7;

pub async fn run(rounds: usize, results: &mut Results) {
    // Nothing here is timed and most of it is waiting, so only the launches take turns.
    let turn = &tokio::sync::Mutex::new(());
    let trial = async |side: Side, (title, file, stride): (&str, &str, u32)| {
        let shapes = inputs::workload(file, stride);
        let pods = shapes.iter().map(|it| it.replicas as usize).sum();
        let launching = turn.lock().await;
        let arena = Arena::start(side, &inputs::ec2(&shapes)).await;
        arena.launch(&shapes, json!({"disruption": {"consolidateAfter": "Never"}})).await;
        drop(launching);
        let launched = arena.settle(pods, Duration::from_secs(5)).await.cost;
        arena.patch(POOLS, POOL, json!({"disruption": {"consolidateAfter": "0s"}})).await;
        let settled = arena.settle(pods, QUIET).await.cost;
        let figures = [launched, settled, arena.moved(pods)];
        println!("  {side:?} has settled on {title}: {figures:.1?}");
        (side, format!("{title}, {pods} pods"), figures)
    };
    let sides: Vec<_> = Side::controllers().collect();
    let all =
        sides.iter().flat_map(|side| (0..rounds).flat_map(|_| WORKLOADS.map(|it| (*side, it))));
    let trials = all.enumerate().map(async |(at, (side, it))| (at, trial(side, it).await));
    let outcomes: BTreeMap<_, _> =
        futures::stream::iter(trials).buffer_unordered(CLUSTERS_AT_ONCE).collect().await;
    let outcomes: Vec<_> = outcomes.into_values().collect();
    for (side, title, figures) in &outcomes {
        let measures = ["USD/h as launched", "USD/h settled", "pods moved"];
        for (measure, figure) in measures.into_iter().zip(figures) {
            results.add(&format!("{title}: {measure}"), *side, *figure);
        }
    }
    // Karpenter's rounds come first, and each side's round is set against the same one of those.
    let rounds: Vec<_> = outcomes.chunks(WORKLOADS.len()).collect();
    for (own, theirs) in rounds.iter().zip(rounds[..rounds.len() / sides.len()].iter().cycle()) {
        for (measure, at) in [(MEAN_LAUNCHED, 0), (MEAN_SETTLED, 1)] {
            let percents = own.iter().zip(*theirs).map(|(own, its)| own.2[at] / its.2[at] * 100.0);
            results.add(measure, own[0].0, percents.sum::<f64>() / WORKLOADS.len() as f64);
        }
    }
}
