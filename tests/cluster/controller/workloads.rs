//! Seeded random workloads, judged by the real kube-scheduler. `HOLDFAST_SEEDS=A..B` runs others.

use fastrand::Rng;
use serde_json::{Value, json};

use super::site::*;
use crate::harness::objects::{NODES, PODS, merged};
use crate::harness::until;

const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const HOSTNAME: &str = "kubernetes.io/hostname";
const AGENT: &str = "example.com/agent";
const TRAITS: usize = 16;

#[tokio::test]
async fn feasible_pods_run_and_infeasible_ones_launch_nothing() {
    let seeds = std::env::var("HOLDFAST_SEEDS").unwrap_or("1..2".to_owned());
    let (first, end) = seeds.split_once("..").expect("HOLDFAST_SEEDS is A..B");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        eprintln!("seed {seed}");
        run(&Site::start().await, Rng::with_seed(seed)).await;
    }
}

async fn run(site: &Site, mut rng: Rng) {
    add_pools(site).await;
    let infeasible = [
        (json!({"containers": [container(json!({"cpu": "500"}))]}), "cpu"),
        (json!({"nodeSelector": {ZONE_LABEL: "mars-1a"}}), "mars-1a"),
        (json!({"nodeSelector": {"tier": "special"}}), "taint"),
        (
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]}),
            "absent",
        ),
        (json!({"affinity": {"podAffinity": required(ZONE_LABEL, "nobody")}}), "affinity"),
    ];
    for (index, (extra, words)) in infeasible.iter().enumerate() {
        let spec = merged(json!({"containers": [container(json!({"cpu": "1"}))]}), extra.clone());
        let name = format!("infeasible-{index}");
        site.api.post(PODS, &json!({"metadata": {"name": name}, "spec": spec})).await.ok();
        site.event(&name, "FailedScheduling", words).await;
    }
    assert_eq!(site.api.list(CLAIMS).await, [] as [Value; 0]);

    // The second wave meets running nodes and nodes in flight.
    let mut wanted = 0;
    for wave in 0..2 {
        for index in 0..TRAITS {
            let (app, replicas) = (format!("w{wave}-{index}"), rng.u32(1..6));
            let mut spec = json!({"containers": [container(requests(&mut rng))]});
            // The first six combine with any of the others, so every workload stays feasible.
            for kind in [rng.usize(..6), index] {
                spec = merged(spec.clone(), feature(site, kind, &app, spec, &mut rng).await);
            }
            site.api.post(DEPLOYMENTS, &deployment(&app, replicas, spec)).await.ok();
            wanted += replicas as usize;
        }
        until("there are nodes", async || !site.api.list(NODES).await.is_empty()).await;
    }
    until("every feasible pod and every DaemonSet pod runs", async || {
        let nodes = site.api.list(NODES).await;
        let registered = |node: &&Value| label(node, "karpenter.sh/registered") == "true";
        for node in nodes.iter().filter(registered).filter(|node| has_taint(node, AGENT)) {
            site.api.remove_taint(name(node), AGENT).await;
        }
        let pods = site.api.list(PODS).await;
        pods.iter().filter(|pod| is_running(pod)).count() == wanted + nodes.len()
            && pods.len() == wanted + nodes.len() + infeasible.len()
    })
    .await;
    let preferred = site.api.get(&format!("{POOLS}/preferred")).await.ok();
    let cpus: u32 = preferred["status"]["resources"]["cpu"].as_str().unwrap().parse().unwrap();
    assert!((1..=24).contains(&cpus), "the pool of the highest weight has {cpus} CPUs");
    eprintln!("{wanted} pods run on {} nodes", site.instances.ever(|_| true).len());
}

async fn add_pools(site: &Site) {
    let pool = |spec: Value| json!({"pool": merged(json!({"disruption": {"consolidateAfter": "Never"}}), spec)});
    let flexible = json!({"key": TYPE_LABEL, "operator": "Exists", "minValues": 2});
    let preferred = json!({"weight": 50, "limits": {"cpu": 24}, "template": {"spec": {"requirements": [flexible]}}});
    let special = json!({"template": {
        "metadata": {"labels": {"tier": "special"}},
        "spec": {
            "taints": [{"key": "special", "effect": "NoSchedule"}],
            "startupTaints": [{"key": AGENT, "effect": "NoSchedule"}],
        },
    }});
    site.pool("general", pool(json!({"weight": 10}))).await;
    site.pool("preferred", pool(preferred)).await;
    site.pool("special", pool(special)).await;
    let agent = json!({
        "containers": [container(json!({"cpu": "150m", "memory": "200Mi"}))],
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical",
    });
    let set = merged(deployment("agent", 0, agent), json!({"spec": {"replicas": null}}));
    site.api.post("/apis/apps/v1/namespaces/default/daemonsets", &set).await.ok();
    let class = json!({"metadata": {"name": "heavy"}, "handler": "heavy", "overhead": {"podFixed": {"cpu": "700m"}}});
    site.api.post("/apis/node.k8s.io/v1/runtimeclasses", &class).await.ok();
}

fn requests(rng: &mut Rng) -> Value {
    json!({"cpu": format!("{}m", rng.u32(1..25) * 100), "memory": format!("{}Mi", rng.u32(1..40) * 128)})
}

fn term(key: &str, app: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

fn required(key: &str, app: &str) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": [term(key, app)]})
}

/// A patch of the pod spec.
async fn feature(site: &Site, kind: usize, app: &str, spec: Value, rng: &mut Rng) -> Value {
    let zone = ZONES[rng.usize(..3)];
    let main = |patch: Value| json!({"containers": [merged(spec["containers"][0].clone(), patch)]});
    let spread = |key: &str, when: &str| json!({"topologySpreadConstraints": [merged(term(key, app), json!({"maxSkew": 1, "whenUnsatisfiable": when}))]});
    let node_affinity =
        |key: &str, value: Value| json!({"affinity": {"nodeAffinity": {key: value}}});
    match kind {
        0 => json!({"initContainers": [merged(container(requests(rng)), json!({"name": "init"}))]}),
        1 => {
            let sidecar = json!({"name": "sidecar", "restartPolicy": "Always"});
            json!({"initContainers": [merged(container(requests(rng)), sidecar)]})
        }
        2 => json!({"runtimeClassName": "heavy"}),
        3 => main(json!({"ports": [{"containerPort": 80, "hostPort": 8000 + rng.u32(..3)}]})),
        4 => {
            json!({"nodeSelector": {"tier": "special"}, "tolerations": [{"key": "special", "operator": "Exists"}]})
        }
        5 => {
            let wish = json!([{"weight": 9, "preference": {"matchExpressions": [is(ZONE_LABEL, &["mars-1a"])]}}]);
            node_affinity("preferredDuringSchedulingIgnoredDuringExecution", wish)
        }
        6 => json!({"nodeSelector": {"kubernetes.io/arch": "amd64", ZONE_LABEL: zone}}),
        7 => {
            let terms = [["mars-1a"], [zone]]
                .map(|zone| json!({"matchExpressions": [is(ZONE_LABEL, &zone)]}));
            node_affinity(
                "requiredDuringSchedulingIgnoredDuringExecution",
                json!({"nodeSelectorTerms": terms}),
            )
        }
        8 => apart(app),
        9 => json!({"affinity": {"podAffinity": required(ZONE_LABEL, app)}}),
        10 => json!({"affinity": {"podAffinity": required(ZONE_LABEL, "w0-6")}}),
        11 => spread(ZONE_LABEL, "DoNotSchedule"),
        12 => spread(HOSTNAME, if rng.bool() { "DoNotSchedule" } else { "ScheduleAnyway" }),
        13 => main(json!({"resources": {"limits": {"nvidia.com/gpu": 1}}})),
        14 => {
            let wish = json!([{"weight": 5, "podAffinityTerm": term(ZONE_LABEL, app)}]);
            json!({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}})
        }
        _ => {
            add_volume(site, app, zone).await;
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": app}}]})
        }
    }
}

/// A volume in `zone` and its claim, both of this name.
pub async fn add_volume(site: &Site, name: &str, zone: &str) {
    let volume = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteMany"],
        "csi": {"driver": "disk.example.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [is(ZONE_LABEL, &[zone])]}]}},
    });
    let claim = json!({"volumeName": name, "accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    for (path, spec) in [
        ("/api/v1/persistentvolumes", volume),
        ("/api/v1/namespaces/default/persistentvolumeclaims", claim),
    ] {
        site.api.post(path, &json!({"metadata": {"name": name}, "spec": spec})).await.ok();
    }
}
