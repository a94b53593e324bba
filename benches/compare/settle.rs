//! 1,000 pods scale down to 700. The pods and the pool's settings are those of the basic scenario
//! of Karpenter's own performance suite.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::arena::{Arena, Side};
use crate::harness::pools::DEPLOYMENTS;
use crate::inputs::{self, Shape};
use crate::results::Results;

pub const TIME: &str = "1,000 pods to 700: seconds to settle";
pub const MOVED: &str = "1,000 pods to 700: pods moved";
pub const MEMORY: &str = "1,000 pods to 700: peak memory, MiB";
pub const CPU: &str = "1,000 pods to 700: CPU seconds";
/// `consolidateAfter`, Karpenter's poll and its validation, and some to spare.
const QUIET: Duration = Duration::from_secs(70);

pub async fn run(rounds: usize, results: &mut Results) {
    let mut machines = inputs::ec2();
    machines.retain(|it| it.vcpu < 32);
    let shapes = [(900, 3100), (3500, 28 << 10)].map(|(cpu_milli, memory_mib)| Shape {
        replicas: 500,
        cpu_milli,
        memory_mib,
        gpus: 0,
    });
    for side in (0..rounds).flat_map(|_| Side::controllers()) {
        let arena = Arena::start(side, &machines).await;
        arena.launch(&shapes, json!({"disruption": {"consolidateAfter": "30s"}})).await;
        let (started, before, moved) = (Instant::now(), arena.cost(), arena.moved(1000));
        for app in ["app-0", "app-1"] {
            arena.patch(DEPLOYMENTS, app, json!({"replicas": 350})).await;
        }
        let settled = arena.settle(700, QUIET).await;
        results.add(TIME, side, (settled.at - started).as_secs_f64().round());
        results.add(MOVED, side, arena.moved(1000) - moved);
        results.add("1,000 pods to 700: USD/h before", side, before);
        results.add("1,000 pods to 700: USD/h after", side, settled.cost);
        results.add(MEMORY, side, arena.peak_mebibytes());
        results.add(CPU, side, settled.cpu_seconds);
    }
}
