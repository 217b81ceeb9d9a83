//! TLS through rustls.

mod provider;
mod verifier;

use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::stream::Stream;
use crate::error::Error;
use crate::store::contract::ServerSettings;
use crate::store::redis::protocol::error::{RedisError, Severity};
use crate::store::redis::protocol::location::{Address, Location};
use verifier::{Trust, Verifier};

#[derive(Clone)]
pub(crate) struct Tls {
    connector: TlsConnector,
    /// In place of each node's host.
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    pub fn new(location: &Location, connection: &ServerSettings) -> Result<Self, Error> {
        let provider = provider::choose()?;
        let server_name = location
            .server_name
            .as_deref()
            .map(|name| ServerName::try_from(name.trim().to_owned()));
        let server_name = server_name.transpose().map_err(|_| {
            Error::invalid("the TLS server name is neither a host name nor an IP address: leave out any scheme or port")
        })?;
        let trust = match &location.fingerprints {
            Some(fingerprints) => Trust::pinned(fingerprints)?,
            None => {
                let seeds = location.seeds.iter().filter(|_| server_name.is_none());
                Trust::Issued {
                    roots: roots(connection)?,
                    seeds: seeds.filter_map(host_name).collect(),
                }
            }
        };
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let unusable = |error| Error::invalid(format!("the TLS settings cannot be used: {error}"));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &connection.identity {
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| Error::invalid("the client's private key is not PEM"))?;
                builder
                    .with_client_auth_cert(certificates(chain, "client")?, key)
                    .map_err(unusable)?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self { connector: Arc::new(config).into(), server_name })
    }

    pub async fn wrap(&self, host: &str, stream: TcpStream) -> Result<Box<dyn Stream>, RedisError> {
        let failed = |error: &dyn std::fmt::Display, severity| {
            RedisError::new(format!("the TLS handshake failed: {error}"), severity)
        };
        let name =
            self.server_name.clone().map_or_else(|| ServerName::try_from(host.to_owned()), Ok);
        let name = name.map_err(|error| failed(&error, Severity::Setting))?;
        match self.connector.connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            // That is how rustls's own errors arrive. Any other is the network's.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(failed(&error, Severity::Setting))
            }
            Err(error) => Err(failed(&error, Severity::Broken)),
        }
    }
}

fn host_name(address: &Address) -> Option<ServerName<'static>> {
    let Address::Tcp(host, _) = address else { return None };
    ServerName::try_from(host.clone()).ok().filter(|name| matches!(name, ServerName::DnsName(_)))
}

fn roots(connection: &ServerSettings) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    let trusted = match &connection.roots {
        Some(pem) => certificates(pem, "root")?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    if roots.add_parsable_certificates(trusted).0 == 0 {
        return Err(Error::invalid(
            "there is no usable root certificate: install the system's, or call `root_certificates`",
        ));
    }
    Ok(roots)
}

fn certificates(pem: &[u8], role: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|all| !all.is_empty());
    all.ok_or_else(|| {
        Error::invalid(format!(
            "the {role} certificate is not PEM: pass the file's contents, not its path"
        ))
    })
}
