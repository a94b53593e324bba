//! A token speaks for one pod and no other.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::{Sidecar, rig, runner, token};
use crate::harness::objects::{HOLD, merged};
use crate::harness::tls::{Registered, Tls};
use crate::harness::{Rig, until};

/// The token with its claims changed, under its old signature or the test cluster's own key.
fn altered(token: &str, change: Value, signer: Option<&Rig>) -> String {
    let parts: Vec<&str> = token.split('.').collect();
    let claims = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(parts[1]).unwrap()).unwrap();
    let claims = BASE64_URL_SAFE_NO_PAD.encode(merged(claims, change).to_string());
    let signed = format!("{}.{claims}", parts[0]);
    let Some(rig) = signer else { return format!("{signed}.{}", parts[2]) };
    let key = PrivatePkcs8KeyDer::from_pem_file(rig.cluster.path("accounts.key")).unwrap();
    let random = ring::rand::SystemRandom::new();
    let key =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.secret_pkcs8_der(), &random);
    let signature = key.unwrap().sign(&random, signed.as_bytes()).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test]
async fn a_token_holds_and_releases_only_its_own_pod() {
    let rig = rig(1, &[]).await;
    let first = runner(&rig, "job", "a", json!({})).await;
    let (sidecar, other) =
        (Sidecar::start(&rig, &first, &[]).await, Sidecar::beside(&rig, "other", json!({})).await);
    other.take("build").await.ok();
    assert!(rig.admin.annotations("job").await.is_null());
    assert_eq!(sidecar.release("build").await.ok()["released"], false);
    assert_eq!(rig.admin.annotations("other").await[HOLD], "true");

    let uid = rig.admin.pod("other").await.ok()["metadata"]["uid"].clone();
    sidecar.set_token(&altered(
        &first,
        json!({"kubernetes.io": {"pod": {"name": "other", "uid": uid}}}),
        None,
    ));
    sidecar.release("build").await.refused(401, "the API server rejects the token");

    // The guard still remembers the first token when a later pod takes the name.
    rig.admin.remove_pod("job").await.ok();
    other.set_token(&runner(&rig, "job", "a", json!({})).await);
    sidecar.set_token(&first);
    sidecar.take("build").await.refused(401, "no longer exists");
    other.take("build").await.ok();
    sidecar.release("build").await.refused(401, "no longer exists");
    assert_eq!(rig.admin.annotations("job").await[HOLD], "true");
}

#[tokio::test]
async fn bad_tokens_get_clear_errors_and_rotations_keep_working() {
    let mut rig = rig(1, &[]).await;
    let good = runner(&rig, "job", "a", json!({})).await;
    let sidecar = Sidecar::start(&rig, &good, &[]).await;
    let bound = json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "job"}});
    for (token, words) in [
        (
            token(&rig, merged(bound.clone(), json!({"audiences": ["another"]}))).await,
            "audience is not holdfast.dev",
        ),
        (token(&rig, json!({})).await, "not bound to a pod"),
        ("junk".to_owned(), "not a service-account token"),
    ] {
        sidecar.set_token(&token);
        sidecar.take("build").await.refused(401, words);
    }
    std::fs::remove_file(&sidecar.token_file).unwrap();
    sidecar.take("build").await.refused(503, "cannot read the pod's token");

    // The API server issues none for under ten minutes.
    sidecar.set_token(&altered(
        &good,
        json!({"exp": jiff::Timestamp::now().as_second() + 5}),
        Some(&rig),
    ));
    sidecar.take("build").await.ok();
    until("it expires", async || sidecar.take("build").await.message().contains("token expired"))
        .await;
    sidecar.set_token(&token(&rig, bound).await);
    sidecar.take("build").await.ok();

    // The new replica shares nothing with the connection and the authority that the sidecar has.
    let old = Tls::trusting(&Registered::read(&rig.admin).await.authorities, None);
    let rotate = json!({"metadata": {"annotations": {"holdfast.dev/rotate": "true"}}});
    rig.admin.patch("/api/v1/namespaces/default/secrets/holdfast-tls", &rotate).await.ok();
    rig.replicas.clear();
    rig.add_replicas(1, &[]).await;
    assert!(old.stream(rig.holds.port).await.is_err());
    sidecar.release("build").await.ok();
}
