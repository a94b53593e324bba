//! Certificates: agreeing on one, renewing it, and bringing one's own.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::harness::objects::held;
use crate::harness::tls::{Registered, Tls};
use crate::harness::{Cluster, Rig, until};

const SECRET: &str = "/api/v1/namespaces/default/secrets/holdfast-tls";

async fn stored_authority(rig: &Rig) -> String {
    let secret = rig.admin.get(SECRET).await.ok();
    String::from_utf8(BASE64_STANDARD.decode(secret["data"]["ca.crt"].as_str().unwrap()).unwrap())
        .unwrap()
}

async fn all_serve(rig: &Rig, authority: &str) -> bool {
    let tls = Tls::trusting(authority, None);
    let streams = rig.replicas.iter().map(|replica| tls.stream(replica.port));
    futures::future::join_all(streams).await.iter().all(Result::is_ok)
}

/// Evicts a held pod until `change` is over. Each burst needs new connections, and so meets the
/// certificate of the moment.
async fn without_a_failure(rig: &Rig, change: impl Future<Output = ()>) {
    rig.admin.add_node("a").await;
    rig.admin.run_pod("job", "a", held()).await;
    let burst = async || {
        for reply in futures::future::join_all((0..40).map(|_| rig.autoscaler.evict("job"))).await {
            reply.refused(429, "is held");
        }
        false
    };
    tokio::select! {
        () = change => {}
        () = until("the change is over", burst) => {}
    }
    burst().await;
}

#[tokio::test]
async fn replicas_agree_on_one_certificate_and_rotate_it_without_a_failure() {
    let rig = Rig::start(2, &[]).await;
    let first = stored_authority(&rig).await;
    assert_eq!(Registered::read(&rig.admin).await.authorities, first);
    assert!(all_serve(&rig, &first).await);

    without_a_failure(&rig, async {
        let rotate = json!({"metadata": {"annotations": {"holdfast.dev/rotate": "true"}}});
        rig.admin.patch(SECRET, &rotate).await.ok();
        until("there is a new one", async || stored_authority(&rig).await != first).await;
        let second = stored_authority(&rig).await;
        until("it is served", async || all_serve(&rig, &second).await).await;
    })
    .await;
}

#[tokio::test]
async fn a_certificate_is_renewed_before_it_expires() {
    let rig = Rig::start(1, &[]).await;
    let first = stored_authority(&rig).await;
    // To this replica, a certificate that lasts one year is in its last third.
    let rig = rig.with(1, &["--tls-lifetime=30000h"]).await;
    let second = stored_authority(&rig).await;
    assert_ne!(first, second);
    until("both serve it", async || all_serve(&rig, &second).await).await;
    let expiry = rig.replicas[0].metric("holdfast_certificate_expiry_timestamp_seconds").await;
    assert!(expiry > (jiff::Timestamp::now().as_second() + 29_000 * 3600) as f64);
}

/// Runs the script that users get, and returns the authority that it made.
pub fn make_certificates(folder: &Path, host: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/certs/make.sh");
    let output =
        std::process::Command::new("bash").arg(script).arg(folder).arg(host).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    std::fs::read_to_string(folder.join("ca.crt")).unwrap()
}

#[tokio::test]
async fn files_are_reloaded_and_a_broken_pair_leaves_the_old_one_serving() {
    let cluster = Cluster::bare().await;
    let folders = ["first", "second", "broken"].map(|name| cluster.path(name));
    let authorities = folders.each_ref().map(|folder| make_certificates(folder, "127.0.0.1"));
    std::fs::copy(folders[0].join("tls.key"), folders[2].join("tls.key")).unwrap();
    let (current, next) = (cluster.path("current"), cluster.path("next"));
    let mount = |folder: &Path| {
        std::os::unix::fs::symlink(folder, &next).unwrap();
        std::fs::rename(&next, &current).unwrap();
    };

    mount(&folders[2]);
    let flag = format!("--tls-dir={}", current.display());
    let args = ["serve", "--url=https://127.0.0.1:1", "--listen=127.0.0.1:0", &flag];
    let output = cluster.holdfast_command(&args).output().await.unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("cannot use tls.key with tls.crt"),
        "{output:?}"
    );

    mount(&folders[0]);
    let rig = Rig::prepare(cluster, false).await.with(1, &[&flag]).await;
    assert_eq!(rig.admin.get(SECRET).await.code, 404);
    without_a_failure(&rig, async {
        mount(&folders[2]);
        let errors = async || rig.replicas[0].metric("holdfast_certificate_errors_total").await;
        until("it complains", async || errors().await > 0.0).await;
        assert!(all_serve(&rig, &authorities[0]).await);
        mount(&folders[1]);
        until("the new pair is served", async || all_serve(&rig, &authorities[1]).await).await;
    })
    .await;
}
