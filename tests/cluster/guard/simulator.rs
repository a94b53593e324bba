//! The simulated kubelet, which the other tests rest on.

use serde_json::json;

use crate::harness::{Cluster, until};

#[tokio::test]
async fn simulated_pods_are_scheduled_run_finish_and_go() {
    let cluster = Cluster::full().await;
    let _kubelets = cluster.kubelets();
    let admin = &cluster.admin;
    admin.add_node("a").await;
    admin.add_pod("short", "", json!({"holdfast.dev/sim-run-for": "1s"})).await;
    admin.add_pod("long", "", json!({})).await;
    for (name, phase) in [("short", "Succeeded"), ("long", "Running")] {
        until(phase, async || admin.pod(name).await.ok()["status"]["phase"] == phase).await;
    }
    admin.evict("long").await.ok();
    until("the evicted pod is gone", async || admin.pod("long").await.code == 404).await;
}
