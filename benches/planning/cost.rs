//! The cost of plans for three workloads on EC2's catalog, against their lower bounds.
//!
//! The files are not part of the repository. `HOLDFAST_FIXTURES` names the folder that has them
//! under `data/`. A bound is the optimum of a linear program that may buy fractions of nodes.

use std::path::PathBuf;
use std::sync::Arc;

use crate::catalog;
use crate::model::labels::{ARCH, Operator, Requirement};
use crate::model::pod::PodSpec;
use crate::model::resources::Resources;
use crate::scheduling::schedule;
use crate::scheduling::testing::*;

const WORKLOADS: [(&str, f64, f64); 3] = [
    ("pods-alibaba-2023-cpu", 781.11, 1.03),
    ("pods-alibaba-2023", 7045.84, 1.07),
    ("pods-services", 107.39, 1.04),
];

pub fn run() -> bool {
    let Some(folder) = std::env::var_os("HOLDFAST_FIXTURES").map(PathBuf::from) else {
        println!("  left out: HOLDFAST_FIXTURES is not set");
        return true;
    };
    let read = |name: &str| std::fs::read(folder.join(format!("data/{name}.csv"))).expect(name);
    let entries = catalog::read(&read("ec2-us-east-1")).expect("a catalog");
    let mut pool = pool("default");
    pool.instance_types = Arc::new(catalog::simulate(entries, &ZONES.map(String::from)));
    pool.template.requirements.extend([
        Requirement::equals(ARCH, "amd64"),
        Requirement::new(
            "karpenter.k8s.aws/instance-category",
            Operator::In,
            ["c", "m", "r", "g", "p"],
        ),
        Requirement::new("karpenter.k8s.aws/instance-generation", Operator::Gt, ["2"]),
    ]);

    let met = WORKLOADS.map(|(name, bound, target)| {
        let mut snapshot = cluster(vec![pool.clone()], Vec::new());
        for (at, row) in csv::Reader::from_reader(&read(name)[..]).deserialize().enumerate() {
            let (count, millicpus, mib, gpus): (usize, i64, i64, i64) = row.expect("four numbers");
            let mut requests = Resources::new(millicpus, mib << 20, 1);
            requests.set("nvidia.com/gpu", gpus);
            snapshot.pending.extend(replicas(&format!("shape{at}"), count, PodSpec { requests, ..PodSpec::default() }));
        }
        let (plan, time) = crate::timed(|| schedule(&snapshot, NOW));
        check::plan(&snapshot, &plan);
        let ratio = plan.hourly_cost().dollars() / bound;
        println!(
            "  {name}: {} pods on {} nodes in {time:.1?}, {}, {ratio:.4} times the bound (target: {target})",
            snapshot.pending.len(),
            plan.nodes.len(),
            plan.hourly_cost()
        );
        plan.unschedulable.is_empty() && ratio <= target
    });
    !met.contains(&false)
}
