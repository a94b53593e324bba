//! Evictions, and the holds that race them, one case at a time.

use serde_json::json;

use crate::harness::objects::{CLAIM, HOLD, PODS, held, merged, pod};
use crate::harness::{Rig, eventually, until};

async fn rig(flags: &[&str]) -> Rig {
    let rig = Rig::start(1, flags).await;
    rig.admin.add_node("a").await;
    rig
}

#[tokio::test]
async fn each_value_holds_or_not_and_odd_ones_get_an_event() {
    let rig = rig(&["--hold-annotation=karpenter.sh/do-not-evict=true"]).await;
    let (admin, autoscaler) = (&rig.admin, &rig.autoscaler);
    for (name, value, holds, event) in [
        ("plain", "true", true, None),
        ("timed", "1h30m", true, None),
        ("capital", "True", true, Some("MisspeltHold")),
        ("spaced", " true", true, Some("MisspeltHold")),
        ("off", "false", false, None),
        ("days", "1d", false, Some("InvalidHold")),
        ("quoted", "\"yes\"\n", false, Some("InvalidHold")),
    ] {
        admin.run_pod(name, "a", json!({HOLD: value})).await;
        if let Some(reason) = event {
            let find =
                async || admin.events(name).await.into_iter().find(|it| it["reason"] == reason);
            let event = eventually(reason, find).await;
            assert_eq!(event["type"], "Warning");
            assert!(event["message"].as_str().unwrap().contains(&format!("{value:?}")), "{event}");
        }
        assert_eq!(autoscaler.evict(name).await.code, if holds { 429 } else { 201 }, "{name}");
    }
    assert!(admin.events("off").await.is_empty());

    admin.run_pod("older", "a", json!({"karpenter.sh/do-not-evict": "true"})).await;
    autoscaler.evict("older").await.refused(429, "held by karpenter.sh/do-not-evict");

    // A duration counts from the start, and holds until there is one.
    admin.add_pod("brief", "a", json!({HOLD: "1s"})).await;
    autoscaler.evict("brief").await.refused(429, "is held");
    admin.set_running("brief", true).await;
    rig.drains("brief").await;

    admin
        .patch(&format!("{PODS}/plain/status"), &json!({"status": {"phase": "Succeeded"}}))
        .await
        .ok();
    rig.drains("plain").await;
    rig.workload.delete(&format!("{PODS}/timed")).await.ok();
    assert!(!admin.alive("timed").await);
    autoscaler.evict("absent").await.refused(404, "not found");
}

#[tokio::test]
async fn a_refusal_says_what_holds_and_gets_one_event() {
    let rig = rig(&[]).await;
    let started =
        rig.admin.run_pod("job", "a", json!({HOLD: "2h"})).await["status"]["startTime"].clone();
    let end = started.as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
        + jiff::SignedDuration::from_hours(2);
    let message = format!(
        "pod default/job is held by {HOLD} until {end}. To override, delete the pod or remove \
         that annotation, or run: kubectl annotate node a holdfast.dev/override=true"
    );
    rig.sees_held(1).await;
    until("its start is seen", async || {
        let dry = json!({"deleteOptions": {"dryRun": ["All"]}});
        rig.autoscaler.evict_with("job", dry).await.message().contains(&message)
    })
    .await;
    for _ in 0..20 {
        let reply = rig.autoscaler.evict("job").await;
        assert_eq!(reply.body["reason"], "TooManyRequests");
        reply.refused(429, &message);
    }
    // Events are written in order, so this one's arrival shows that the others are done.
    rig.admin.add_pod("last", "a", json!({HOLD: "odd"})).await;
    until("the queue is empty", async || !rig.admin.events("last").await.is_empty()).await;
    let events = rig.admin.events("job").await;
    assert_eq!(events.len(), 1, "{events:?}");
    assert_eq!(
        (&events[0]["reason"], &events[0]["message"]),
        (&json!("EvictionRefused"), &json!(message))
    );

    let status = rig.cluster.holdfast(&["status", "-o", "json"]).await;
    let hold = serde_json::from_str::<serde_json::Value>(&status).unwrap()["holds"][0].clone();
    assert_eq!([&hold["node"], &hold["pod"]], ["a", "default/job"]);
    assert_eq!([&hold["since"], &hold["until"]], [&started, &json!(end)]);
    assert!(rig.cluster.holdfast(&["status"]).await.contains(&end.to_string()));
}

#[tokio::test]
async fn dry_runs_old_versions_and_preconditions_keep_their_meaning() {
    let rig = rig(&[]).await;
    let (admin, autoscaler) = (&rig.admin, &rig.autoscaler);
    admin.run_pod("job", "a", held()).await;
    let before = admin.run_pod("free", "a", json!({})).await;

    let dry = json!({"deleteOptions": {"dryRun": ["All"]}});
    autoscaler.evict_with("job", dry.clone()).await.refused(429, "is held");
    autoscaler.evict_with("free", dry).await.ok();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "free"}});
    autoscaler.post(&format!("{PODS}/free/eviction?dryRun=All"), &eviction).await.ok();
    assert_eq!(admin.pod("free").await.ok(), before);
    rig.audited(json!({"pod": "default/job", "dryRun": true})).await;
    assert!(admin.events("job").await.is_empty());

    let beta = json!({"apiVersion": "policy/v1beta1"});
    autoscaler.evict_with("job", beta).await.refused(429, "default/job is held");

    let given = |preconditions| json!({"deleteOptions": {"preconditions": preconditions}});
    autoscaler.evict_with("job", given(json!({"uid": "another"}))).await.refused(409, "UID");
    assert!(admin.alive("job").await);
    let version = json!({"resourceVersion": before["metadata"]["resourceVersion"]});
    autoscaler.evict_with("free", given(version)).await.ok();
}

#[tokio::test]
async fn a_late_hold_is_refused_and_a_claim_cannot_be_erased() {
    let rig = rig(&[]).await;
    let (admin, workload) = (&rig.admin, &rig.workload);
    // The server refuses this eviction after the guard has claimed the pod.
    let original = admin.run_pod("job", "a", json!({})).await;
    let stale = json!({"deleteOptions": {"preconditions": {"resourceVersion": "1"}}});
    assert_eq!(rig.autoscaler.evict_with("job", stale).await.code, 409);

    workload.annotate("job", held()).await.refused(403, "is being evicted");
    let by_status = json!({"metadata": {"annotations": held()}});
    workload
        .patch(&format!("{PODS}/job/status"), &by_status)
        .await
        .refused(403, "is being evicted");
    workload.annotate("job", json!({CLAIM: null})).await.refused(403, "must stay as it is");
    workload.annotate("job", json!({CLAIM: "2000-01-01T00:00:00Z"})).await.refused(403, CLAIM);
    let replacement = merged(original, json!({"metadata": {"resourceVersion": null}}));
    workload.put(&format!("{PODS}/job"), &replacement).await.refused(403, CLAIM);
    workload.annotate("job", json!({HOLD: "false", "other": "x"})).await.ok();
    admin.set_running("job", false).await;

    let finalized = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    admin.post(PODS, &merged(pod("leaving", "a", json!({})), finalized)).await.ok();
    admin.remove_pod("leaving").await.ok();
    workload.annotate("leaving", held()).await.refused(403, "is terminating");
    let release = json!({"metadata": {"finalizers": null, "annotations": held()}});
    workload.patch(&format!("{PODS}/leaving"), &release).await.ok();

    // A time that no guard would write blocks nothing.
    admin.run_pod("forged", "a", json!({CLAIM: "2999-01-01T00:00:00Z"})).await;
    workload.annotate("forged", held()).await.ok();
}

#[tokio::test]
async fn a_pod_whose_budget_keeps_refusing_can_still_take_a_hold() {
    let rig = rig(&[]).await;
    rig.admin.set_budget(json!({"app": "job"}), 0).await;
    rig.admin.run_pod("job", "a", json!({})).await;
    rig.admin.run_pod("marker", "a", held()).await;
    rig.sees_held(1).await;
    for _ in 0..5 {
        rig.autoscaler.evict("job").await.refused(429, "needs 1 healthy pods and has 1");
    }
    rig.workload.annotate("job", held()).await.ok();
    rig.admin.set_budget(json!({"app": "job"}), 1).await;
    rig.sees_held(2).await;
    rig.autoscaler.evict("job").await.refused(429, "is held");
    rig.workload.annotate("job", json!({HOLD: null})).await.ok();
    rig.drains("job").await;
}

#[tokio::test]
async fn one_kubectl_drain_waits_for_the_hold_and_succeeds() {
    let rig = rig(&[]).await;
    let _kubelets = rig.cluster.kubelets();
    rig.admin.add_pod("job", "a", held()).await;
    let mut drain = rig.cluster.kubectl_command(&["drain", "a", "--force"]);
    let drain = drain.spawn().unwrap();
    rig.audited(json!({"pod": "default/job", "verdict": "refused"})).await;
    assert!(rig.admin.alive("job").await);
    rig.workload.annotate("job", json!({HOLD: null})).await.ok();
    let output = drain.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("default/job is held"));
}
