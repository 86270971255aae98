//! A listener's certificate, which a reload replaces for the connections that come after it.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::{LoadError, TlsFiles, read_text};
use crate::crypto::tls_crypto;

pub(super) const ALPN_HTTP2: &[u8] = b"h2";

/// Empty for a listener that speaks plain HTTP.
#[derive(Clone, Debug, Default)]
pub struct Tls(Arc<ArcSwapOption<ServerConfig>>);

impl Tls {
    pub fn load(files: Option<&TlsFiles>) -> Result<Self, LoadError> {
        let tls = Self::default();
        tls.reload(files).map(|()| tls)
    }

    /// A failure leaves the last good certificate in force.
    pub fn reload(&self, files: Option<&TlsFiles>) -> Result<(), LoadError> {
        self.0.store(files.map(read).transpose()?.map(Arc::new));
        Ok(())
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.0.load_full().map(TlsAcceptor::from)
    }
}

fn read(TlsFiles { cert, key }: &TlsFiles) -> Result<ServerConfig, LoadError> {
    let chain = CertificateDer::pem_slice_iter(read_text(cert)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| unreadable(cert, "certificate"))?;
    let secret = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes());
    let secret = secret.map_err(|_| unreadable(key, "unencrypted private key"))?;
    let builder = ServerConfig::builder_with_provider(tls_crypto().into()).with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    let mut config = config.map_err(|error| {
        LoadError::of_file(
            key,
            format!("it can't serve as the key of the first certificate in {}: {error}", cert.display()),
        )
    })?;
    config.alpn_protocols = vec![ALPN_HTTP2.to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// The parser's own messages quote the file, which may be a key.
fn unreadable(file: &Path, wanted: &str) -> LoadError {
    LoadError::of_file(file, format!("it holds no {wanted} in PEM form"))
}
