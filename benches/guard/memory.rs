//! The guard's memory under bad requests, and with the cache of a very large cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::extract::Query;
use axum::routing::get;
use bytes::Bytes;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::objects::{held, merged, node, now, pod};
use crate::harness::tls::{Registered, Tls};
use crate::harness::{Cluster, Guard, Rig, Tap, within};
use crate::mebibytes;

pub async fn hostile() {
    let rig = Rig::start(1, &[]).await;
    let (registered, guard) = (Registered::read(&rig.admin).await, &rig.replicas[0]);
    let tls = Tls::trusting(&registered.authorities, None);
    let evict = format!("{}/evict", registered.prefix);
    let junk = Bytes::from(vec![b'['; 21 << 20]);
    let kinds = [(&*evict, 21 << 20), (&evict, 8 << 20), (&evict, 1000), ("/elsewhere", 1 << 20)];
    println!("  at the start: {:.1} MiB resident", mebibytes(&guard.process, "VmRSS"));
    for round in 1..=4 {
        for _ in 0..10 {
            let burst = kinds.iter().cycle().take(64);
            let burst = burst
                .map(|(path, size)| tls.send(guard.port, "POST", path, "", junk.slice(..*size)));
            assert!(join_all(burst).await.iter().all(|reply| !reply.succeeded()));
        }
        let [now, peak] = ["VmRSS", "VmHWM"].map(|field| mebibytes(&guard.process, field));
        println!(
            "  after {} bad requests: {now:.1} MiB resident, {peak:.1} MiB at the peak",
            round * 640
        );
    }
}

const PODS: usize = 150_000;
const NODES: usize = 5_000;
const PAGE: usize = 500;

fn node_name(number: usize) -> String {
    format!("ip-10-0-{}-{}.ec2.internal", number % NODES / 250, number % 250)
}

/// Workloads of 20 replicas. One pod in ten is held, and has labels of its own as a Job's does.
fn replayed_pod(number: usize) -> Value {
    let (workload, job) = (format!("workload-{}", number / 20), number.is_multiple_of(10));
    let uid = format!("{number:036}");
    let labels = json!({
        "app": workload, "app.kubernetes.io/name": workload, "app.kubernetes.io/managed-by": "Helm",
        "pod-template-hash": "7c9d6b5f4d", "batch.kubernetes.io/controller-uid": job.then_some(&uid),
    });
    let name = format!("{workload}-7c9d6b5f4d-{:05}", number % 20);
    let base = pod(&name, &node_name(number), if job { held() } else { json!({}) });
    merged(
        base,
        json!({
            "metadata": {"namespace": format!("team-{}", number / 1000), "uid": uid, "resourceVersion": "1234567890", "labels": labels},
            "spec": {"containers": [{"name": "main", "image": "job", "args": ["x".repeat(4000)]}]},
            "status": {"phase": "Running", "startTime": now(), "conditions": [{"type": "Ready", "status": "True"}]},
        }),
    )
}

fn replayed_node(number: usize) -> Value {
    merged(node(&node_name(number)), json!({"metadata": {"uid": format!("{number:036}")}}))
}

/// Lists `total` objects in pages. The first watch is told that it is too old, and relists.
fn replay(
    total: usize,
    object: fn(usize) -> Value,
    watches: Arc<AtomicUsize>,
) -> axum::routing::MethodRouter {
    get(async move |Query(query): Query<HashMap<String, String>>| {
        if query.contains_key("watch") {
            if watches.fetch_add(1, Ordering::Relaxed) > 0 {
                std::future::pending::<()>().await;
            }
            return r#"{"type":"ERROR","object":{"code":410}}"#.to_owned();
        }
        let from: usize = query["continue"].parse().unwrap_or(0);
        let next = if from + PAGE < total { (from + PAGE).to_string() } else { String::new() };
        let items: Vec<Value> = (from..from + PAGE).map(object).collect();
        json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": items}).to_string()
    })
}

pub async fn cache() {
    let cluster = Cluster::bare().await;
    let pod_watches = Arc::new(AtomicUsize::new(0));
    let routes = axum::Router::new()
        .route("/api/v1/pods", replay(PODS, replayed_pod, pod_watches.clone()))
        .route("/api/v1/nodes", replay(NODES, replayed_node, Arc::default()));
    let tap = Tap::replaying(&cluster, &cluster.admin, routes).await;
    let guard = Guard::spawn(&cluster, &tap.kubeconfig, None, &[]);
    let relisted = async || (pod_watches.load(Ordering::Relaxed) >= 2).then_some(());
    within(Duration::from_secs(600), "the pods are listed twice", relisted).await;
    assert_eq!(guard.metric("holdfast_held_pods").await, (PODS / 10) as f64);
    let [now, peak] = ["VmRSS", "VmHWM"].map(|field| mebibytes(&guard.process, field));
    println!(
        "  {PODS} pods and {NODES} nodes, listed twice: {now:.1} MiB resident, {peak:.1} MiB at the peak"
    );
}
