//! Which certificates a server may present.

use sha2::{Digest, Sha256};
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::Error;

#[derive(Debug)]
pub(super) struct Verifier {
    pub trust: Trust,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) enum Trust {
    /// Those with these SHA-256 fingerprints, in lower-case hexadecimal.
    Pinned(Vec<String>),
    /// Those that a root has issued for the node. One that is announced by its IP address may have
    /// the name of a host in the URL instead.
    Issued { roots: RootCertStore, seeds: Vec<ServerName<'static>> },
}

impl Trust {
    /// Takes them also as `openssl` prints them.
    pub fn pinned(fingerprints: &str) -> Result<Self, Error> {
        let clean = |text: &str| {
            let text = text.to_ascii_lowercase().replace([':', ' ', '\n'], "");
            let digits = text.trim_start_matches("sha256").trim_start_matches("fingerprint=");
            (digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
                .then(|| digits.to_owned())
        };
        fingerprints.split(',').map(clean).collect::<Option<_>>().map(Self::Pinned).ok_or_else(|| {
            Error::invalid("the TLS fingerprint is not the 64 hexadecimal digits of a SHA-256: `openssl x509 -noout -fingerprint -sha256` prints them")
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.trust {
            Trust::Pinned(pins) if pins.contains(&hex::encode(Sha256::digest(certificate))) => {}
            Trust::Pinned(_) => {
                return Err(rustls::Error::General(
                    "the certificate does not have the pinned fingerprint".into(),
                ));
            }
            Trust::Issued { roots, seeds } => {
                let certificate = ParsedCertificate::try_from(certificate)?;
                verify_server_cert_signed_by_trust_anchor(
                    &certificate,
                    roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
                let has_name = |name: &ServerName<'_>| verify_server_name(&certificate, name);
                if !matches!(name, ServerName::IpAddress(_))
                    || seeds.iter().all(|seed| has_name(seed).is_err())
                {
                    has_name(name)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
