//! No broken node stays, and a pool that keeps failing slows down.

use serde_json::{Value, json};

use super::site::*;
use crate::harness::objects::merged;
use crate::harness::{eventually, until};

#[tokio::test]
async fn liveness() {
    let site = Site::start().await;
    tokio::join!(
        nodes_that_are_never_ready_do_not_pile_up(&site),
        a_fault_times_out(
            &site,
            "unborn",
            "NeverLaunches",
            "launchTimeout",
            "no instance was launched"
        ),
        a_fault_times_out(
            &site,
            "silent",
            "NeverRegisters",
            "registrationTimeout",
            "did not register"
        ),
        a_startup_taint_that_stays_times_out(&site),
        an_instance_that_dies_while_booting_slows_its_pool(&site),
        a_slow_start_is_left_alone(&site),
        an_unready_node_is_repaired_unless_many_are(&site),
        leaks_and_orphans_are_collected(&site),
    );
}

fn impatient(timeout: &str) -> Value {
    json!({"liveness": {timeout: "2s", "initialBackoff": "2s"}})
}

async fn nodes_that_are_never_ready_do_not_pile_up(site: &Site) {
    let specs =
        json!({"class": {"fault": "NeverReady"}, "policy": impatient("initializationTimeout")});
    let pool = site.pool("dead", specs).await;
    pool.deploy(10, "1", apart("dead")).await;
    let mut pauses = Vec::new();
    for round in 1..=3 {
        let message = eventually(&format!("round {round} has failed"), async || {
            let message = pool.condition("NodeRegistrationHealthy", "False").await;
            message.contains(&format!("round {round},")).then_some(message)
        })
        .await;
        assert!(message.contains("not Ready"), "{message}");
        pauses.push(seconds(&json!(message.split(' ').nth(3))));
    }
    until("the fourth round starts", async || pool.launched().len() > 30).await;
    // Each round's instances came only after the pause that the round before had announced.
    let born: Vec<_> =
        pool.launched().iter().map(|it| seconds(&it["metadata"]["creationTimestamp"])).collect();
    for (round, (until, least)) in pauses.iter().zip([2, 4, 8]).enumerate() {
        assert!(born[(round + 1) * 10] >= *until, "{born:?} {pauses:?}");
        assert!(until - born[round * 10] >= 2 + least, "{born:?} {pauses:?}");
    }
    pool.scale(0).await;
    pool.is_gone().await;
    assert_eq!(site.instances.peak(|instance| pool.owns(instance)), 10);
}

async fn a_fault_times_out(site: &Site, name: &str, fault: &str, timeout: &str, words: &str) {
    let pool =
        site.pool(name, json!({"class": {"fault": fault}, "policy": impatient(timeout)})).await;
    pool.deploy(1, "1", json!({})).await;
    let message = pool.condition("NodeRegistrationHealthy", "False").await;
    assert!(message.contains(words), "{message}");
    pool.patch(POLICIES, json!({"liveness": {timeout: "10s"}})).await;
    pool.patch(CLASSES, json!({"fault": null})).await;
    pool.running(1).await;
    pool.condition("NodeRegistrationHealthy", "True").await;
    assert_eq!(site.instances.peak(|instance| pool.owns(instance)), 1);
}

fn with_startup_taint() -> Value {
    let taints = json!([{"key": "example.com/agent", "effect": "NoSchedule"}]);
    json!({"template": {"spec": {"startupTaints": taints, "expireAfter": "Never"}}})
}

async fn a_startup_taint_that_stays_times_out(site: &Site) {
    let specs = json!({"pool": with_startup_taint(), "policy": impatient("initializationTimeout")});
    let pool = site.pool("tainted", specs).await;
    pool.deploy(1, "1", json!({})).await;
    assert!(pool.condition("NodeRegistrationHealthy", "False").await.contains("example.com/agent"));
    until("it is retried", async || pool.launched().len() == 2).await;
    pool.scale(0).await;
    pool.is_gone().await;
    assert_eq!(site.instances.peak(|instance| pool.owns(instance)), 1);
}

async fn a_slow_start_is_left_alone(site: &Site) {
    let pool = site
        .pool("slow", json!({"pool": with_startup_taint(), "class": {"bootDelay": "3s"}}))
        .await;
    pool.deploy(1, "1", json!({})).await;
    let node = eventually("it registers", async || pool.nodes().await.pop()).await;
    site.passes(6).await;
    let report = site.explain(&["node", name(&node)]).await;
    assert!(
        report["state"] == "Starting" && report["detail"].to_string().contains("example.com/agent"),
        "{report}"
    );
    site.api.remove_taint(name(&node), "example.com/agent").await;
    pool.running(1).await;
    assert_eq!(pool.launched().len(), 1);
}

async fn an_unready_node_is_repaired_unless_many_are(site: &Site) {
    let pool =
        site.pool("sick", json!({"policy": {"liveness": {"notReadyTimeout": "Never"}}})).await;
    pool.deploy(3, "1", apart("sick")).await;
    pool.running(3).await;
    let nodes = pool.settles_on(&["c6g.large"; 3]).await;
    for node in &nodes[..2] {
        pool.set_instance(node, json!({"fault": "NeverReady"})).await;
        until("it is unready", async || {
            condition(&site.api.node(name(node)).await, "Ready")["status"] == "False"
        })
        .await;
    }
    pool.patch(POLICIES, json!({"liveness": {"notReadyTimeout": "1s"}})).await;
    site.event(name(&nodes[0]), "NodeRepairBlocked", "20%").await;
    assert_eq!(pool.instances().await.len(), 3);

    pool.set_instance(&nodes[1], json!({"fault": null})).await;
    until("the unready node is replaced", async || {
        let left = names(&pool.nodes().await);
        left.len() == 3 && !left.iter().any(|it| it == name(&nodes[0]))
    })
    .await;
    pool.running(3).await;
    assert_eq!(pool.launched().len(), 4);
}

async fn an_instance_that_dies_while_booting_slows_its_pool(site: &Site) {
    let pool = site.pool("stillborn", json!({"class": {"fault": "NeverRegisters"}})).await;
    pool.deploy(1, "1", json!({})).await;
    let is_launched = |claim: &Value| condition(claim, "Launched")["status"] == "True";
    until("it is launched", async || pool.claims().await.iter().any(is_launched)).await;
    site.api.delete(&format!("{INSTANCES}/{}", name(&pool.instances().await[0]))).await.ok();
    let message = pool.condition("NodeRegistrationHealthy", "False").await;
    assert!(message.contains("ended before it registered"), "{message}");
}

async fn leaks_and_orphans_are_collected(site: &Site) {
    let pool = site.pool("leaky", json!({})).await;
    pool.deploy(1, "1", json!({})).await;
    pool.running(1).await;
    let first = pool.instances().await.remove(0);
    let stray = json!({"metadata": null, "spec": {"nodeClaim": "leaky-gone", "taints": []}});
    let stray = merged(merged(first.clone(), stray), json!({"metadata": {"name": "stray"}}));
    let stray = merged(stray, json!({"spec": {"fault": "NeverRegisters"}}));
    site.api.post(INSTANCES, &stray).await.ok();
    site.api.delete(&format!("{INSTANCES}/{}", name(&first))).await.ok();
    until("only a new node is left", async || {
        let (instances, claims) = (names(&pool.instances().await), pool.claims().await);
        instances.len() == 1 && claims.len() == 1 && claims[0]["status"]["nodeName"] == instances[0]
    })
    .await;
    assert_ne!(names(&pool.nodes().await), [name(&first)]);
}
