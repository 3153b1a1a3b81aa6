//! Judges the other end's certificate, so that what `keytool` makes passes as it does in Java.
//!
//! Beyond the web's rules, a certificate that is itself in the trust store needs no issuer, and one
//! with no alternative names is known by its common name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::certificate::X509Certificate;

use super::ends::provider;
use crate::channel::Failure;

/// Whom one end trusts.
#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
}

/// A sink's view of servers. With no `trust`, any will do.
#[derive(Debug)]
pub struct Servers {
    pub trust: Option<Trust>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

/// A source's view of clients.
#[derive(Debug)]
pub struct Clients {
    trust: Trust,
    by_issuer: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Trust {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let roots = Arc::new(roots);
        Trust {
            certificates,
            roots,
        }
    }

    /// Checks the dates of a certificate that is in the store, and has `by_issuer` judge any other.
    fn judge(
        &self,
        certificate: &CertificateDer,
        now: UnixTime,
        by_issuer: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.certificates.iter().any(|it| it == certificate) {
            return by_issuer();
        }
        let (dates, now) = (parse(certificate)?.validity().clone(), now.as_secs() as i64);
        match (
            now < dates.not_before.timestamp(),
            now > dates.not_after.timestamp(),
        ) {
            (true, _) => Err(CertificateError::NotValidYet.into()),
            (_, true) => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }
}

impl Clients {
    pub fn new(trust: Trust) -> Result<Clients, Failure> {
        let builder = WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), provider());
        Ok(Clients {
            by_issuer: builder.build()?,
            algorithms: provider().signature_verification_algorithms,
            trust,
        })
    }
}

fn parse<'a>(certificate: &'a CertificateDer) -> Result<X509Certificate<'a>, Error> {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

fn check_name(certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    let parsed = parse(certificate)?;
    if parsed.subject_alternative_name() != Ok(None) {
        return verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
    }
    let common_names = parsed.subject().iter_common_name();
    let presented =
        Vec::from_iter(common_names.filter_map(|it| Some(it.as_str().ok()?.to_owned())));
    let host = name.to_str();
    let domain = host
        .split_once('.')
        .map(|(_, domain)| format!("*.{domain}"));
    let domain = domain.filter(|_| matches!(name, ServerName::DnsName(_)));
    let mut wanted = [&*host].into_iter().chain(domain.as_deref());
    if wanted.any(|wanted| presented.iter().any(|it| it.eq_ignore_ascii_case(wanted))) {
        return Ok(());
    }
    let expected = name.to_owned();
    Err(CertificateError::NotValidForNameContext {
        expected,
        presented,
    }
    .into())
}

/// Whoever is trusted, the other end must prove that the certificate is its own.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            trust.judge(certificate, now, || {
                let (own, all) = (
                    ParsedCertificate::try_from(certificate)?,
                    self.algorithms.all,
                );
                verify_server_cert_signed_by_trust_anchor(&own, &trust.roots, chain, now, all)
            })?;
            if self.checks_name {
                check_name(certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    check_signatures!();
}

impl ClientCertVerifier for Clients {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let by_issuer = || self.by_issuer.verify_client_cert(certificate, chain, now);
        self.trust
            .judge(certificate, now, || by_issuer().map(drop))?;
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}
