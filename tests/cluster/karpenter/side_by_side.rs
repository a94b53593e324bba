//! Both controllers in one cluster, each with a pool of its own.

use serde_json::json;

use super::{Beside, drift};
use crate::controller::site::*;
use crate::harness::until;

#[tokio::test]
#[ignore = "needs Karpenter"]
async fn each_controller_keeps_to_its_own_pool() {
    let rig = Beside::start(&["--provider=sim", "--external-kubelets"]).await;
    let (theirs, [first, second]) = rig.pool("theirs", json!({})).await;
    let ours = rig.site.pool("ours", json!({"pool": only(&["c6g.large"])})).await;
    ours.deploy(2, "500m", apart("ours")).await;
    ours.running(2).await;
    let before = names(&ours.settles_on(&["c6g.large"; 2]).await);

    // While one replaces its nodes, the other must neither help nor hinder.
    drift(theirs).await;
    rig.goes(&first).await;
    rig.goes(&second).await;
    let kept = names(&theirs.settles_on(&["x.1"; 2]).await);
    assert_eq!(names(&ours.nodes().await), before);

    drift(ours).await;
    until("our nodes are replaced", async || {
        names(&ours.nodes().await).iter().all(|node| !before.contains(node))
    })
    .await;
    ours.settles_on(&["c6g.large"; 2]).await;
    assert_eq!(names(&theirs.nodes().await), kept);

    for pool in [ours, theirs] {
        pool.running(2).await;
        pool.scale(0).await;
    }
    ours.is_gone().await;
    theirs.is_gone().await;
    assert_eq!(rig.site.nodes.ever(|_| true).len(), 8, "a pod got a node from both");
}
