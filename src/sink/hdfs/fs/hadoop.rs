//! HDFS, through hdfs-native.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Once, OnceLock};

use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use super::remote::Remote;
use super::renaming::{self, Renaming};
use super::{Access, Fate, FileSystem, Left, Sealed, Upload, Writer, if_there, tampered};
use crate::machine;

const DEFAULT_PORT: u16 = 8020;

/// A file that has grown by this much is busy: its packets fill up and reach readers unaided.
const BUSY_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Hadoop {
    client: Client,
    /// That of our first file. All later ones are given the same.
    block_bytes: Arc<OnceLock<u64>>,
    remote: Arc<Remote>,
    /// Whether the library may send one call more than once.
    tries_again: bool,
}

struct HadoopFile {
    writer: FileWriter,
    path: String,
    block_bytes: u64,
    length: u64,
    /// Its length at the last sync, and when it was last to be shown.
    synced: u64,
    seen: u64,
    fs: Hadoop,
}

impl Hadoop {
    /// It connects at the first call.
    pub fn connect(url: &str, access: &Access) -> io::Result<Hadoop> {
        // Raises the limit, as each open file has a socket.
        machine::descriptors();
        let remote = Arc::new(Remote::new(access.timeout)?);
        let mut conf = access.conf.values().clone();
        let mut builder = ClientBuilder::new()
            .with_url(resolve(url, &mut conf))
            // The files have been read, with their includes, which the library would skip.
            .with_config_dir("/dev/null")
            .with_io_runtime(remote.handle.clone());
        if let Some((principal, keytab)) = &access.login {
            // GSSAPI's own words for this name neither the file nor the cause.
            std::fs::File::open(keytab).map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot read the keytab {keytab:?}: {error}"),
                )
            })?;
            conf.insert("hadoop.security.authentication".into(), "kerberos".into());
            let host = || format!("/{}", machine::canonical_name().to_lowercase());
            let own = principal
                .contains("/_HOST")
                .then(|| principal.replace("/_HOST", &host()));
            builder = builder
                .with_kerberos_principal(own.as_ref().unwrap_or(principal))
                .with_kerberos_keytab(keytab);
        }
        if let Some(user) = &access.proxy_user {
            builder = builder.with_user(user);
        }
        let tries_again = conf["dfs.client.failover.max.attempts"] != "1";
        let client = remote.call(async { builder.with_config(conf).build() })?;
        Ok(Hadoop {
            client: client.map_err(translate)?,
            block_bytes: Arc::default(),
            remote,
            tries_again,
        })
    }

    fn call<T>(&self, call: impl Future<Output = hdfs_native::Result<T>>) -> io::Result<T> {
        self.remote.call(call)?.map_err(translate)
    }
}

/// The URL for the library, which takes a host with no port for a name service. It also has every
/// call go to the active NameNode, and cuts the library's minutes of silent retries down to
/// seconds, so that the cause of an outage is told.
fn resolve(url: &str, conf: &mut BTreeMap<String, String>) -> String {
    // An observer may lag, and the library does not wait for it before a client's first write. So
    // after a restart, a claimed file that it has yet to hear of would pass for finished.
    conf.retain(|key, _| !key.starts_with("dfs.client.failover.proxy.provider"));
    let (scheme, host) = url.split_once("://").unwrap_or_default();
    let is_service = scheme == "viewfs" || conf.contains_key(&format!("dfs.ha.namenodes.{host}"));
    let attempts = if is_service { "8" } else { "1" };
    for (key, value) in [
        ("max.attempts", attempts),
        ("sleep.base.millis", "100"),
        ("sleep.max.millis", "2000"),
    ] {
        conf.entry(format!("dfs.client.failover.{key}"))
            .or_insert(value.into());
    }
    let has_port = host.contains(':') && !host.ends_with(']');
    match conf.get(&format!("dfs.namenode.rpc-address.{host}")) {
        _ if is_service || has_port => url.to_owned(),
        Some(address) => format!("hdfs://{address}"),
        None => format!("{url}:{DEFAULT_PORT}"),
    }
}

/// The library puts the user's home before a relative path, and the NameNode refuses a dot.
fn undotted(path: &str) -> &str {
    if path == "." { "" } else { path }
}

/// Keeps the first line: a stack trace follows the words of a NameNode.
fn translate(error: HdfsError) -> io::Error {
    if let HdfsError::NoSASLMechanism = error {
        let message = "the cluster wants Kerberos, and the login has failed; check `hdfs.kerberosPrincipal`, `hdfs.kerberosKeytab` and krb5.conf, that the KDC is up, and that libgssapi_krb5 is installed";
        return io::Error::new(ErrorKind::ConnectionRefused, message);
    }
    let kind = match &error {
        HdfsError::IOError(error) if error.kind() != ErrorKind::NotFound => error.kind(),
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::IsADirectoryError(_) => ErrorKind::IsADirectory,
        HdfsError::PermissionDenied(_) => ErrorKind::PermissionDenied,
        // A failed login says nothing of the path.
        HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) => ErrorKind::ConnectionRefused,
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => {
            match class.rsplit('.').next() {
                Some("AccessControlException") => ErrorKind::PermissionDenied,
                Some("AuthorizationException") => ErrorKind::ConnectionRefused,
                Some("DSQuotaExceededException" | "NSQuotaExceededException") => {
                    ErrorKind::QuotaExceeded
                }
                Some("ParentNotDirectoryException") => ErrorKind::NotADirectory,
                Some("SafeModeException" | "RetriableException" | "StandbyException") => {
                    ErrorKind::ResourceBusy
                }
                Some("InvalidPathException") => ErrorKind::InvalidFilename,
                _ => ErrorKind::Other,
            }
        }
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, error.to_string().lines().next().unwrap_or_default())
}

impl FileSystem for Hadoop {
    fn length(&self, path: &str) -> io::Result<Option<u64>> {
        let status = if_there(self.call(self.client.get_file_info(undotted(path))))?;
        Ok(status.map(|status| status.length as u64))
    }

    fn read(&self, path: &str, max_bytes: usize) -> io::Result<Bytes> {
        self.call(async {
            let reader = self.client.read(path).await?;
            reader
                .read_range(0, max_bytes.min(reader.file_length()))
                .await
        })
    }

    fn make_directory(&self, path: &str) -> io::Result<()> {
        match self.call(self.client.mkdirs(undotted(path), 0o777, true)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(io::Error::new(ErrorKind::NotADirectory, error))
            }
            made => made,
        }
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Writer>> {
        let known = self.block_bytes.get().copied();
        let options = WriteOptions {
            block_size: known,
            ..WriteOptions::default()
        };
        let writer = self.call(self.client.create(path, options))?;
        let block_bytes = match known {
            None => self.call(self.client.get_file_info(path))?.blocksize,
            known => known,
        };
        let block_bytes = block_bytes.filter(|&bytes| bytes > 0);
        let block_bytes =
            block_bytes.ok_or(io::Error::other("the NameNode gives it no block size"))?;
        self.block_bytes.get_or_init(|| block_bytes);
        Ok(Box::new(HadoopFile {
            writer,
            path: path.to_owned(),
            block_bytes,
            length: 0,
            synced: 0,
            seen: 0,
            fs: self.clone(),
        }))
    }

    fn publish(&self, file: &Sealed, retry_ms: Option<u64>) -> io::Result<Fate> {
        renaming::publish(self, file, retry_ms.is_some())
    }

    fn recheck(&self, file: &Sealed) -> io::Result<Option<Fate>> {
        // Only the last attempt is known to have been refused. An earlier one may have lost its answer.
        Ok(renaming::recheck(self, file)?.map(|fate| match fate {
            Fate::Void if self.tries_again => Fate::Unknown,
            fate => fate,
        }))
    }

    fn discard(&self, path: &str, left: &Left) -> io::Result<()> {
        renaming::discard(self, path, left)
    }
}

impl Renaming for Hadoop {
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(self.client.rename(from, to, false))
    }

    /// This also ends any lease on it, so there is none to wait for.
    fn remove(&self, path: &str) -> io::Result<()> {
        self.call(self.client.delete(path, false)).map(drop)
    }
}

impl Writer for HadoopFile {
    fn append(&mut self, parts: Vec<Bytes>) -> io::Result<()> {
        for mut part in parts {
            while !part.is_empty() {
                let room = self.block_bytes - self.length % self.block_bytes;
                let front = part.split_to(room.min(part.len() as u64) as usize);
                self.length += self.fs.call(self.writer.write_bytes(front))? as u64;
                // Closing a block does not sync it, and a later sync does not reach back to it.
                if self.length.is_multiple_of(self.block_bytes) {
                    self.hsync()?;
                }
            }
        }
        Ok(())
    }

    fn is_shown(&self) -> bool {
        self.synced == self.length
    }

    fn show(&mut self) -> io::Result<()> {
        let grown = self.length - std::mem::replace(&mut self.seen, self.length);
        if grown < BUSY_BYTES {
            self.hsync()
        } else {
            Ok(())
        }
    }

    fn close(mut self: Box<Self>) -> io::Result<Option<Upload>> {
        self.hsync()?;
        self.fs.call(self.writer.close())?;
        // The writer follows its file wherever somebody moves it, even into the trash.
        match self.fs.length(&self.path)? {
            Some(length) if length == self.length => Ok(None),
            _ => Err(tampered()),
        }
    }
}

impl HadoopFile {
    fn hsync(&mut self) -> io::Result<()> {
        static WARNING: Once = Once::new();
        if std::mem::replace(&mut self.synced, self.length) == self.length {
            return Ok(());
        }
        match self.fs.remote.call(self.writer.hsync())? {
            // The library has no other way of telling.
            Err(HdfsError::OperationFailed(why)) if why.contains("erasure-coded") => {
                WARNING.call_once(|| {
                    tracing::warn!("{:?} is erasure-coded. HDFS cannot sync such files, so they show only once they are closed, and a power cut of many DataNodes can harm the newest", self.path);
                });
                Ok(())
            }
            synced => synced.map_err(translate),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_login_is_not_taken_for_a_shut_directory() {
        for error in [
            HdfsError::NoSASLMechanism,
            HdfsError::SASLError("no ticket".into()),
        ] {
            assert_eq!(translate(error).kind(), ErrorKind::ConnectionRefused);
        }
    }

    #[test]
    fn no_observer_is_asked() {
        let provider = "org.apache.hadoop.hdfs.server.namenode.ha.ObserverReadProxyProvider";
        let given = [
            ("dfs.ha.namenodes.ns", "a,b"),
            ("dfs.client.failover.proxy.provider.ns", provider),
        ];
        let mut conf = BTreeMap::from(given.map(|(key, value)| (key.into(), value.into())));
        assert_eq!(resolve("hdfs://ns", &mut conf), "hdfs://ns");
        assert!(conf.values().all(|value| value != provider));
    }
}
