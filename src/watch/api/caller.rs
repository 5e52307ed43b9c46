//! Who is at the other end of a connection, for the record of commands.

use std::net::SocketAddr;

use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

const MAX_NAME_CHARS: usize = 200;

/// Such as `user sluice`, `certificate oncall.example.test` or `address 10.0.0.7`.
#[derive(Clone)]
pub struct Caller(pub String);

impl Caller {
    /// A client that has shown no certificate.
    pub fn at_address(address: SocketAddr) -> Self {
        Self(format!("address {}", address.ip()))
    }

    /// A client whose certificate TLS has verified.
    pub fn with_certificate(certificate: &CertificateDer<'_>) -> Self {
        let name = name_in(certificate).unwrap_or_else(|| "without a name".into());
        Self(format!("certificate {}", name.chars().take(MAX_NAME_CHARS).collect::<String>()))
    }

    #[cfg(unix)]
    pub fn this_user() -> Self {
        Self::with_user_id(uzers::get_current_uid())
    }

    #[cfg(not(unix))]
    pub fn this_user() -> Self {
        Self(format!("user {}", std::env::var("USERNAME").unwrap_or_default()))
    }

    #[cfg(unix)]
    fn with_user_id(id: u32) -> Self {
        match uzers::get_user_by_uid(id) {
            Some(user) => Self(format!("user {}", user.name().to_string_lossy())),
            None => Self(format!("user {id}")),
        }
    }
}

#[cfg(unix)]
impl axum::extract::connect_info::Connected<axum::serve::IncomingStream<'_, tokio::net::UnixListener>> for Caller {
    fn connect_info(stream: axum::serve::IncomingStream<'_, tokio::net::UnixListener>) -> Self {
        match stream.io().peer_cred() {
            Ok(credentials) => Self::with_user_id(credentials.uid()),
            Err(_) => Self("an unknown user of the socket".into()),
        }
    }
}

/// The subject's common name, or else its first alternative name.
fn name_in(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    if let Some(common_name) = certificate.subject().iter_common_name().next() {
        return common_name.as_str().ok().map(String::from);
    }
    match certificate.subject_alternative_name().ok()??.value.general_names.first()? {
        GeneralName::DNSName(name) | GeneralName::RFC822Name(name) | GeneralName::URI(name) => Some(name.to_string()),
        _ => None,
    }
}
