//! Talking to the guard directly, as the API server and the sidecars do.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Api, Reply};

pub const REGISTRATION: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/holdfast";

/// What the guard has told the API server.
pub struct Registered {
    pub authorities: String,
    /// `/admit/TOKEN`.
    pub prefix: String,
}

impl Registered {
    pub async fn read(admin: &Api) -> Self {
        let client = admin.get(REGISTRATION).await.ok()["webhooks"][0]["clientConfig"].clone();
        let bundle = BASE64_STANDARD.decode(client["caBundle"].as_str().unwrap()).unwrap();
        let url: http::Uri = client["url"].as_str().unwrap().parse().unwrap();
        let prefix = url.path().rsplit_once('/').unwrap().0.to_owned();
        Self { authorities: String::from_utf8(bundle).unwrap(), prefix }
    }
}

#[derive(Clone)]
pub struct Tls(TlsConnector);

impl Tls {
    /// `identity` is a client certificate and its key, in one PEM text.
    pub fn trusting(authorities: &str, identity: Option<&str>) -> Self {
        let certificates = |pem: &str| -> Vec<_> {
            CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authorities));
        // The cluster's first client installed it.
        let provider = CryptoProvider::get_default().unwrap().clone();
        let builder = ClientConfig::builder_with_provider(provider);
        let builder =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
                builder.with_client_auth_cert(certificates(pem), key).unwrap()
            }
        };
        Self(Arc::new(config).into())
    }

    pub async fn stream(&self, port: u16) -> std::io::Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        self.0.connect("127.0.0.1".try_into().unwrap(), stream).await
    }

    pub async fn connect(&self, port: u16) -> anyhow::Result<Connection> {
        let (sender, connection) = handshake(TokioIo::new(self.stream(port).await?)).await?;
        tokio::spawn(connection);
        Ok(Connection(sender))
    }

    /// One request on a connection of its own.
    pub async fn send(
        &self,
        port: u16,
        method: &str,
        path: &str,
        token: &str,
        body: Bytes,
    ) -> Reply {
        let exchange = async { self.connect(port).await?.send(method, path, token, body).await };
        match exchange.await {
            Ok((code, bytes)) => Reply::new(code, &bytes),
            Err(error) => Reply::new(0, format!("{error:#}").as_bytes()),
        }
    }
}

pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn send(
        &mut self,
        method: &str,
        path: &str,
        token: &str,
        body: Bytes,
    ) -> anyhow::Result<(u16, Bytes)> {
        let mut request = http::Request::builder().method(method).uri(path).header("host", "guard");
        if !token.is_empty() {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        self.0.ready().await?;
        let (head, body) = self.0.send_request(request.body(Full::new(body))?).await?.into_parts();
        Ok((head.status.as_u16(), body.collect().await?.to_bytes()))
    }
}
