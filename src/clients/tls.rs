//! TLS for the clients of Consul, Vault and a watcher. It takes the certificates that HashiCorp's own tools take.
//!
//! Two of those are refused by rustls's usual checks: a server's self-signed certificate that is marked as an authority,
//! as `openssl req -x509` makes it, and a client certificate of X.509 version 1, as `openssl x509 -req` makes it.

use std::error::Error;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

/// Whose certificate a client accepts from a server.
pub enum Trust {
    System,
    /// These authorities. Each is also accepted as a server's own certificate.
    Only(Vec<CertificateDer<'static>>),
    Anyone,
}

pub struct ClientCertificate {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

/// Returns `None` unless the text has at least one certificate, and no damaged one.
pub fn parse_certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().ok()?;
    if certificates.is_empty() { None } else { Some(certificates) }
}

impl ClientCertificate {
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, &'static str> {
        let chain = parse_certificates(certificate).ok_or("the client certificate is not valid PEM")?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the client certificate's key is not valid PEM")?;
        Ok(Self { chain, key })
    }

    pub fn is_version_1(&self) -> bool {
        parse_x509_certificate(&self.chain[0]).is_ok_and(|(_, parsed)| parsed.version() == X509Version::V1)
    }

    /// rustls would compare the certificate with the key itself, but it cannot read version 1.
    fn into_certified_key(self, provider: &CryptoProvider) -> Result<CertifiedKey, Box<dyn Error>> {
        let key = provider.key_provider.load_private_key(self.key)?;
        let (_, parsed) = parse_x509_certificate(&self.chain[0]).map_err(|_| "the client certificate is damaged")?;
        if key.public_key().is_some_and(|public_key| public_key.as_ref() != parsed.public_key().raw) {
            return Err("the client's key does not belong to its certificate; give the key that it was made for".into());
        }
        Ok(CertifiedKey::new(self.chain, key))
    }
}

/// `protocols` are the names to offer through ALPN.
pub fn client_config(
    trust: Trust,
    certificate: Option<ClientCertificate>,
    protocols: &[&str],
) -> Result<ClientConfig, Box<dyn Error>> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(server_verifier(trust, provider.clone())?);
    let mut config = match certificate {
        Some(certificate) => {
            let resolver = SingleCertAndKey::from(certificate.into_certified_key(&provider)?);
            builder.with_client_cert_resolver(Arc::new(resolver))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(config)
}

fn server_verifier(trust: Trust, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ServerCertVerifier>, Box<dyn Error>> {
    let algorithms = provider.signature_verification_algorithms;
    let accepted = match trust {
        Trust::System => return Ok(Arc::new(rustls_platform_verifier::Verifier::new(provider)?)),
        Trust::Anyone => Accepted::Any,
        Trust::Only(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.iter().cloned());
            let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()?;
            Accepted::AuthoritiesAndIssued { authorities, chains }
        }
    };
    Ok(Arc::new(ServerVerifier { accepted, algorithms }))
}

#[derive(Debug)]
struct ServerVerifier {
    accepted: Accepted,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
enum Accepted {
    Any,
    AuthoritiesAndIssued { authorities: Vec<CertificateDer<'static>>, chains: Arc<WebPkiServerVerifier> },
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Accepted::AuthoritiesAndIssued { authorities, chains } = &self.accepted else {
            return Ok(ServerCertVerified::assertion());
        };
        if !authorities.contains(presented) {
            return chains.verify_server_cert(presented, intermediates, name, ocsp_response, now);
        }
        require_valid_at(presented, now)?;
        verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn require_valid_at(certificate: &CertificateDer<'_>, time: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) = parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let seconds = time.as_secs() as i64;
    if seconds < parsed.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if seconds > parsed.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn an_authority_is_a_servers_own_certificate_only_while_it_is_valid() {
        let mut parameters = CertificateParams::new(["consul.test".to_string()]).unwrap();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.not_before = date_time_ymd(2020, 1, 1);
        parameters.not_after = date_time_ymd(2030, 1, 1);
        let certificate = parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone();
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = server_verifier(Trust::Only(vec![certificate.clone()]), provider).unwrap();

        let is_accepted_in = |year: u64| {
            let time = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 365 * 86_400));
            verifier.verify_server_cert(&certificate, &[], &"consul.test".try_into().unwrap(), &[], time).is_ok()
        };
        assert_eq!([2019, 2025, 2031].map(is_accepted_in), [false, true, false]);
    }
}
