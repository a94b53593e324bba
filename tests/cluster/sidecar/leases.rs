//! Leases lapse when their owner is gone, and not when something else is.

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::json;

use super::{Sidecar, rig, runner};
use crate::harness::objects::HOLD;
use crate::harness::tls::REGISTRATION;
use crate::harness::{Rig, until};

async fn freed(rig: &Rig) {
    until("the lease lapses", async || rig.admin.annotations("job").await[HOLD].is_null()).await;
}

#[tokio::test]
async fn a_lease_survives_its_sidecar_and_lapses_without_its_owner() {
    let rig = rig(2, &[]).await;
    let token = runner(&rig, "job", "a", json!({})).await;
    let sidecar = Sidecar::start(&rig, &token, &[]).await;
    sidecar.take("long?ttl=1h").await.ok();
    sidecar.take("short?ttl=1s").await.ok();
    let port = sidecar.port;
    drop(sidecar.process);
    rig.autoscaler.evict("job").await.refused(429, "is held");

    let sidecar = Sidecar::start_on(port, &rig, &token, &[]).await;
    until("one lapses", async || sidecar.status("").await["holds"][1].is_null()).await;
    assert_eq!(sidecar.status("").await["holds"][0]["name"], "long");
    sidecar.take("long?ttl=1s").await.ok();
    freed(&rig).await;
    until("it is told", async || {
        rig.admin.events("job").await.iter().any(|it| it["reason"] == "HoldLapsed")
    })
    .await;
    rig.drains("job").await;
}

#[tokio::test]
async fn after_an_outage_the_owner_has_a_full_ttl() {
    let mut rig = rig(1, &[]).await;
    let sidecar = Sidecar::beside(&rig, "job", json!({})).await;
    let ttl = SignedDuration::from_secs(5);
    for frozen in [false, true] {
        let expires = sidecar.take("build?ttl=5s").await.ok()["expires"].clone();
        let expires: Timestamp = expires.as_str().unwrap().parse().unwrap();
        if frozen {
            rig.replicas[0].process.signal(Signal::STOP);
        } else {
            rig.replicas.clear();
            sidecar.take("build?started=true").await.refused(503, "cannot reach");
        }
        until("it has expired", async || Timestamp::now() > expires + ttl / 5).await;
        assert_eq!(rig.admin.annotations("job").await[HOLD], "true");

        let back = Timestamp::now();
        if frozen {
            rig.replicas[0].process.signal(Signal::CONT);
        } else {
            rig.add_replicas(1, &[]).await;
        }
        freed(&rig).await;
        assert!(Timestamp::now() >= back + ttl, "frozen: {frozen}");
    }
}

#[tokio::test]
async fn with_the_registration_gone_no_hold_is_promised() {
    let rig = rig(1, &[]).await;
    let sidecar = Sidecar::beside(&rig, "job", json!({})).await;
    rig.admin.delete(REGISTRATION).await.ok();
    until("it is noticed", async || sidecar.status("").await["enforced"] == false).await;
    sidecar.take("build").await.refused(503, "configuration is missing");
    assert_eq!(sidecar.take("build?started=true").await.ok()["enforced"], false);
}
