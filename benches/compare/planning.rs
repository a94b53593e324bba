//! Pods planned a second, on the pod mix and the 400 types of Karpenter's scheduling benchmark.
//!
//! Each program starts on a cluster whose pods all wait, and reports the time of its first pass.
//! A policy refuses NodeClaims, so every round meets the same cluster.

use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::arena::{self, Side};
use crate::harness::catalog::{self, Machine};
use crate::harness::objects::{PODS, merged};
use crate::harness::pools::*;
use crate::harness::{Api, Cluster, karpenter, within};
use crate::results::Results;

pub const SIZES: [usize; 2] = [5_000, 20_000];
const PATIENCE: Duration = Duration::from_secs(600);

pub fn measure(pods: usize) -> String {
    format!("Pods planned a second, of {},000", pods / 1000)
}

pub async fn run(rounds: usize, results: &mut Results) {
    let (cluster, machines) = (Cluster::bare().await, catalog::linear(400));
    cluster.define_pools().await;
    refuse_claims(&cluster.admin).await;
    for side in Side::controllers() {
        side.add_pool(&cluster.admin, &format!("{side:?}").to_lowercase(), Value::Null).await;
    }
    let mut created = 0;
    for size in SIZES {
        let create = |number| add_waiting_pod(&cluster.admin, number);
        futures::stream::iter(created..size).for_each_concurrent(16, create).await;
        created = size;
        for side in (0..rounds).flat_map(|_| Side::controllers()) {
            let (planned, seconds) = match side {
                Side::Holdfast => holdfast(&cluster, &machines, size).await,
                _ => karpenter(&cluster, &machines).await,
            };
            println!("  {side:?} planned {planned} of {size} pods in {seconds:.3} s");
            results.add(&measure(size), side, (planned / seconds).round());
        }
    }
}

/// It stops after a minute, with the pods that it has planned by then.
async fn karpenter(cluster: &Cluster, machines: &[Machine]) -> (f64, f64) {
    let (process, _) = karpenter::start(cluster, &cluster.plane.kubeconfig(), machines).await;
    let first = async |message: &str| {
        within(PATIENCE, message, async || karpenter::said(&process, message).into_iter().next())
            .await
    };
    let planned = first("computed new nodeclaim(s) to fit pod(s)").await["pods"].as_f64().unwrap();
    let took = first("found provisionable pod(s)").await["duration"].take();
    (planned, took.as_str().unwrap().parse::<jiff::SignedDuration>().unwrap().as_secs_f64())
}

async fn holdfast(cluster: &Cluster, machines: &[Machine], pods: usize) -> (f64, f64) {
    let lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/holdfast-controller";
    cluster.admin.delete(lease).await;
    let serve = arena::holdfast(cluster, machines).await;
    let metric = async |name: &str| serve.metric(&format!("karpenter_scheduler_{name}")).await;
    let passes =
        async || Some(metric("scheduling_duration_seconds_count").await).filter(|it| *it > 0.0);
    assert_eq!(within(PATIENCE, "a pass has run", passes).await, 1.0);
    let seconds = metric("scheduling_duration_seconds_sum").await;
    assert_eq!(metric("queue_depth").await, pods as f64);
    (pods as f64 - metric("unschedulable_pods_count").await, seconds)
}

/// Equal fifths: plain, zone spread, hostname spread, zone affinity and hostname anti-affinity.
async fn add_waiting_pod(api: &Api, number: usize) {
    let mut rng = Rng::with_seed(number as u64);
    let cpu = format!("{}m", [100, 250, 500, 1000, 1500][rng.usize(..5)]);
    let memory = format!("{}Mi", [100, 256, 512, 1024, 2048, 4096][rng.usize(..6)]);
    let (own, other) = (format!("label-{}", rng.u8(..7)), format!("label-{}", rng.u8(..7)));
    let term = |key: &str, app: &str| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    let spread = |key: &str| {
        let rule = json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
        json!({"topologySpreadConstraints": [merged(term(key, &other), rule)]})
    };
    let (app, rules) = match number % 5 {
        0 => (own, json!({})),
        1 => (own, spread(ZONE_LABEL)),
        2 => (own, spread("kubernetes.io/hostname")),
        3 => {
            let app = format!("affine-{own}");
            let terms =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": [term(ZONE_LABEL, &app)]});
            (app, json!({"affinity": {"podAffinity": terms}}))
        }
        _ => ("nginx".to_owned(), apart("nginx")),
    };
    let name = format!("pod-{number}");
    let spec =
        merged(json!({"containers": [container(json!({"cpu": cpu, "memory": memory}))]}), rules);
    let metadata = json!({"name": name, "labels": {"app": app}});
    api.post(PODS, &json!({"metadata": metadata, "spec": spec})).await.ok();
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let status = json!({"status": {"conditions": [refused]}});
    api.patch(&format!("{PODS}/{name}/status"), &status).await.ok();
}

/// It applies long before the pods have been created.
async fn refuse_claims(api: &Api) {
    let rule = json!({
        "apiGroups": ["karpenter.sh"], "apiVersions": ["*"],
        "operations": ["CREATE"], "resources": ["nodeclaims"],
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": "no-claims", "validationActions": ["Deny"]});
    for (plural, spec) in [("policies", policy), ("policybindings", binding)] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{plural}");
        api.post(&path, &json!({"metadata": {"name": "no-claims"}, "spec": spec})).await.ok();
    }
}
