//! Removing nodes to save money, and never under a hold.

use serde_json::{Value, json};

use super::site::*;
use crate::harness::objects::{HOLD, held, merged};
use crate::harness::{eventually, until};

#[tokio::test]
async fn consolidation() {
    let catalog =
        fixture("data/ec2-us-east-1.csv").map(|path| format!("--catalog={}", path.display()));
    let flags: Vec<_> = ["--provider=sim"].into_iter().chain(catalog.as_deref()).collect();
    let site = Site::with(&flags).await;
    tokio::join!(
        the_walk_through_without_holds(&site),
        the_walk_through_with_holds(&site),
        a_hold_after_the_taint_rolls_back(&site),
        a_pdb_keeps_the_node(&site),
        a_steady_workload_is_left_alone(&site),
        a_budget_that_does_not_parse_allows_nothing(&site),
    );
}

/// The pool of AWS's published walk-through, with its server.
async fn walk_through<'a>(site: &'a Site, name: &'a str) -> Pool<'a> {
    let requirements = json!([
        is("karpenter.sh/capacity-type", &["on-demand"]),
        is("karpenter.k8s.aws/instance-category", &["c", "m", "r"]),
        {"key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["2"]},
    ]);
    // The pool is closed until all three pods are pending, as they are after one `kubectl apply`.
    let spec = json!({
        "template": {"spec": {"requirements": requirements}},
        "disruption": {"budgets": [{"nodes": "10%"}]},
        "limits": {"cpu": 0},
    });
    let pool = site.pool(name, json!({"pool": spec})).await;
    pool.deploy(1, "2", json!({})).await;
    pool
}

async fn open(pool: Pool<'_>, pods: usize) -> Vec<Value> {
    until("the pods are pending", async || {
        pool.pods()
            .await
            .iter()
            .filter(|it| condition(it, "PodScheduled")["status"] == "False")
            .count()
            == pods
    })
    .await;
    pool.patch(POOLS, json!({"limits": null})).await;
    pool.running(pods).await
}

fn types(pool: Pool) -> Vec<Value> {
    pool.launched().iter().map(|instance| instance["spec"]["instanceType"].clone()).collect()
}

async fn the_walk_through_without_holds(site: &Site) {
    let pool = walk_through(site, "free").await;
    for (job, cpu) in [("free-large", "7"), ("free-small", "2")] {
        let spec = merged(pool.spec(cpu), json!({"restartPolicy": "Never"}));
        let template = json!({"metadata": {"labels": {"app": "free", "job": job}}, "spec": spec});
        let job = json!({"metadata": {"name": job}, "spec": {"template": template}});
        site.api.post("/apis/batch/v1/namespaces/default/jobs", &job).await.ok();
    }
    let finish = async |job: &str, running: usize| {
        let pods = pool.running(running).await;
        site.api.finish(name(pods.iter().find(|pod| label(pod, "job") == job).unwrap())).await;
    };
    open(pool, 3).await;
    pool.settles_on(&["c6g.4xlarge"]).await;
    finish("free-large", 3).await;
    pool.settles_on(&["c6g.2xlarge"]).await;
    finish("free-small", 2).await;
    pool.settles_on(&["c6g.xlarge"]).await;
    pool.running(1).await;
    assert_eq!(types(pool), ["c6g.4xlarge", "c6g.2xlarge", "c6g.xlarge"]);
}

async fn the_walk_through_with_holds(site: &Site) {
    let pool = walk_through(site, "held").await;
    pool.job("held-large", "7", held()).await;
    pool.job("held-small", "2", json!({HOLD: "1h"})).await;
    open(pool, 3).await;
    let node = pool.settles_on(&["c6g.4xlarge"]).await.remove(0);
    site.api.finish("held-large").await;
    pool.running(2).await;
    site.event(name(&node), "DisruptionBlocked", "default/held-").await;
    let report = eventually("the saving is known", async || {
        Some(site.explain(&["node", name(&node)]).await).filter(|it| it["hourlySaving"] == 0.272)
    })
    .await;
    let blocker = &report["blockers"][0];
    assert!(blocker["message"].to_string().contains("default/held-small"), "{report}");
    let started = seconds(&site.api.pod("held-small").await.ok()["status"]["startTime"]);
    assert_eq!(seconds(&blocker["lapses"]), started + 3600);
    assert!(site.nodes.ever(|it| name(it) == name(&node) && has_taint(it, DISRUPTED)).is_empty());

    site.api.finish("held-small").await;
    until("both jobs have succeeded", async || {
        site.api.pod("held-small").await.ok()["status"]["phase"] == "Succeeded"
    })
    .await;
    pool.settles_on(&["c6g.xlarge"]).await;
    pool.running(1).await;
    assert_eq!(types(pool), ["c6g.4xlarge", "c6g.xlarge"]);
    assert!(site.api.events("held-large").await.iter().all(|event| event["reason"] != "Evicted"));
}

/// One node of 8 CPUs, with a pod of 1 CPU and a job that keeps the node from shrinking.
async fn oversized<'a>(site: &'a Site, name: &'a str, spec: Value) -> (Pool<'a>, Value, Value) {
    let spec =
        merged(merged(only(&["c6g.large", "c6g.2xlarge"]), json!({"limits": {"cpu": 0}})), spec);
    let pool = site.pool(name, json!({"pool": spec})).await;
    pool.deploy(1, "1", json!({})).await;
    pool.job(&format!("{name}-job"), "6", json!({})).await;
    let mut pods = open(pool, 2).await;
    pods.retain(|pod| !self::name(pod).ends_with("-job"));
    (pool, pool.settles_on(&["c6g.2xlarge"]).await.remove(0), pods.remove(0))
}

async fn a_hold_after_the_taint_rolls_back(site: &Site) {
    let (pool, node, pod) = oversized(site, "late", json!({})).await;
    // The replacement waits for this test, which keeps the removal between taint and eviction.
    pool.patch(CLASSES, json!({"fault": "NeverReady"})).await;
    site.api.finish("late-job").await;
    until("it is tainted and has a replacement", async || {
        has_taint(&site.api.node(name(&node)).await, DISRUPTED) && pool.instances().await.len() == 2
    })
    .await;
    assert_eq!(site.explain(&["node", name(&node)]).await["state"], "Leaving");
    site.api.annotate(name(&pod), held()).await.ok();
    site.event(name(&node), "DisruptionBlocked", "rolled back").await;
    assert_eq!(names(&pool.settles_on(&["c6g.2xlarge"]).await), [name(&node)]);
    assert!(!has_taint(&site.api.node(name(&node)).await, DISRUPTED));
    assert!(condition(&pool.claims().await[0], "DisruptionReason").is_null());
    assert!(site.api.alive(name(&pod)).await);

    pool.patch(CLASSES, json!({"fault": null})).await;
    site.api.annotate(name(&pod), json!({HOLD: null})).await.ok();
    pool.settles_on(&["c6g.large"]).await;
}

async fn a_pdb_keeps_the_node(site: &Site) {
    let (pool, node, pod) = oversized(site, "budgeted", json!({})).await;
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": pod["metadata"]["labels"]}});
    let pdbs = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    site.api.post(pdbs, &json!({"metadata": {"name": "budgeted"}, "spec": spec})).await.ok();
    site.api.finish("budgeted-job").await;
    pool.running(1).await;
    site.event(name(&node), "DisruptionBlocked", "default/budgeted").await;
    site.passes(3).await;
    assert_eq!(pool.launched().len(), 1);
    site.api.delete(&format!("{pdbs}/budgeted")).await.ok();
    pool.settles_on(&["c6g.large"]).await;
}

async fn a_steady_workload_is_left_alone(site: &Site) {
    let pool = site.pool("steady", json!({"pool": {"limits": {"cpu": 0}}})).await;
    pool.deploy(7, "700m", json!({})).await;
    let pods = names(&open(pool, 7).await);
    let launched = pool.launched().len();
    site.passes(12).await;
    assert_eq!((names(&pool.pods().await), pool.launched().len()), (pods, launched));
    site.event(name(&pool.nodes().await[0]), "Unconsolidatable", "").await;
}

async fn a_budget_that_does_not_parse_allows_nothing(site: &Site) {
    let weekend = json!({"nodes": "0", "schedule": "0 0 * * sat-sun", "duration": "24h"});
    let budgets = json!({"disruption": {"budgets": [{"nodes": "10%"}, weekend]}});
    let (pool, node, _) = oversized(site, "weekend", budgets).await;
    let message = pool.condition("BudgetsValid", "False").await;
    assert!(message.contains("budgets[1]") && message.contains(','), "{message}");
    site.api.finish("weekend-job").await;
    site.event(name(&node), "DisruptionBlocked", "allows no disruption").await;
    let report = site.explain(&["nodepool", "weekend"]).await;
    assert_eq!(report["budget"][0]["underutilized"], 0, "{report}");
    assert_eq!(pool.launched().len(), 1);
    pool.patch(POOLS, json!({"disruption": {"budgets": [{"nodes": "10%"}]}})).await;
    pool.settles_on(&["c6g.large"]).await;
}
