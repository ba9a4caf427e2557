//! Ed25519, from the TLS provider.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::SignatureScheme::ED25519;
use rustls::pki_types::{PrivateKeyDer, SignatureVerificationAlgorithm};

use crate::Error;
use crate::client::tls_provider;
use crate::sys::host::random;

/// What stands before the 32 bytes of a private key in PKCS #8 (RFC 8410).
const PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
pub const SIGNATURE: usize = 64;

/// It is never stored, so an elector that restarts is a stranger, and is bound by no promise of its last life.
pub struct Signer {
    signer: Box<dyn rustls::sign::Signer>,
    /// In base64.
    pub public_key: String,
}

#[derive(Clone, Copy)]
pub struct Verifier(&'static dyn SignatureVerificationAlgorithm);

pub fn generate() -> Result<(Signer, Verifier), Error> {
    let seed = [random()?, random()?, random()?, random()?].map(u64::to_ne_bytes);
    let generate = || {
        let provider = tls_provider()?;
        let der = [PKCS8_HEAD, seed.as_flattened()].concat();
        let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(der.into())).ok()?;
        let public_key = BASE64_STANDARD.encode(key.public_key()?.last_chunk::<32>()?);
        let (_, algorithms) = provider
            .signature_verification_algorithms
            .mapping
            .iter()
            .find(|(scheme, _)| *scheme == ED25519)?;
        Some((Signer { signer: key.choose_scheme(&[ED25519])?, public_key }, Verifier(*algorithms.first()?)))
    };
    generate().ok_or_else(|| {
        Error::invalid("deputies need Ed25519: turn on the feature aws-lc-rs or ring of kube-elect")
    })
}

impl Signer {
    /// The body, and its signature after it.
    pub fn seal(&self, body: &[u8]) -> Option<Vec<u8>> {
        Some([body, &self.signer.sign(body).ok()?].concat())
    }
}

impl Verifier {
    pub fn accepts(self, public_key: &str, body: &[u8], signature: &[u8]) -> bool {
        BASE64_STANDARD
            .decode(public_key)
            .is_ok_and(|key| self.0.verify_signature(&key, body, signature).is_ok())
    }
}
