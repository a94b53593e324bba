//! A cache that is wrong, a call that fails, and a replica that dies with a claim half made.

use serde_json::json;

use crate::harness::objects::{CLAIM, DISRUPTED, held};
use crate::harness::{Rig, Watches, until};

#[tokio::test]
async fn a_stale_cache_never_admits() {
    let rig = Rig::tapped(1, &[]).await;
    let (admin, autoscaler) = (&rig.admin, &rig.autoscaler);
    for node in ["a", "b"] {
        admin.add_node(node).await;
    }
    admin
        .patch_node("b", json!({"metadata": {"annotations": {"holdfast.dev/override": "true"}}}))
        .await
        .ok();
    for name in ["unheld", "claimed", "terminating"] {
        admin.run_pod(name, "a", json!({})).await;
    }
    admin
        .annotate(
            "claimed",
            json!({CLAIM: jiff::Timestamp::now() + jiff::SignedDuration::from_mins(5)}),
        )
        .await
        .ok();
    autoscaler.evict("terminating").await.ok();
    admin.run_pod("overridden", "b", held()).await;
    admin.run_pod("was-held", "a", held()).await;
    rig.sees_held(2).await;
    rig.tap().faults.watches.send_replace(Watches::Stalled);

    // Each name now belongs to a newer, held pod.
    for name in ["unheld", "claimed", "terminating"] {
        admin.remove_pod(name).await.ok();
        admin.run_pod(name, "a", held()).await;
        autoscaler.evict(name).await.refused(429, "is held");
    }
    admin
        .patch_node("b", json!({"metadata": {"annotations": {"holdfast.dev/override": null}}}))
        .await
        .ok();
    autoscaler.evict("overridden").await.refused(429, "is held");

    // An entry of an earlier, held pod does not hold up an eviction that names the newer one.
    admin.remove_pod("was-held").await.ok();
    let uid = admin.run_pod("was-held", "a", json!({})).await["metadata"]["uid"].clone();
    autoscaler
        .evict_with("was-held", json!({"deleteOptions": {"preconditions": {"uid": uid}}}))
        .await
        .ok();

    // A runner that was bound unseen stops the taint, and its eviction is refused.
    admin.add_node("c").await;
    admin.add_pod("runner", "", held()).await;
    rig.workload.bind("runner", "c").await.ok();
    autoscaler.taint("c", DISRUPTED, "NoSchedule").await.refused(403, "default/runner is held");
    autoscaler.evict("runner").await.refused(429, "is held");

    // A stall is noticed, and from then on a hold that has ended holds nothing up.
    admin.annotate("overridden", json!({"karpenter.sh/do-not-disrupt": null})).await.ok();
    let pods_up = async || rig.replicas[0].metric(r#"holdfast_watch_up{resource="pods"}"#).await;
    until("the stall is reported", async || pods_up().await == 0.0).await;
    autoscaler.evict("overridden").await.ok();
    rig.tap().faults.watches.send_replace(Watches::Prompt);
    until("the watch recovers", async || pods_up().await == 1.0).await;
}

#[tokio::test]
async fn a_refusal_makes_no_call_and_an_admission_makes_one() {
    let rig = Rig::tapped(1, &[]).await;
    rig.admin.add_node("a").await;
    rig.admin.set_budget(json!({"app": "another"}), 0).await;
    rig.admin.run_pod("free", "a", json!({})).await;
    rig.admin.run_pod("job", "a", held()).await;
    rig.sees_held(1).await;

    rig.tap().take_calls();
    rig.autoscaler.evict("job").await.refused(429, "is held");
    assert_eq!(rig.tap().take_calls(), [""; 0]);
    rig.autoscaler.evict("free").await.ok();
    assert_eq!(rig.tap().take_calls(), ["PATCH /api/v1/namespaces/default/pods/free/status"]);
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_unless_the_node_is_lost() {
    let rig = Rig::tapped(1, &[]).await;
    let (admin, autoscaler) = (&rig.admin, &rig.autoscaler);
    for node in ["a", "spot"] {
        admin.add_node(node).await;
        admin.run_pod(&format!("on-{node}"), node, json!({})).await;
    }
    admin.taint("spot", "aws-node-termination-handler/spot-itn", "NoSchedule").await.ok();
    admin.add_pod("web", "", json!({})).await;
    admin.add_pod("job", "", held()).await;
    rig.sees_held(1).await;

    *rig.tap().faults.failing.lock() = Some("/pods");
    autoscaler.evict("on-a").await.refused(429, "cannot tell");
    autoscaler.taint("a", DISRUPTED, "NoSchedule").await.refused(503, "cannot tell");
    autoscaler.evict("on-spot").await.ok();
    // Scheduling goes on, but for pods that are known to be held.
    rig.workload.bind("web", "a").await.ok();
    rig.workload.bind("job", "a").await.refused(503, "cannot tell");
}

#[tokio::test]
async fn a_claim_outlives_the_replica_that_wrote_it_and_then_lapses() {
    let flags = ["--claim-ttl=10s"];
    let mut rig = Rig::tapped(1, &flags).await;
    let (admin, autoscaler) = (rig.admin.clone(), rig.autoscaler.clone());
    admin.add_node("a").await;
    admin.run_pod("job", "a", json!({})).await;
    let doomed = rig.replicas.remove(0);

    rig.tap().faults.hold_claims.send_replace(true);
    let kill = async {
        until("the claim is stored", async || admin.annotations("job").await[CLAIM].is_string())
            .await;
        drop(doomed);
    };
    let (eviction, ()) = tokio::join!(autoscaler.evict("job"), kill);
    eviction.refused(500, "failed calling webhook");
    let claimed_until: jiff::Timestamp =
        admin.annotations("job").await[CLAIM].as_str().unwrap().parse().unwrap();

    rig.tap().faults.hold_claims.send_replace(false);
    rig.add_replicas(1, &flags).await;
    until("the pod can hold", async || rig.workload.annotate("job", held()).await.succeeded())
        .await;
    assert!(jiff::Timestamp::now() >= claimed_until);
    autoscaler.evict("job").await.refused(429, "is held");
}
