//! The connections of one sink. A claim or a note may name another file system than it has now.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use wal::disk::Disk;

use super::local::Local;
use super::{Doing, FileSystem, FsError};
use crate::sink::hdfs::hadoop_conf::HadoopConf;
use crate::sink::hdfs::location::{Location, Volume};

/// How file systems are reached. It holds secrets.
#[cfg_attr(not(feature = "hdfs"), expect(dead_code))]
pub struct Access {
    pub conf: HadoopConf,
    /// Where the sink writes.
    pub location: Location,
    pub timeout: Duration,
    /// A principal and a keytab.
    pub login: Option<(String, String)>,
    pub proxy_user: Option<String>,
}

pub struct Volumes {
    access: Access,
    /// How many calls may be under way.
    pub threads: usize,
    open: BTreeMap<Volume, Arc<dyn FileSystem>>,
}

impl Volumes {
    pub fn new(access: Access, threads: usize) -> Volumes {
        Volumes {
            access,
            threads,
            open: BTreeMap::new(),
        }
    }

    pub fn open(
        &mut self,
        volume: &Volume,
        disk: &Arc<dyn Disk>,
    ) -> Result<Arc<dyn FileSystem>, FsError> {
        if !self.open.contains_key(volume) {
            let fs = self.connect(volume, disk).doing("reach", volume, "/")?;
            self.open.insert(volume.clone(), fs);
        }
        Ok(self.open[volume].clone())
    }

    /// Ends all connections, and whatever is under way on them.
    pub fn disconnect(&mut self) {
        self.open.clear();
    }

    /// Whether `url` is on the local disk, or on the file system that the sink writes to.
    pub fn is_near(&self, url: &str) -> bool {
        let near = [&Volume::Local, &self.access.location.volume];
        Location::parse(url, &self.access.conf).is_ok_and(|found| near.contains(&&found.volume))
    }

    /// The start of what `url` leads to.
    pub fn fetch(
        &mut self,
        url: &str,
        max_bytes: usize,
        disk: &Arc<dyn Disk>,
    ) -> io::Result<Vec<u8>> {
        #[cfg(feature = "http-sink")]
        if url.starts_with("http://") || url.starts_with("https://") {
            return download(url, max_bytes, self.access.timeout);
        }
        let location = Location::parse(url, &self.access.conf);
        let location = location.map_err(|why| io::Error::new(ErrorKind::InvalidInput, why))?;
        let fs = self
            .open(&location.volume, disk)
            .map_err(io::Error::other)?;
        // Opening a pipe would wait for ever.
        if fs.length(&location.path)?.unwrap_or(0) == 0 {
            return Err(io::Error::new(
                ErrorKind::NotFound,
                "the file is missing or empty",
            ));
        }
        Ok(fs.read(&location.path, max_bytes)?.into())
    }

    fn connect(&self, volume: &Volume, disk: &Arc<dyn Disk>) -> io::Result<Arc<dyn FileSystem>> {
        match volume {
            Volume::Local => Ok(Arc::new(Local(disk.clone()))),
            #[cfg(feature = "hdfs")]
            Volume::Hdfs(url) => Ok(Arc::new(super::hadoop::Hadoop::connect(url, &self.access)?)),
            #[cfg(feature = "s3")]
            Volume::S3(bucket) => Ok(Arc::new(super::s3::S3::connect(bucket, &self.access)?)),
            #[cfg(not(all(feature = "hdfs", feature = "s3")))]
            _ => Err(io::Error::other(
                "this flume-wal was built without that file system",
            )),
        }
    }
}

#[cfg(feature = "http-sink")]
fn download(url: &str, max_bytes: usize, timeout: Duration) -> io::Result<Vec<u8>> {
    use std::io::Read;
    crate::tls::provider();
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .timeout(timeout)
        .build();
    let response = client.and_then(|client| client.get(url).send()?.error_for_status());
    let response = response.map_err(|error| io::Error::other(error.without_url()))?;
    let mut bytes = Vec::new();
    response.take(max_bytes as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
