//! The keys, tokens and kubeconfigs of one local control plane.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;

use super::Error;

pub struct Credentials {
    pub admin_token: String,
    pub scheduler_token: String,
    pub manager_token: String,
    /// The API server's self-signed certificate, as PEM.
    pub certificate: String,
}

impl Credentials {
    pub fn create(folder: &Path) -> Result<Self, Error> {
        let key = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(failed);
        let (serving, accounts) = (key()?, key()?);
        let subject = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).map_err(failed)?;
        let credentials = Self {
            admin_token: token()?,
            scheduler_token: token()?,
            manager_token: token()?,
            certificate: subject.self_signed(&serving).map_err(failed)?.pem(),
        };
        let tokens = format!(
            "{},admin,admin,system:masters\n{},system:kube-scheduler,scheduler,system:masters\n\
             {},system:kube-controller-manager,manager,system:masters\n",
            credentials.admin_token, credentials.scheduler_token, credentials.manager_token
        );
        for (name, text) in [
            ("serving.crt", &credentials.certificate),
            ("serving.key", &serving.serialize_pem()),
            ("accounts.key", &accounts.serialize_pem()),
            ("accounts.pub", &accounts.public_key_pem()),
            ("tokens.csv", &tokens),
        ] {
            write_private(&folder.join(name), text)?;
        }
        Ok(credentials)
    }

    pub fn kubeconfig(&self, port: u16, token: &str) -> String {
        let name = "holdfast-sandbox";
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.certificate),
            }}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        });
        format!("{config:#}\n")
    }

    /// A client that reports a 429 and does not retry it.
    pub async fn client(&self, port: u16, token: &str) -> Result<kube::Client, Error> {
        let file = Kubeconfig::from_yaml(&self.kubeconfig(port, token)).map_err(failed)?;
        let options = KubeConfigOptions::default();
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &options).await.map_err(failed)?;
        config.default_retry = false;
        config.proxy_url = None;
        kube::Client::try_from(config).map_err(failed)
    }
}

pub fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let mut options = std::fs::File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(path)?.write_all(text.as_bytes())
}

fn token() -> Result<String, Error> {
    let mut bytes = [0; 24];
    SystemRandom::new().fill(&mut bytes).map_err(failed)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Credentials(error.to_string())
}
