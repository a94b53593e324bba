//! The guard's memory under bad requests, and with the cache of a very large cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;

use crate::harness::tls::{Registered, Tls};
use crate::harness::{Cluster, Guard, Rig, Tap, mebibytes, within};
use crate::replay::{self, NODES, PODS};

pub async fn hostile() {
    let rig = Rig::start(1, &[]).await;
    let (registered, guard) = (Registered::read(&rig.admin).await, &rig.replicas[0]);
    let tls = Tls::trusting(&registered.authorities, None);
    let evict = format!("{}/evict", registered.prefix);
    let junk = Bytes::from(vec![b'['; 21 << 20]);
    let kinds = [(&*evict, 21 << 20), (&evict, 8 << 20), (&evict, 1000), ("/elsewhere", 1 << 20)];
    println!("  at the start: {:.1} MiB resident", mebibytes(&guard.process, "VmRSS"));
    for round in 1..=4 {
        for _ in 0..10 {
            let burst = kinds.iter().cycle().take(64);
            let burst = burst
                .map(|(path, size)| tls.send(guard.port, "POST", path, "", junk.slice(..*size)));
            assert!(join_all(burst).await.iter().all(|reply| !reply.succeeded()));
        }
        let [now, peak] = ["VmRSS", "VmHWM"].map(|field| mebibytes(&guard.process, field));
        println!(
            "  after {} bad requests: {now:.1} MiB resident, {peak:.1} MiB at the peak",
            round * 640
        );
    }
}

pub async fn cache() {
    let cluster = Cluster::bare().await;
    let pod_watches = Arc::new(AtomicUsize::new(0));
    let routes = axum::Router::new()
        .route("/api/v1/pods", replay::twice(PODS, replay::pod, pod_watches.clone()))
        .route("/api/v1/nodes", replay::twice(NODES, replay::node, Arc::default()));
    let tap = Tap::replaying(&cluster, &cluster.admin, routes).await;
    let guard = Guard::spawn(&cluster, &tap.kubeconfig, None, &[]);
    let relisted = async || (pod_watches.load(Ordering::Relaxed) >= 2).then_some(());
    within(Duration::from_secs(600), "the pods are listed twice", relisted).await;
    assert_eq!(guard.metric("holdfast_held_pods").await, (PODS / 10) as f64);
    let [now, peak] = ["VmRSS", "VmHWM"].map(|field| mebibytes(&guard.process, field));
    println!(
        "  {PODS} pods and {NODES} nodes, listed twice: {now:.1} MiB resident, {peak:.1} MiB at the peak"
    );
}
