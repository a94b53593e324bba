//! A cluster with the controller, and the pools and workloads that scenarios put in it.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::journal::Journal;
use crate::harness::objects::{NODES, PODS, merged};
use crate::harness::{Api, Cluster, Guard, eventually, until};

pub const POOLS: &str = "/apis/karpenter.sh/v1/nodepools";
pub const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
pub const POLICIES: &str = "/apis/holdfast.dev/v1alpha1/nodepoolpolicies";
pub const CLASSES: &str = "/apis/holdfast.dev/v1alpha1/simnodeclasses";
pub const INSTANCES: &str = "/apis/holdfast.dev/v1alpha1/siminstances";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const RETIRING: &str = "holdfast.dev/retiring";

pub struct Site {
    /// With the controller, unless the site was started without one.
    pub serve: Guard,
    pub instances: Journal,
    pub nodes: Journal,
    pub api: Api,
    pub cluster: Cluster,
}

impl Site {
    pub async fn start() -> Self {
        Self::with(&["--provider=sim"]).await
    }

    /// `HOLDFAST_KARPENTER_CRDS` names a folder of Karpenter's own definitions to run on.
    pub async fn with(flags: &[&str]) -> Self {
        let cluster = Cluster::full().await;
        match std::env::var("HOLDFAST_KARPENTER_CRDS") {
            Ok(folder) => {
                cluster.kubectl(&["apply", "--server-side", "-f", &folder]).await;
                cluster.apply(&cluster.holdfast(&["crds", "--group=holdfast.dev"]).await).await;
            }
            Err(_) => cluster.apply(&cluster.holdfast(&["crds"]).await).await,
        }
        let api = cluster.admin.clone();
        for path in [POOLS, CLAIMS, POLICIES, CLASSES, INSTANCES] {
            until("the definitions are served", async || api.get(path).await.succeeded()).await;
        }
        let serve = Guard::start(&cluster, flags).await;
        let (instances, nodes) =
            (Journal::start(&api, INSTANCES).await, Journal::start(&api, NODES).await);
        Self { serve, instances, nodes, api, cluster }
    }

    /// A replica that may be killed while the API server goes on calling the site's own guard.
    pub fn controller(&self) -> Guard {
        let flags = ["--provider=sim", "--lease-duration=9s"];
        Guard::spawn(&self.cluster, &self.cluster.plane.kubeconfig(), Some(self.serve.port), &flags)
    }

    /// An on-demand pool with no budget to speak of, and its class and policy, all of this name.
    /// `specs` may have patches for the specs of `pool`, `class` and `policy`.
    pub async fn pool<'a>(&'a self, name: &'a str, specs: Value) -> Pool<'a> {
        let object = |version: &str, kind: &str, spec: Value, patch: &Value| {
            let spec = if patch.is_null() { spec } else { merged(spec, patch.clone()) };
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
        };
        let ours = "holdfast.dev/v1alpha1";
        let class = object(ours, "SimNodeClass", json!({}), &specs["class"]);
        let policy = object(ours, "NodePoolPolicy", json!({}), &specs["policy"]);
        let spec = json!({
            "template": {"spec": {
                "nodeClassRef": {"group": "holdfast.dev", "kind": "SimNodeClass", "name": name},
                "requirements": [is("karpenter.sh/capacity-type", &["on-demand"])],
            }},
            "disruption": {"budgets": [{"nodes": "100%"}]},
        });
        self.api.post(CLASSES, &class).await.ok();
        self.api.post(POLICIES, &policy).await.ok();
        self.api
            .post(POOLS, &object("karpenter.sh/v1", "NodePool", spec, &specs["pool"]))
            .await
            .ok();
        Pool { site: self, name }
    }

    /// The message of the first Event of this reason, about this object, that has these words.
    pub async fn event(&self, about: &str, reason: &str, words: &str) -> String {
        eventually(&format!("{about} has an Event {reason} with {words:?}"), async || {
            let events = self.api.events(about).await;
            let ours = events
                .iter()
                .filter(|it| it["reason"] == reason && it["source"]["component"] == "holdfast");
            ours.filter_map(|it| it["message"].as_str())
                .find(|it| it.contains(words))
                .map(str::to_owned)
        })
        .await
    }

    /// Waits until every node has been examined this many more times, which shows that the
    /// controller has had its chance to act.
    pub async fn passes(&self, count: u32) {
        let metric = "karpenter_voluntary_disruption_decision_evaluation_duration_seconds_count";
        let start = self.serve.metric(metric).await;
        for pass in 1..=count {
            // A quiet cluster is examined more rarely.
            let touch =
                json!({"metadata": {"annotations": {"touched": fastrand::u32(..).to_string()}}});
            let goal = start + f64::from(pass);
            self.api.patch("/api/v1/namespaces/default", &touch).await.ok();
            until("another pass has run", async || self.serve.metric(metric).await >= goal).await;
        }
    }

    pub async fn explain(&self, args: &[&str]) -> Value {
        let text = self.cluster.holdfast(&[&["explain"], args, &["-o", "json"]].concat()).await;
        serde_json::from_str(&text).unwrap()
    }
}

#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub site: &'a Site,
    pub name: &'a str,
}

impl Pool<'_> {
    /// A pod spec that only this pool's nodes suit.
    pub fn spec(&self, cpu: &str) -> Value {
        json!({"nodeSelector": {POOL_LABEL: self.name}, "containers": [container(json!({"cpu": cpu}))]})
    }

    /// A Deployment with the pool's name. `extra` is merged into its pods' spec.
    pub async fn deploy(&self, replicas: u32, cpu: &str, extra: Value) {
        let spec = merged(self.spec(cpu), extra);
        self.site.api.post(DEPLOYMENTS, &deployment(self.name, replicas, spec)).await.ok();
    }

    pub async fn scale(&self, replicas: u32) {
        self.patch(DEPLOYMENTS, json!({"replicas": replicas})).await;
    }

    /// A pod that nothing replaces.
    pub async fn job(&self, name: &str, cpu: &str, annotations: Value) {
        let metadata =
            json!({"name": name, "annotations": annotations, "labels": {"app": self.name}});
        self.site.api.post(PODS, &json!({"metadata": metadata, "spec": self.spec(cpu)})).await.ok();
    }

    /// Patches the spec of the object that has the pool's name.
    pub async fn patch(&self, collection: &str, spec: Value) {
        self.site
            .api
            .patch(&format!("{collection}/{}", self.name), &json!({"spec": spec}))
            .await
            .ok();
    }

    pub async fn pods(&self) -> Vec<Value> {
        self.site.api.list(&format!("{PODS}?labelSelector=app%3D{}", self.name)).await
    }

    /// Waits until exactly this many of its pods run, and gives them.
    pub async fn running(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} pods of {} run", self.name), async || {
            let mut pods = self.pods().await;
            pods.retain(is_running);
            (pods.len() == count).then_some(pods)
        })
        .await
    }

    pub async fn claims(&self) -> Vec<Value> {
        self.labelled(CLAIMS).await
    }

    pub async fn nodes(&self) -> Vec<Value> {
        self.labelled(NODES).await
    }

    /// Waits until the pool has nodes of exactly these types and nothing else, and gives them.
    pub async fn settles_on(&self, types: &[&str]) -> Vec<Value> {
        eventually(&format!("{} has the nodes {types:?}", self.name), async || {
            let (nodes, claims) = (self.nodes().await, self.claims().await);
            let mut found: Vec<_> = nodes.iter().map(|node| label(node, TYPE_LABEL)).collect();
            found.sort_unstable();
            let ready =
                claims.iter().filter(|it| condition(it, "Ready")["status"] == "True").count();
            (found == types && claims.len() == types.len() && ready == types.len())
                .then_some(nodes.clone())
        })
        .await
    }

    pub async fn instances(&self) -> Vec<Value> {
        let mut all = self.site.api.list(INSTANCES).await;
        all.retain(|instance| self.owns(instance));
        all
    }

    /// Every instance that was ever launched for it, in order.
    pub fn launched(&self) -> Vec<Arc<Value>> {
        self.site.instances.ever(|instance| self.owns(instance))
    }

    pub fn owns(&self, instance: &Value) -> bool {
        let claim = instance["spec"]["nodeClaim"].as_str().unwrap_or_default();
        claim.rsplit_once('-').is_some_and(|(pool, _)| pool == self.name)
    }

    pub async fn is_gone(&self) {
        until(&format!("{} has no claim, node or instance", self.name), async || {
            self.claims().await.is_empty()
                && self.nodes().await.is_empty()
                && self.instances().await.is_empty()
        })
        .await;
    }

    /// Waits for a condition of the NodePool to have this status, and gives its message.
    pub async fn condition(&self, kind: &str, status: &str) -> String {
        eventually(&format!("{kind} of {} is {status}", self.name), async || {
            let pool = self.site.api.get(&format!("{POOLS}/{}", self.name)).await.ok();
            let found = condition(&pool, kind);
            (found["status"] == status).then(|| found["message"].as_str().unwrap().to_owned())
        })
        .await
    }

    pub async fn set_instance(&self, node: &Value, spec: Value) {
        self.site
            .api
            .patch(&format!("{INSTANCES}/{}", name(node)), &json!({"spec": spec}))
            .await
            .ok();
    }

    async fn labelled(&self, path: &str) -> Vec<Value> {
        self.site.api.list(&format!("{path}?labelSelector={POOL_LABEL}%3D{}", self.name)).await
    }
}

/// A file of the folder that `HOLDFAST_FIXTURES` names.
pub fn fixture(path: &str) -> Option<PathBuf> {
    let found =
        std::env::var_os("HOLDFAST_FIXTURES").map(|folder| PathBuf::from(folder).join(path));
    if found.is_none() {
        eprintln!("{path} is left out: HOLDFAST_FIXTURES is not set");
    }
    found
}

pub fn is(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

/// The patch of a pool that launches only these types, on demand.
pub fn only(types: &[&str]) -> Value {
    let requirements = [is("karpenter.sh/capacity-type", &["on-demand"]), is(TYPE_LABEL, types)];
    json!({"template": {"spec": {"requirements": requirements}}})
}

pub fn container(requests: Value) -> Value {
    json!({"name": "main", "image": "app", "resources": {"requests": requests}})
}

/// The patch of a pod spec whose replicas each need a node of their own.
pub fn apart(app: &str) -> Value {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

pub fn deployment(name: &str, replicas: u32, pod_spec: Value) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec},
        },
    })
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn names(objects: &[Value]) -> Vec<String> {
    objects.iter().map(|object| name(object).to_owned()).collect()
}

pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["labels"][key].as_str().unwrap_or_default()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

impl Api {
    /// Ends a job as its own success would.
    pub async fn finish(&self, pod: &str) {
        self.annotate(pod, json!({"holdfast.dev/sim-run-for": "1s"})).await.ok();
    }

    /// Does the part of the agent that removes a startup taint.
    pub async fn remove_taint(&self, node: &str, key: &str) {
        until("the taint is removed", async || {
            let reply = self.get(&format!("{NODES}/{node}")).await;
            let mut taints = reply.body["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.retain(|taint| taint["key"] != key);
            let version = json!({"resourceVersion": reply.body["metadata"]["resourceVersion"]});
            self.patch_node(node, json!({"metadata": version, "spec": {"taints": taints}}))
                .await
                .code
                != 409
        })
        .await;
    }
}
