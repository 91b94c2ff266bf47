//! Which certificates a server may show.

use std::path::PathBuf;
use std::sync::Arc;

use base::{Error, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    Full,
    /// The certificate may be for another name.
    IssuerOnly,
    Nothing,
}

pub struct Trust {
    /// A PEM file that takes the place of the system's authorities.
    pub roots: Option<PathBuf>,
    pub check: Check,
}

#[derive(Debug)]
struct Verifier {
    roots: Vec<CertificateDer<'static>>,
    check: Check,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let mut roots = Vec::new();
        if let Some(path) = &self.roots {
            let unusable = |why: String| {
                Error::invalid(format!("sslrootcert {} cannot be used: {why}", path.display()))
                    .remedy("Give a PEM file with the server's certificate, or that of its issuer.")
            };
            let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
            roots.extend(CertificateDer::pem_slice_iter(base::files::without_bom(&pem)).flatten());
            if roots.is_empty() {
                return Err(unusable("it holds no certificate".to_owned()));
            }
        }
        #[allow(
            deprecated,
            reason = "the other provider, aws-lc, would add minutes to every build"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier { roots, check: self.check, provider: Arc::clone(&provider) };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

impl Verifier {
    /// Made only once a server shows a certificate: a system may have no authorities, and need none.
    fn authorities(&self) -> Result<Arc<dyn ServerCertVerifier>, rustls::Error> {
        let provider = Arc::clone(&self.provider);
        if self.roots.is_empty() {
            return Ok(Arc::new(rustls_platform_verifier::Verifier::new(provider)?));
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().cloned());
        match WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider).build() {
            Ok(verifier) => Ok(verifier),
            Err(_) => Err(CertificateError::UnknownIssuer.into()),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        if self.check == Check::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        // A self-signed certificate, as PostgreSQL's manual makes one, is no chain that rustls accepts.
        if self.roots.iter().any(|root| root == certificate) {
            if self.check == Check::Full {
                let parsed = rustls::server::ParsedCertificate::try_from(certificate)?;
                rustls::client::verify_server_name(&parsed, name)?;
            }
            return Ok(ServerCertVerified::assertion());
        }
        match self.authorities()?.verify_server_cert(certificate, chain, name, ocsp, now) {
            // The name is checked last.
            Err(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            )) if self.check == Check::IssuerOnly => Ok(ServerCertVerified::assertion()),
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
