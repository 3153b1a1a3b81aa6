//! The broker that most tests share.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use harness::{Peer, Port};
use rcgen::{CertifiedKey, KeyPair};

use crate::judge::Judge;
use crate::relay::Relay;

/// Each test that has a relay takes one listener.
const RELAYS: usize = 12;

pub struct Cluster {
    pub judge: Judge,
    /// It asks for a client's certificate.
    pub tls: Port,
    pub sasl_tls: Port,
    pub kerberos: Port,
    /// Both the broker and its clients show it.
    pub certificate: CertifiedKey<KeyPair>,
    pub data: PathBuf,
    /// Where each listener is, and where it says that it is.
    relays: Mutex<Vec<(Port, Port)>>,
}

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(start);

impl Cluster {
    pub fn relay(&self) -> Relay {
        let ports = self.relays.lock().unwrap().pop();
        let (real, advertised) = ports.expect("raise RELAYS");
        Relay::new(advertised, real.address())
    }

    pub fn file(&self, name: &str) -> String {
        Path::new(&self.data).join(name).display().to_string()
    }
}

fn start() -> Cluster {
    let [tls, sasl_tls, kerberos] = [(); 3].map(|()| Port::free());
    let relays = Vec::from_iter((0..RELAYS).map(|_| (Port::free(), Port::free())));
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (public, secret) = (
        certificate.cert.pem(),
        certificate.signing_key.serialize_pem(),
    );
    let module = "org.apache.kafka.common.security";
    let mut args = vec![
        format!("listener.TLS=SSL:{tls}:{tls}"),
        format!("listener.BOTH=SASL_SSL:{sasl_tls}:{sasl_tls}"),
        format!("listener.KRB=SASL_PLAINTEXT:{kerberos}:{kerberos}"),
        format!("ssl.keystore.key={secret}"),
        format!("ssl.keystore.certificate.chain={public}"),
        format!("ssl.truststore.certificates={public}"),
        format!(
            "listener.name.both.plain.sasl.jaas.config={module}.plain.PlainLoginModule required \
             user_trusted=\"s3cret word\" user_writer=w user_reader=r;"
        ),
        format!("listener.name.both.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;"),
        "listener.name.krb.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required \
         useKeyTab=true storeKey=true keyTab=\"kafka.keytab\" principal=\"kafka/127.0.0.1@TEST\";".into(),
    ];
    args.extend(
        [
            "ssl.keystore.type=PEM",
            "ssl.truststore.type=PEM",
            "listener.name.tls.ssl.client.auth=required",
            "listener.name.both.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
            "listener.name.krb.sasl.enabled.mechanisms=GSSAPI",
            "sasl.kerberos.service.name=kafka",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:ANONYMOUS;User:trusted;User:flume;User:CN=rcgen self signed cert",
            "num.network.threads=1",
        ]
        .map(String::from),
    );
    let listener = |(at, (real, advertised)): (usize, &(Port, Port))| {
        format!("listener.RELAY{at}=PLAINTEXT:{real}:{advertised}")
    };
    args.extend(relays.iter().enumerate().map(listener));
    let fixed = ["kafka", "--quick", "--kerberos"].into_iter();
    let peer = Peer::up_for_good(&Vec::from_iter(
        fixed.chain(args.iter().map(String::as_str)),
    ));
    Cluster {
        judge: Judge::of(&peer.address),
        tls,
        sasl_tls,
        kerberos,
        certificate,
        data: peer.data(),
        relays: Mutex::new(relays),
    }
}
