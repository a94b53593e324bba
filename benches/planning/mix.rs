//! Planning speed on the pod mix and catalog of Karpenter's scheduling benchmark.

use std::sync::Arc;

use fastrand::Rng;

use crate::model::instance::Price;
use crate::model::labels::{HOSTNAME, ZONE};
use crate::model::pod::{Pod, PodSpec};
use crate::model::pool::Pool;
use crate::model::resources::Resources;
use crate::scheduling::schedule;
use crate::scheduling::testing::*;

pub fn run() -> bool {
    let times = [2_000, 5_000, 20_000].map(|count| {
        let snapshot = cluster(vec![linear_pool()], pods(count));
        let (plan, time) = crate::timed(|| schedule(&snapshot, NOW));
        assert!(plan.unschedulable.is_empty());
        let rate = count as f64 / time.as_secs_f64();
        println!(
            "  {count:>6} pods: {time:>8.1?}, {rate:>7.0} pods/s, {} nodes, {}",
            plan.nodes.len(),
            plan.hourly_cost()
        );
        time
    });
    crate::scales(times[0], times[2])
}

/// 400 types of 1 to 400 CPUs, each CPU with 2 GiB, ten pods and the same price.
pub fn linear_pool() -> Pool {
    let sized = |cpus: i64| {
        let mut machine = machine(&format!("x.{cpus}"), cpus, cpus * 2, 0);
        machine.allocatable =
            Resources::new(cpus * 1000 - 100, cpus * 2 * GIB - (10 << 20), cpus * 10);
        machine
            .offerings
            .iter_mut()
            .for_each(|offering| offering.price = Price(cpus * 314_748_365));
        machine
    };
    Pool {
        name: "default".into(),
        instance_types: Arc::new((1..=400).map(sized).collect()),
        ..Pool::default()
    }
}

pub fn random_size(rng: &mut Rng) -> PodSpec {
    let cpu = [100, 250, 500, 1000, 1500][rng.usize(..5)];
    let mib = [100, 256, 512, 1024, 2048, 4096][rng.usize(..6)];
    PodSpec { requests: Resources::new(cpu, mib << 20, 1), ..PodSpec::default() }
}

/// Equal fifths: plain, zone spread, hostname spread, zone affinity and hostname anti-affinity.
/// Labels and selectors are drawn apart, and no two pods share an allocation.
fn pods(count: usize) -> Vec<Arc<Pod>> {
    let mut rng = Rng::with_seed(42);
    let pod = |at: usize| {
        let mut spec = random_size(&mut rng);
        let (mut app, selected) =
            (format!("label-{}", rng.u8(..7)), format!("label-{}", rng.u8(..7)));
        match at * 5 / count {
            0 => {}
            1 => spec.spread.push(spread(&selected, ZONE)),
            2 => spec.spread.push(spread(&selected, HOSTNAME)),
            3 => {
                app = format!("affine-{app}");
                spec.affinity.push(term(&app, ZONE));
            }
            _ => {
                app = "nginx".to_owned();
                spec.anti_affinity.push(term(&app, HOSTNAME));
            }
        }
        Arc::new(Pod { name: format!("pod-{at}"), ..(*replicas(&app, 1, spec)[0]).clone() })
    };
    (0..count).map(pod).collect()
}
