//! Finding nodes that are out of spec or too old, and replacing them within budgets.

use serde_json::{Value, json};

use super::site::*;
use crate::harness::objects::held;
use crate::harness::until;

const DRIFTED: &str = "holdfast.dev/drifted";

#[tokio::test]
async fn drift() {
    let site = Site::start().await;
    tokio::join!(
        an_image_that_never_joins_costs_no_healthy_node(&site),
        a_failing_pool_starves_no_other(&site),
        drift_is_marked_or_tainted_and_cleared(&site),
        a_held_node_retires(&site),
        a_grace_period_ends_a_hold(&site),
        an_expired_node_is_replaced(&site),
        a_rate_limits_replacements(&site),
    );
}

/// A pool with `count` nodes of one pod each.
async fn populated<'a>(
    site: &'a Site,
    name: &'a str,
    count: usize,
    specs: Value,
) -> (Pool<'a>, Vec<Value>) {
    let pool = site.pool(name, specs).await;
    pool.deploy(count as u32, "1", apart(name)).await;
    pool.running(count).await;
    (pool, pool.settles_on(&vec!["c6g.large"; count]).await)
}

async fn runs_image(pool: Pool<'_>, image: &str, count: usize) {
    until(&format!("{} runs {image}", pool.name), async || {
        let instances = pool.instances().await;
        instances.len() == count && instances.iter().all(|it| it["spec"]["image"] == image)
    })
    .await;
}

async fn shows(pool: Pool<'_>, reason: &str, taint: bool) {
    until(&format!("{} shows the drift {reason:?}", pool.name), async || {
        let found = |claim: &Value| {
            condition(claim, "Drifted")["reason"].as_str().unwrap_or_default() == reason
        };
        let marked =
            |node: &Value| label(node, DRIFTED) == reason && has_taint(node, RETIRING) == taint;
        pool.claims().await.iter().all(found) && pool.nodes().await.iter().all(marked)
    })
    .await;
}

async fn an_image_that_never_joins_costs_no_healthy_node(site: &Site) {
    let (pool, nodes) = populated(site, "image", 3, json!({})).await;
    let pods = names(&pool.pods().await);
    pool.patch(
        POLICIES,
        json!({"liveness": {"registrationTimeout": "2s", "initialBackoff": "1h"}}),
    )
    .await;
    pool.patch(CLASSES, json!({"image": "bad", "fault": "NeverRegisters"})).await;
    assert!(pool.condition("NodeRegistrationHealthy", "False").await.contains("did not register"));
    runs_image(pool, "sim", 3).await;
    until("the taints are rolled back", async || {
        !pool.nodes().await.iter().any(|it| has_taint(it, DISRUPTED))
    })
    .await;
    let attempts = pool.launched().len();
    site.passes(15).await;
    assert_eq!(pool.launched().len(), attempts, "it did not back off");

    pool.patch(CLASSES, json!({"image": null, "fault": null})).await;
    shows(pool, "", false).await;
    assert_eq!((names(&pool.nodes().await), names(&pool.running(3).await)), (names(&nodes), pods));
}

async fn a_failing_pool_starves_no_other(site: &Site) {
    let one_at_a_time = json!({"pool": {"disruption": {"budgets": [{"nodes": "1"}]}}});
    let ((starved, _), (fed, _)) = tokio::join!(
        populated(site, "starved", 2, json!({})),
        populated(site, "fed", 2, one_at_a_time)
    );
    starved.patch(CLASSES, json!({"image": "new", "fault": "NoCapacity"})).await;
    assert!(starved.condition("CapacityAvailable", "False").await.contains("No capacity"));
    fed.patch(CLASSES, json!({"image": "new"})).await;
    runs_image(fed, "new", 2).await;
    runs_image(starved, "sim", 2).await;
    assert_eq!(site.nodes.peak(|it| label(it, POOL_LABEL) == "fed" && has_taint(it, DISRUPTED)), 1);

    starved.patch(CLASSES, json!({"fault": null})).await;
    runs_image(starved, "new", 2).await;
    starved.running(2).await;
}

async fn drift_is_marked_or_tainted_and_cleared(site: &Site) {
    let (pool, _) =
        populated(site, "marked", 1, json!({"policy": {"drift": {"action": "Mark"}}})).await;
    let team = |value: Value| json!({"template": {"metadata": {"labels": {"team": value}}}});
    pool.patch(POOLS, team(json!("ci"))).await;
    shows(pool, "NodePoolDrifted", false).await;
    pool.patch(POLICIES, json!({"drift": {"action": "Taint"}})).await;
    shows(pool, "NodePoolDrifted", true).await;
    pool.patch(POOLS, team(Value::Null)).await;
    shows(pool, "", false).await;

    pool.patch(POLICIES, json!({"drift": {"action": "Replace", "delay": "1h"}})).await;
    pool.patch(CLASSES, json!({"kubernetesVersion": "1.99.0"})).await;
    shows(pool, "KubernetesVersionDrifted", false).await;
    site.passes(3).await;
    pool.patch(CLASSES, json!({"kubernetesVersion": null})).await;
    shows(pool, "", false).await;

    // As after an upgrade that changes how templates are hashed.
    let path = format!("{CLAIMS}/{}", name(&pool.claims().await[0]));
    let stamps =
        json!({"karpenter.sh/nodepool-hash": "1", "karpenter.sh/nodepool-hash-version": "v3"});
    site.api.patch(&path, &json!({"metadata": {"annotations": stamps}})).await.ok();
    until("it is stamped anew", async || {
        site.api.get(&path).await.ok()["metadata"]["annotations"]["karpenter.sh/nodepool-hash"]
            != "1"
    })
    .await;
    site.passes(2).await;
    shows(pool, "", false).await;
    assert_eq!(pool.launched().len(), 1);
}

async fn a_held_node_retires(site: &Site) {
    let pool = site.pool("retiring", json!({})).await;
    pool.job("old-job", "500m", held()).await;
    let old = pool.running(1).await[0]["spec"]["nodeName"].clone();
    pool.patch(CLASSES, json!({"image": "new"})).await;
    shows(pool, "ImageDrift", true).await;
    assert_eq!(site.explain(&["node", old.as_str().unwrap()]).await["state"], "Retiring");
    pool.job("new-job", "500m", held()).await;
    pool.running(2).await;
    assert_ne!(site.api.pod("new-job").await.ok()["spec"]["nodeName"], old);
    site.api.finish("old-job").await;
    runs_image(pool, "new", 1).await;
    assert!(site.api.alive("new-job").await);
}

async fn a_grace_period_ends_a_hold(site: &Site) {
    let graceful = json!({"template": {"spec": {"terminationGracePeriod": "40s"}}});
    let pool = site.pool("forced", json!({"pool": graceful})).await;
    pool.job("endless", "1", held()).await;
    pool.running(1).await;
    pool.settles_on(&["c6g.large"]).await;
    pool.patch(CLASSES, json!({"image": "new"})).await;
    site.event("endless", "Disrupted", "deadline").await;
    until("the old instance is gone", async || {
        pool.instances().await.iter().all(|it| it["spec"]["image"] == "new")
    })
    .await;
}

async fn an_expired_node_is_replaced(site: &Site) {
    let spec = json!({"template": {"spec": {"expireAfter": "20s"}}, "disruption": {"budgets": [{"nodes": "0"}]}});
    let pool = site.pool("aging", json!({"pool": spec})).await;
    pool.deploy(1, "1", json!({})).await;
    let first = pool.running(1).await[0]["spec"]["nodeName"].clone();
    until("the pod runs on a younger node", async || {
        pool.pods().await.iter().any(|pod| is_running(pod) && pod["spec"]["nodeName"] != first)
    })
    .await;
    let born: Vec<_> =
        pool.launched().iter().map(|it| seconds(&it["metadata"]["creationTimestamp"])).collect();
    assert!(born[1] - born[0] >= 15, "{born:?}");
    pool.scale(0).await;
}

async fn a_rate_limits_replacements(site: &Site) {
    let (pool, _) =
        populated(site, "rated", 3, json!({"policy": {"budgets": {"nodesPerHour": 1}}})).await;
    pool.patch(CLASSES, json!({"image": "new"})).await;
    until("one node is replaced", async || {
        pool.launched().len() == 4 && pool.instances().await.len() == 3
    })
    .await;
    site.passes(5).await;
    assert_eq!(pool.launched().len(), 4);
    let policy = site.api.get(&format!("{POLICIES}/rated")).await.ok();
    assert_eq!(policy["status"]["recentRemovals"].as_array().unwrap().len(), 1);
}
