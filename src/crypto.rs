//! The cryptography that rustls uses.

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
pub fn tls_crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn use_ring_for_tls() {
    // It fails only if a provider is installed already.
    let _ = tls_crypto().install_default();
}
