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
/// `consolidateAfter`, and as long again.
const QUIET: Duration = Duration::from_secs(60);

pub async fn run(rounds: usize, results: &mut Results) {
    let shapes = &[(900, 3100), (3500, 28 << 10)].map(|(cpu_milli, memory_mib)| Shape {
        replicas: 500,
        cpu_milli,
        memory_mib,
        gpus: 0,
    });
    let machines = &inputs::ec2(shapes).into_iter().filter(|it| it.vcpu < 32).collect::<Vec<_>>();
    // Launching and scaling down keep the cores busy, so the trials take turns at those. What
    // follows is mostly waiting on timers.
    let turn = &tokio::sync::Mutex::new(());
    let trial = async |side: Side| {
        let busy = turn.lock().await;
        let arena = Arena::start(side, machines).await;
        arena.launch(shapes, json!({"disruption": {"consolidateAfter": "30s"}})).await;
        let (started, before, moved) = (Instant::now(), arena.cost(), arena.moved(1000));
        for app in ["app-0", "app-1"] {
            arena.patch(DEPLOYMENTS, app, json!({"replicas": 350})).await;
        }
        let pass_on = async move {
            tokio::time::sleep(QUIET).await;
            drop(busy);
        };
        let (settled, ()) = tokio::join!(arena.settle(700, QUIET), pass_on);
        let figures = [
            (TIME, (settled.at - started).as_secs_f64().round()),
            (MOVED, arena.moved(1000) - moved),
            ("1,000 pods to 700: USD/h before", before),
            ("1,000 pods to 700: USD/h after", settled.cost),
            (MEMORY, arena.peak_mebibytes()),
            (CPU, settled.cpu_seconds),
        ];
        println!("  {side:?} has settled: {:.1?}", figures.map(|it| it.1));
        (side, figures)
    };
    let trials = Side::controllers().flat_map(|side| (0..rounds).map(move |_| side)).map(trial);
    for (side, figures) in futures::future::join_all(trials).await {
        figures.into_iter().for_each(|(measure, figure)| results.add(measure, side, figure));
    }
}
