//! The two ends of a TLS connection, on rustls.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, Error, InconsistentKeys, ServerConfig, SupportedCipherSuite,
    SupportedProtocolVersion,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::options::{Locked, Options};
use super::renewal::Renewed;
use super::stores::{BadStore, Passwords, Store, Unreadable};
use super::verify::{Clients, Servers, Trust};
use crate::channel::Failure;
use crate::config::{Invalid, Settings};
use crate::stream::Stream;

/// A source's end.
pub struct Server(Renewed<ServerConfig>);

/// A sink's end.
pub struct Client(Renewed<ClientConfig>);

/// The cryptography, which this also makes the default of libraries that ask for one.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "only for its lack of a post-quantum exchange; S3 and key stores use ring too"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if one is installed already.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

impl Server {
    /// Reads the properties in [`SERVER`](super::SERVER), and their files.
    pub fn read(settings: &Settings) -> Result<Server, Invalid> {
        let options = Options::read(settings);
        if settings.peek("truststore").is_some() && !options.requires_client_cert {
            let message = "any client is admitted, as in Flume, whatever `truststore` holds";
            settings.warn("truststore", message, "add `require-client-cert = true`");
        }
        checked(settings, options, server_config).map(Server)
    }

    /// Does the handshake. The caller sets its deadline.
    pub async fn accept(&self, stream: Stream) -> io::Result<Stream> {
        let accepted = TlsAcceptor::from(self.0.get()).accept(stream).await;
        Ok(Box::new(accepted?))
    }
}

impl Client {
    /// Reads the properties in [`CLIENT`](super::CLIENT), and their files.
    pub fn read(settings: &Settings) -> Result<Client, Invalid> {
        checked(settings, Options::read(settings), client_config).map(Client)
    }

    /// The settings for new connections, which are the same `Arc` until a file changes.
    pub fn config(&self) -> Arc<ClientConfig> {
        self.0.get()
    }

    /// Does the handshake with `host`. The caller sets its deadline.
    pub async fn connect(&self, host: &str, stream: Stream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connected = TlsConnector::from(self.config())
            .connect(name, stream)
            .await;
        Ok(Box::new(connected.map_err(with_remedy)?))
    }
}

fn checked<T>(
    settings: &Settings,
    options: Options,
    make: fn(&Options) -> Result<T, Failure>,
) -> Result<Renewed<T>, Invalid> {
    Renewed::new(options, make).map_err(|why| {
        let bad = why.downcast_ref::<BadStore>().map(|bad| &bad.path);
        let is_bad = |key: &&str| bad.is_some_and(|bad| settings.peek(key) == bad.to_str());
        let key = ["keystore", "keystore-key", "truststore"]
            .into_iter()
            .find(is_bad);
        let remedy = "check the TLS settings, their files and their passwords";
        settings.error(key.unwrap_or("ssl"), why.to_string(), remedy)
    })
}

fn server_config(options: &Options) -> Result<ServerConfig, Failure> {
    let (provider, versions) = narrowed(options)?;
    let builder =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
    let builder = match (options.requires_client_cert, &options.truststore) {
        (false, _) => builder.with_no_client_auth(),
        (true, None) => return Err("`require-client-cert` needs a `truststore`".into()),
        (true, Some(store)) => {
            builder.with_client_cert_verifier(Arc::new(Clients::new(trust(store)?)?))
        }
    };
    let own = identity(options)?.ok_or("TLS needs a `keystore` with a certificate and its key")?;
    let mut config = builder.with_cert_resolver(own);
    // A client that never reads would close with these unread, which resets the connection and
    // costs what it sent last.
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn client_config(options: &Options) -> Result<ClientConfig, Failure> {
    let (provider, versions) = narrowed(options)?;
    let servers = Servers {
        trust: match &options.truststore {
            _ if options.trusts_all => None,
            Some(store) => Some(trust(store)?),
            None => Some(Trust::new(rustls_native_certs::load_native_certs().certs)),
        },
        checks_name: options.verifies_hostname,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
    let builder = (builder.dangerous()).with_custom_certificate_verifier(Arc::new(servers));
    Ok(match identity(options)? {
        Some(own) => builder.with_client_cert_resolver(own),
        None => builder.with_no_client_auth(),
    })
}

type Versions = Vec<&'static SupportedProtocolVersion>;

fn narrowed(options: &Options) -> Result<(Arc<CryptoProvider>, Versions), Failure> {
    let java_name =
        |suite: &SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13", "TLS");
    let mut provider = Arc::unwrap_or_clone(provider());
    let all = Vec::from_iter(provider.cipher_suites.iter().map(java_name));
    (provider.cipher_suites).retain(|suite| options.suites.allows(&java_name(suite)));
    let has_suite = |version| (provider.cipher_suites.iter()).any(|it| it.version() == version);
    let versions: Versions = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)]
        .into_iter()
        .filter(|(name, version)| options.protocols.allows(name) && has_suite(*version))
        .map(|(_, version)| version)
        .collect();
    if versions.is_empty() {
        let all = all.join(" ");
        let text = "the protocols and cipher suites that are included and excluded leave none";
        return Err(format!("{text}. There are TLSv1.2 and TLSv1.3, with {all}").into());
    }
    Ok((Arc::new(provider), versions))
}

fn trust(Locked { path, password }: &Locked) -> Result<Trust, BadStore> {
    let store = password.as_deref();
    let certificates = Store::read(path, Passwords { store, key: None })?.certificates;
    match certificates.is_empty() {
        true => Err(Unreadable::NoCertificate.at(path)),
        false => Ok(Trust::new(certificates)),
    }
}

fn identity(options: &Options) -> Result<Option<Arc<SingleCertAndKey>>, Failure> {
    let Some(Locked { path, password }) = &options.keystore else {
        return Ok(None);
    };
    let passwords = Passwords {
        store: password.as_deref(),
        key: Some(password.as_deref().unwrap_or_default()),
    };
    let store = Store::read(path, passwords)?;
    let (chain, key) = match (&options.key_file, store.identity) {
        (None, Some(identity)) => (identity.chain, identity.key),
        (None, None) => return Err(Unreadable::NoKey.at(path).into()),
        (Some(file), _) => {
            let identity = Store::read(file, passwords)?.identity;
            (
                store.certificates,
                identity.ok_or(Unreadable::NoKey.at(file))?.key,
            )
        }
    };
    if chain.is_empty() {
        return Err(Unreadable::NoCertificate.at(path).into());
    }
    let key = provider().key_provider.load_private_key(key).map_err(|_| {
        format!("the key for {path:?} is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    let own = CertifiedKey::new(chain, key);
    if own.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(format!("the first certificate in {path:?} is not that of the key").into());
    }
    Ok(Some(Arc::new(own.into())))
}

/// A refusal by either end becomes `PermissionDenied`.
fn with_remedy(error: io::Error) -> io::Error {
    use CertificateError::{BadSignature, NotValidForName, NotValidForNameContext, UnknownIssuer};
    let remedy = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "use a name that it has, renew it with this one, or set `verify-hostname = false`"
        }
        Some(Error::InvalidCertificate(UnknownIssuer | BadSignature)) => {
            "put it or its issuer into `truststore`"
        }
        Some(Error::InvalidCertificate(CertificateError::Other(_))) => {
            "it must be of X.509 version 3, and `truststore` must hold it, or its issuer if it is no authority itself"
        }
        Some(Error::InvalidCertificate(_)) => {
            "the server needs a current certificate that `truststore` trusts"
        }
        Some(Error::AlertReceived(_)) => {
            "compare the protocols, cipher suites and certificates of both ends"
        }
        _ => {
            let remedy =
                "check that the other end has `ssl = true`, and the same `compression-type`";
            return io::Error::new(error.kind(), format!("TLS failed: {error}; {remedy}"));
        }
    };
    io::Error::new(
        io::ErrorKind::PermissionDenied,
        format!("TLS failed: {error}; {remedy}"),
    )
}
