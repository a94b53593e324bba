//! Bindings and taints, one case at a time.

use serde_json::json;

use crate::harness::objects::{DISRUPTED, HOLD, NODES, PODS, held, merged, pod};
use crate::harness::{Rig, until};

const ARRIVING: &str = "holdfast.dev/arriving";

#[tokio::test]
async fn a_held_pod_is_not_bound_to_a_tainted_node() {
    let rig = Rig::start(1, &[]).await;
    let (admin, workload) = (&rig.admin, &rig.workload);
    admin.add_node("a").await;
    rig.autoscaler.taint("a", DISRUPTED, "NoSchedule").await.ok();
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    admin.post(PODS, &merged(pod("job", "", held()), tolerant)).await.ok();
    workload.bind("job", "a").await.refused(403, "is being removed");
    let binding = |name, annotations| json!({"metadata": {"name": name, "annotations": annotations}, "target": {"name": "a"}});
    let bindings = "/api/v1/namespaces/default/bindings";
    workload.post(bindings, &binding("job", json!({}))).await.refused(403, "is being removed");
    workload.post(PODS, &pod("direct", "a", held())).await.refused(403, "is being removed");

    admin.add_pod("plain", "", json!({})).await;
    workload.post(bindings, &binding("plain", held())).await.refused(403, "is being removed");
    workload.bind("plain", "a").await.ok();
    // Its job has begun, so it may still hold, and the eviction rule protects it.
    workload.annotate("plain", held()).await.ok();
    rig.autoscaler.evict("plain").await.refused(429, "is held");

    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "u"});
    let daemon =
        merged(pod("daemon", "", held()), json!({"metadata": {"ownerReferences": [owner]}}));
    admin.post(PODS, &daemon).await.ok();
    workload.bind("daemon", "a").await.ok();

    rig.autoscaler.untaint("a").await;
    workload.bind("job", "a").await.ok();
}

#[tokio::test]
async fn an_arrival_blocks_only_while_its_pod_is_on_its_way() {
    let rig = Rig::start(1, &[]).await;
    let (admin, autoscaler) = (&rig.admin, &rig.autoscaler);
    admin.add_node("a").await;
    let taint = async || autoscaler.taint("a", DISRUPTED, "NoSchedule").await;

    // The server refuses this binding after the guard has admitted it.
    admin.add_pod("job", "", held()).await;
    let binding = json!({"metadata": {"name": "job", "uid": "another"}, "target": {"name": "a"}});
    assert_eq!(rig.workload.post(&format!("{PODS}/job/binding"), &binding).await.code, 409);
    taint().await.refused(403, "is arriving");
    let erase = json!({"metadata": {"annotations": {ARRIVING: null}}});
    autoscaler.patch_node("a", erase.clone()).await.refused(403, "must stay as it is");
    admin.patch(&format!("{NODES}/a/status"), &erase).await.refused(403, "must stay as it is");
    autoscaler.patch_node("a", json!({"spec": {"unschedulable": true}})).await.ok();

    // Eight pods land on a node that its autoscaler believes to be empty.
    let names: Vec<String> = (0..7).map(|number| format!("job-{number}")).collect();
    for name in &names {
        admin.add_pod(name, "", held()).await;
    }
    let bindings =
        names.iter().map(String::as_str).chain(["job"]).map(|it| rig.workload.bind(it, "a"));
    assert!(futures::future::join_all(bindings).await.iter().all(|reply| reply.succeeded()));
    taint().await.refused(403, "and 7 more hold node a");
    until("the node is told", async || {
        admin.events("a").await.iter().any(|it| it["reason"] == "TaintRefused")
    })
    .await;

    admin.run_pod("direct", "a", held()).await;
    rig.sees_held(9).await;
    for name in &names {
        admin.remove_pod(name).await.ok();
    }
    admin.remove_pod("direct").await.ok();
    admin.patch(&format!("{PODS}/job/status"), &json!({"status": {"phase": "Failed"}})).await.ok();
    assert!(admin.node("a").await["metadata"]["annotations"][ARRIVING].is_string());
    taint().await.ok();
    autoscaler.patch_node("a", erase).await.ok();
}

#[tokio::test]
async fn a_taint_is_refused_only_for_what_its_autoscaler_reads() {
    let safe = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let flag = format!("--hold-annotation={safe}=false");
    let rig = Rig::start(1, &[&flag, "--hold-annotation=karpenter.sh/do-not-evict=true"]).await;
    let taints = [DISRUPTED, "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];
    let cases = [
        (held(), [403, 403, 200]),
        (json!({HOLD: "1h"}), [403, 200, 200]),
        (json!({HOLD: "True"}), [200, 200, 200]),
        (json!({"karpenter.sh/do-not-evict": "true"}), [200, 403, 200]),
        (json!({safe: "false"}), [200, 200, 403]),
        (json!({safe: "on-completion"}), [200, 200, 200]),
        (json!({HOLD: "true", safe: "on-completion"}), [403, 403, 403]),
    ];
    for (number, (annotations, expected)) in cases.into_iter().enumerate() {
        let name = format!("n{number}");
        rig.admin.add_node(&name).await;
        rig.admin.run_pod(&name, &name, annotations.clone()).await;
        for (taint, code) in taints.into_iter().zip(expected) {
            let reply = rig.autoscaler.taint(&name, taint, "NoSchedule").await;
            assert_eq!(reply.code, code, "{taint} on {annotations}");
        }
    }

    rig.admin.add_node("kept").await;
    rig.admin.patch_node("kept", json!({"metadata": {"annotations": held()}})).await.ok();
    rig.admin.run_pod("free", "kept", json!({})).await;
    rig.autoscaler.taint("kept", DISRUPTED, "NoSchedule").await.refused(403, "held by its own");
    rig.autoscaler.taint("kept", taints[2], "NoSchedule").await.ok();
    rig.autoscaler.evict("free").await.ok();
}

#[tokio::test]
async fn a_no_execute_taint_is_refused_if_it_would_end_a_held_pod() {
    let rig = Rig::start(1, &[]).await;
    let (admin, autoscaler) = (&rig.admin, &rig.autoscaler);
    admin.add_node("a").await;
    let tolerations = json!([
        {"key": "tolerated", "operator": "Exists"},
        {"key": "briefly", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60},
    ]);
    admin
        .post(PODS, &merged(pod("job", "a", held()), json!({"spec": {"tolerations": tolerations}})))
        .await
        .ok();
    for key in ["maintenance", "briefly"] {
        autoscaler.taint("a", key, "NoExecute").await.refused(403, "default/job is held");
    }
    autoscaler.taint("a", "maintenance", "NoSchedule").await.ok();
    autoscaler.taint("a", "maintenance", "NoExecute").await.refused(403, "is held");
    for key in ["tolerated", "node.kubernetes.io/unreachable", "node.kubernetes.io/out-of-service"]
    {
        autoscaler.taint("a", key, "NoExecute").await.ok();
    }
    let plane = &rig.cluster.plane;
    let manager = rig.cluster.caller(plane.port, &plane.credentials.manager_token).await;
    manager.taint("a", "maintenance", "NoExecute").await.ok();
}
