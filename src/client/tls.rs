//! Builds the rustls configuration, and accepts the certificates that Go accepts.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, NamedGroup, RootCertStore,
    SignatureScheme,
};

use crate::Error;
use crate::credentials::Pems;
use crate::error::Kind;

pub fn config(pems: &Pems, insecure: bool) -> Result<Arc<ClientConfig>, Error> {
    let mut provider =
        provider().ok_or_else(|| fail("TLS needs the feature aws-lc-rs or ring of kube-elect"))?;
    // rustls offers P-384 before X25519, and kube-apiserver 1.23 accepts that offer. P-384 costs it so much CPU that
    // many replicas which connect at once can stall it. So P-384 comes after X25519, as in client-go.
    provider.kx_groups.sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    let provider = Arc::new(provider);
    let trust = if insecure { None } else { Some(Trust::new(pems.ca.as_deref())?) };
    let verifier = CertificateVerifier { trust, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(fail)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &pems.certificate {
        Some((chain, key)) => builder.with_client_cert_resolver(Arc::new(identity(chain, key, &provider)?)),
        None => builder.with_no_client_auth(),
    };
    // A resumed session would skip the check of a certificate that has since expired.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// The cause of a failed handshake, and its remedy.
pub fn explain(error: &rustls::Error) -> String {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use CertificateError as Why;
    use rustls::Error::{AlertReceived, InvalidCertificate};

    // These two causes come only as the text of an opaque error.
    let says = |name| error.to_string().contains(name);
    let remedy = match error {
        InvalidCertificate(Why::NotValidForName | Why::NotValidForNameContext { .. }) => {
            "use a name that the certificate holds, in the URL or as tls-server-name"
        }
        InvalidCertificate(
            Why::Expired | Why::ExpiredContext { .. } | Why::NotValidYet | Why::NotValidYetContext { .. },
        ) => "renew the server's certificate, or correct this machine's clock",
        InvalidCertificate(Why::Other(_)) if says("CaUsedAsEndEntity") => {
            "the server's certificate is marked as a CA: issue it with CA:FALSE, or give that very \
             certificate as the authority"
        }
        InvalidCertificate(Why::Other(_)) if says("UnsupportedCertVersion") => {
            "the server's certificate is X.509 v1: issue it as v3, with its names as subjectAltName"
        }
        InvalidCertificate(Why::InvalidPurpose | Why::InvalidPurposeContext { .. }) => {
            "issue the server's certificate with the extended key usage serverAuth; \"any purpose\" is not enough"
        }
        InvalidCertificate(Why::BadSignature) => {
            "the server or its authority has an RSA key under 2048 bits, or another authority of the same \
             name signed the certificate: issue longer keys, or give the authority that signed it"
        }
        // rustls would list every algorithm that it supports, byte by byte.
        InvalidCertificate(Why::UnsupportedSignatureAlgorithmContext { .. }) => {
            return "the server's certificate is signed with an unsupported algorithm, such as SHA-1; sign it \
                    with SHA-256"
                .to_owned();
        }
        InvalidCertificate(_) => "give the certificate authority that signed the server's certificate",
        AlertReceived(HandshakeFailure | InsufficientSecurity) => {
            "let the server offer an ECDHE cipher suite with AES-GCM or ChaCha20, as CBC is not supported; \
             if it does, check the client certificate"
        }
        AlertReceived(ProtocolVersion) => "let the server offer TLS 1.2 or later",
        AlertReceived(_) => "check the client certificate",
        _ => "check that the server speaks TLS at this address",
    };
    format!("{error}; {remedy}")
}

/// Always passed explicitly, so the process-wide default stays the host program's business.
#[allow(unreachable_code)]
pub fn provider() -> Option<CryptoProvider> {
    #[cfg(feature = "aws-lc-rs")]
    return Some(rustls::crypto::aws_lc_rs::default_provider());
    #[cfg(feature = "ring")]
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which its users accept")]
    return Some(rustls::crypto::ring::default_provider());
    None
}

fn identity(chain: &[u8], key: &[u8], provider: &CryptoProvider) -> Result<SingleCertAndKey, Error> {
    let chain = certificates(chain, "the client certificate")?;
    let holds = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
    if holds(key, b"ENCRYPTED PRIVATE KEY") || holds(key, b",ENCRYPTED") {
        return Err(fail(
            "the client key is encrypted: decrypt it with `openssl pkey`, or use an exec plugin",
        ));
    }
    // The parser's own errors may quote the key.
    let labelled = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| fail("the client key holds no PEM private key: supply one"))?;
    // Some installers write the wrong label, and Go goes by the content.
    let key = PrivateKeyDer::try_from(labelled.secret_der().to_vec()).unwrap_or(labelled);
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        fail("the client key is not usable: use RSA of 2048 bits or more, ECDSA or Ed25519 (P-521 needs aws-lc-rs)")
    })?;
    // rustls's own check of this cannot parse X.509 v1.
    if key.public_key().is_some_and(|public| !holds(&chain[0], &public)) {
        return Err(fail("the client key does not belong to the client certificate: supply a matching pair"));
    }
    Ok(CertifiedKey::new(chain, key).into())
}

/// At least one.
fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect();
    if found.is_empty() {
        let remedy =
            "supply plain text that starts with -----BEGIN CERTIFICATE-----, with no byte-order mark";
        return Err(fail(format_args!("{what} holds no PEM certificate: {remedy}")));
    }
    Ok(found)
}

fn fail(message: impl std::fmt::Display) -> Error {
    Error::new(Kind::Tls, message)
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    /// A server may present one of these as it stands.
    pins: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn new(ca: Option<&[u8]>) -> Result<Self, Error> {
        let pins = match ca {
            Some(pem) => certificates(pem, "the certificate authority")?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pins.iter().cloned());
        match ca {
            _ if !roots.is_empty() => Ok(Self { roots, pins }),
            Some(_) => Err(fail("the certificate authority is damaged: copy it afresh")),
            None => Err(fail(
                "no certificate authority is given, and the system has no roots: give the cluster's",
            )),
        }
    }
}

#[derive(Debug)]
struct CertificateVerifier {
    /// None accepts any certificate.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{Other, UnknownIssuer};
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &trust.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // Dates are checked first, so these come from a current certificate that is marked as
            // a CA or has an issuer we lack. Neither matters for one that we were given.
            Err(rustls::Error::InvalidCertificate(UnknownIssuer | Other(_))) if trust.pins.contains(leaf) => {
            }
            chain => chain?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(all(test, any(feature = "aws-lc-rs", feature = "ring")))]
mod tests {
    use rustls::ClientConnection;

    use super::*;

    #[test]
    fn a_handshake_begins_with_x25519_and_can_fall_back_to_p384() {
        let config = config(&Pems::default(), true).unwrap();
        let groups = &config.crypto_provider().kx_groups;
        assert!(groups.iter().any(|group| group.name() == NamedGroup::secp384r1));

        let mut connection = ClientConnection::new(config, "api.test".try_into().unwrap()).unwrap();
        let mut hello = Vec::new();
        connection.write_tls(&mut hello).unwrap();
        // A key share begins with the number of its group and the length of its key.
        let has_share = |start: &[u8]| hello.windows(start.len()).any(|bytes| bytes == start);
        assert!(has_share(&[0, 29, 0, 32]), "there is none for X25519");
        assert!(!has_share(&[0, 24, 0, 97, 4]), "there is one for P-384");
    }
}
