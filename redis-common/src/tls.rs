//! Encryption, set up once for both clients. Certificates are always verified.

use std::io;

use tenure_core::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::options::invalid;

/// A TLS client, from whichever library is built in.
#[derive(Clone, derive_more::Debug)]
#[non_exhaustive]
pub enum Tls {
    /// rustls, with the provider that the process has installed, or else `ring`.
    #[cfg(feature = "rustls")]
    Rustls(#[debug(skip)] tokio_rustls::TlsConnector),
    /// The platform's library.
    #[cfg(feature = "native-tls")]
    Native(#[debug(skip)] tokio_native_tls::TlsConnector),
}

/// A connection's bytes, encrypted or not.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

type Built = Result<Tls, Box<dyn std::error::Error>>;
type Build = fn(ca: Option<&[u8]>, identity: Option<(&[u8], &[u8])>) -> Built;

/// The first is the default.
const LIBRARIES: &[(&str, Build)] = &[
    #[cfg(feature = "rustls")]
    ("rustls", rustls),
    #[cfg(feature = "native-tls")]
    ("native-tls", native),
];

impl Tls {
    /// Encrypts `stream`, which leads to `host`.
    ///
    /// # Errors
    ///
    /// If the handshake fails, as for a certificate that is not trusted or not for `host`.
    pub async fn wrap(&self, host: &str, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        match (self, host, stream) {
            #[cfg(feature = "rustls")]
            (Self::Rustls(connector), host, stream) => {
                let host = host.to_owned().try_into().map_err(io::Error::other)?;
                Ok(Box::new(connector.connect(host, stream).await?))
            }
            #[cfg(feature = "native-tls")]
            (Self::Native(connector), host, stream) => {
                Ok(Box::new(connector.connect(host, stream).await.map_err(io::Error::other)?))
            }
            #[cfg(not(any(feature = "rustls", feature = "native-tls")))]
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// From a URL's options of these names, with `tls` as `wanted`.
    pub(crate) fn load([wanted, ca, cert, key]: [Option<String>; 4]) -> Result<Self> {
        let wanted = wanted.as_deref();
        if wanted.is_some_and(|name| !["rustls", "native-tls"].contains(&name)) {
            return Err(invalid("tls must be rustls or native-tls"));
        }
        let library =
            LIBRARIES.iter().find(|(name, _)| wanted.is_none_or(|wanted| wanted == *name));
        let lack =
            || format!("TLS needs tenure's feature {}", wanted.unwrap_or("rustls or native-tls"));
        let (_, build) = library.ok_or_else(|| Error::new(ErrorKind::Unsupported, lack()))?;
        if cert.is_some() != key.is_some() {
            return Err(invalid("cert and key must be given together"));
        }
        let (ca, cert, key) = (read("ca", ca)?, read("cert", cert)?, read("key", key)?);
        build(ca.as_deref(), cert.as_deref().zip(key.as_deref())).map_err(|error| {
            invalid(format!("the PEM files of ca, cert and key cannot be used: {error}"))
        })
    }
}

/// The error leaves out the path, in case it is the key itself.
fn read(option: &str, path: Option<String>) -> Result<Option<Vec<u8>>> {
    let bytes = path.map(std::fs::read).transpose();
    bytes.map_err(|error| invalid(format!("the file that {option} names cannot be read: {error}")))
}

#[cfg(feature = "rustls")]
fn rustls(ca: Option<&[u8]>, identity: Option<(&[u8], &[u8])>) -> Built {
    use std::sync::Arc;

    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

    let certificates = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(pem) => certificates(pem)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err("no CA certificate was found".into());
    }
    // The provider is named, as leaving it to rustls panics if the build has none, or two.
    #[allow(deprecated, reason = "ring builds everywhere; an application can install another")]
    let ring = || Arc::new(crypto::ring::default_provider());
    let provider = crypto::CryptoProvider::get_default().cloned().unwrap_or_else(ring);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match identity {
        Some((cert, key)) => builder
            .with_client_auth_cert(certificates(cert)?, PrivateKeyDer::from_pem_slice(key)?)?,
        None => builder.with_no_client_auth(),
    };
    Ok(Tls::Rustls(Arc::new(config).into()))
}

#[cfg(feature = "native-tls")]
fn native(ca: Option<&[u8]>, identity: Option<(&[u8], &[u8])>) -> Built {
    let mut builder = native_tls::TlsConnector::builder();
    if let Some(pem) = ca {
        let roots = native_tls::Certificate::stack_from_pem(pem)?;
        if roots.is_empty() {
            return Err("no CA certificate was found".into());
        }
        builder.disable_built_in_roots(true);
        roots.into_iter().for_each(|root| _ = builder.add_root_certificate(root));
    }
    if let Some((cert, key)) = identity {
        builder.identity(native_tls::Identity::from_pkcs8(cert, key)?);
    }
    Ok(Tls::Native(builder.build()?.into()))
}
