//! Checks the IMA signature that a server passes on from a file's RPM.

use std::fs;
use std::path::{Path, PathBuf};

use rustls::SignatureScheme;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use webpki::EndEntityCert;

use super::transfer::{cryptography, read_settings};

/// The kernel's `EVM_IMA_XATTR_DIGSIG`, and the version whose signature is of the file's bytes.
const KIND_AND_VERSION: [u8; 2] = [3, 2];
const CERTIFICATE_EXTENSIONS: [&str; 5] = ["der", "pem", "crt", "cer", "cert"];

/// The kernel's `signature_v2_hdr`, and what follows it.
struct Signature {
    schemes: [SignatureScheme; 2],
    /// The end of the certificate's subject key identifier.
    key_id: [u8; 4],
    bytes: Vec<u8>,
}

impl Signature {
    fn parse(hex: &str) -> Option<Self> {
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes: Vec<u8> = hex.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
        let (&hash, rest) = bytes.strip_prefix(&KIND_AND_VERSION)?.split_first()?;
        let (&key_id, rest) = rest.split_first_chunk()?;
        let (_len, rest) = rest.split_first_chunk::<2>()?;
        // The kernel's `enum hash_algo`. Each scheme for ECDSA covers all curves.
        let schemes = match hash {
            4 => [SignatureScheme::RSA_PKCS1_SHA256, SignatureScheme::ECDSA_NISTP256_SHA256],
            5 => [SignatureScheme::RSA_PKCS1_SHA384, SignatureScheme::ECDSA_NISTP384_SHA384],
            6 => [SignatureScheme::RSA_PKCS1_SHA512, SignatureScheme::ECDSA_NISTP521_SHA512],
            _ => return None,
        };
        Some(Self { schemes, key_id, bytes: rest.to_vec() })
    }

    fn holds(&self, contents: &[u8], certificate: &CertificateDer) -> bool {
        let Ok(certificate) = EndEntityCert::try_from(certificate) else { return false };
        let known = cryptography().signature_verification_algorithms.mapping;
        let mut algorithms =
            known.iter().filter(|(scheme, _)| self.schemes.contains(scheme)).flat_map(|(_, all)| *all);
        algorithms.any(|&algorithm| certificate.verify_signature(algorithm, contents, &self.bytes).is_ok())
    }
}

/// `signature` must be of `file`, and by a certificate in one of `folders`.
pub(super) fn verify(file: &Path, signature: Option<&str>, folders: &[PathBuf]) -> Result<(), String> {
    let signature = Signature::parse(signature.ok_or("a file has no signature")?)
        .ok_or("a file's signature is of an unknown kind")?;
    // Each try hashes the whole file, so the id picks the few that are worth one.
    let mut signers = certificates(folders)
        .filter(|certificate| certificate.windows(4).any(|bytes| bytes == signature.key_id))
        .peekable();
    signers.peek().ok_or("DEBUGINFOD_IMA_CERT_PATH has no certificate for a file's signature")?;
    let contents = fs::read(file).map_err(|error| format!("cannot check a file: {error}"))?;
    if signers.any(|signer| signature.holds(&contents, &signer)) {
        Ok(())
    } else {
        Err("a file's signature is wrong".into())
    }
}

fn certificates(folders: &[PathBuf]) -> impl Iterator<Item = CertificateDer<'static>> {
    let paths = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_certificate = |path: &PathBuf| {
        path.is_file()
            && path.extension().is_some_and(|it| CERTIFICATE_EXTENSIONS.iter().any(|known| it == *known))
    };
    let files = paths.filter(is_certificate).flat_map(|path| read_settings(&path));
    files.map(|bytes| CertificateDer::from_pem_slice(&bytes).unwrap_or_else(|_| bytes.into()))
}
