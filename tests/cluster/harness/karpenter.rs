//! Karpenter's own program with its KWOK provider, from `KARPENTER_BIN`.

use std::path::Path;

use serde_json::{Value, json};

use super::catalog::Machine;
use super::objects::merged;
use super::pools::{ClassKind, POOLS, node_pool};
use super::{Api, Cluster, Process, free_port, http, until};

const KWOK_CLASS: ClassKind = ("karpenter.kwok.sh", "KWOKNodeClass");
const KWOK_CLASSES: &str = "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses";

/// Starts it with its defaults, and lets it plan on every core. The cluster must define pools.
/// Also gives the port of its metrics.
pub async fn start(cluster: &Cluster, kubeconfig: &Path, machines: &[Machine]) -> (Process, u16) {
    let program = std::env::var_os("KARPENTER_BIN").expect("KARPENTER_BIN names Karpenter");
    let routes = std::fs::read_to_string("/proc/self/net/route").unwrap();
    assert!(
        routes.lines().count() <= 1,
        "Karpenter listens on every address, so run this through tests/isolated, as make does"
    );
    define_class(&cluster.admin).await;
    let (health, cores) = (free_port().unwrap(), std::thread::available_parallelism().unwrap());
    let metrics = free_port().unwrap();
    let mut command = Process::command(program);
    command.env("KUBECONFIG", kubeconfig).args([
        "--disable-leader-election".to_owned(),
        format!("--health-probe-port={health}"),
        format!("--metrics-port={metrics}"),
        format!("--cpu-requests={}", cores.get() * 1000),
        format!("--instance-types-file-path={}", cluster.kwok_catalog(machines).display()),
    ]);
    let log = cluster.path(&format!("karpenter-{health}.log"));
    let mut process = Process::spawn(&mut command, log).unwrap();
    until("Karpenter is ready", async || {
        assert!(process.exited().is_none(), "{}", process.last_words());
        http("GET", health, "/readyz").await.succeeded()
    })
    .await;
    (process, metrics)
}

/// The lines of its log with this message.
pub fn said(karpenter: &Process, message: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(karpenter.log()).unwrap();
    let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["message"] == message).collect()
}

/// A pool of Karpenter's and its class. `specs` may have the specs of `pool` and `class`.
pub async fn add_pool(api: &Api, name: &str, specs: &Value) {
    define_class(api).await;
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "Ready", "message": "",
        "lastTransitionTime": super::objects::now(), "observedGeneration": 1,
    });
    let class = json!({
        "apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": KWOK_CLASS.1, "metadata": {"name": name},
        "spec": specs["class"].as_object().cloned().unwrap_or_default(),
    });
    api.post(KWOK_CLASSES, &class).await.ok();
    let status = json!({"status": {"conditions": [ready]}});
    api.patch(&format!("{KWOK_CLASSES}/{name}/status"), &status).await.ok();
    // A claim's annotations reach its Node, whose pods the simulated kubelets then run.
    let simulated = json!({"metadata": {"annotations": {"holdfast.dev/simulated": "true"}}});
    let pool = node_pool(name, KWOK_CLASS, &specs["pool"]);
    api.post(POOLS, &merged(pool, json!({"spec": {"template": simulated}}))).await.ok();
}

/// The provider reads two fields of its class, so a definition without a schema will do.
async fn define_class(api: &Api) {
    let (group, kind) = KWOK_CLASS;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "metadata": {"name": format!("kwoknodeclasses.{group}")},
        "spec": {
            "group": group, "scope": "Cluster", "names": {"kind": kind, "plural": "kwoknodeclasses"},
            "versions": [{
                "name": "v1alpha1", "served": true, "storage": true,
                "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    let made = api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    let made = made.await;
    assert!(made.succeeded() || made.code == 409, "{made:?}");
    until("the class is served", async || api.get(KWOK_CLASSES).await.succeeded()).await;
}
