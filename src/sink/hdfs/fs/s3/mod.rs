//! S3, through object_store.
//!
//! Even a small file is a multipart upload, because that can be completed only once: an upload
//! that is gone has been completed, also if a job has since carried the object off.

mod listing;
mod settings;
mod spool;
mod upload;

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, ClientOptions, Error, GetOptions, GetResult, HeaderMap, HeaderValue,
    ObjectStore, ObjectStoreExt, RetryConfig,
};
use tokio::sync::Semaphore;

use super::remote::Remote;
use super::{Access, Fate, FileSystem, Left, Sealed, Upload, Writer, if_there};
use spool::Spool;
use upload::S3File;

/// The name of the metadata that holds an upload's tag.
const TAG: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("flume-wal-tag"));

/// The most bytes of parts that are on their way.
const SENDING_BYTES: usize = 48 << 20;

/// A bucket's lifecycle rules can abort an upload, but no sooner than a day after it began.
const SAFE_AGE_MS: u64 = 12 * 3_600_000;

#[derive(Clone)]
pub struct S3 {
    store: AmazonS3,
    /// Never repeats a request, so that its first answer is the one we see.
    once: AmazonS3,
    /// The same, with `If-None-Match: *` on each request, which object_store cannot otherwise
    /// give a completion.
    completer: AmazonS3,
    http: HttpClient,
    spool: Arc<Spool>,
    /// A permit for each byte of [`SENDING_BYTES`].
    room: Arc<Semaphore>,
    remote: Arc<Remote>,
}

impl S3 {
    /// It connects at the first call.
    pub fn connect(bucket: &str, access: &Access) -> io::Result<S3> {
        crate::tls::provider();
        let settings = settings::read(bucket, access, AmazonS3Builder::from_env())
            .map_err(io::Error::other)?;
        let options = ClientOptions::new()
            .with_allow_http(true)
            .with_timeout(access.timeout);
        let build = |builder: &AmazonS3Builder, options: ClientOptions, max_retries| {
            let retry = RetryConfig {
                max_retries,
                retry_timeout: Duration::from_secs(10),
                ..RetryConfig::default()
            };
            let builder = builder
                .clone()
                .with_client_options(options)
                .with_retry(retry);
            builder.build().map_err(translate)
        };
        let store = build(&settings.builder, options.clone(), 4)?;
        let with_its_keys = settings
            .builder
            .with_credentials(store.credentials().clone());
        let mut headers = HeaderMap::new();
        if settings.is_conditional {
            headers.insert("if-none-match", HeaderValue::from_static("*"));
        }
        Ok(S3 {
            store,
            once: build(&with_its_keys, options.clone(), 0)?,
            completer: build(
                &with_its_keys,
                options.clone().with_default_headers(headers),
                0,
            )?,
            http: ReqwestConnector::default()
                .connect(&options)
                .map_err(translate)?,
            spool: Spool::new()?,
            room: Arc::new(Semaphore::new(SENDING_BYTES)),
            remote: Arc::new(Remote::new(access.timeout)?),
        })
    }

    fn call<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.remote.call(call)?.map_err(translate)
    }

    fn head(&self, key: &Path) -> io::Result<Option<GetResult>> {
        if_there(self.call(self.store.get_opts(key, GetOptions::new().with_head(true))))
    }

    fn complete(&self, key: &Path, upload: &Upload) -> io::Result<()> {
        let parts = upload
            .parts
            .iter()
            .cloned()
            .map(|content_id| PartId { content_id });
        self.call(
            self.completer
                .complete_multipart(key, &upload.id, parts.collect()),
        )
        .map(drop)
    }
}

impl FileSystem for S3 {
    fn length(&self, path: &str) -> io::Result<Option<u64>> {
        Ok(self.head(&key(path)?)?.map(|object| object.meta.size))
    }

    fn read(&self, path: &str, max_bytes: usize) -> io::Result<Bytes> {
        self.call(self.store.get_range(&key(path)?, 0..max_bytes as u64))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Writer>> {
        let (key, tag) = (
            key(path)?,
            format!("{:016x}", getrandom::u64().map_err(io::Error::other)?),
        );
        let attributes = Attributes::from_iter([(TAG, tag.clone())]);
        // A repeated request could start a second upload, of which no note would know.
        let id = self.call(self.once.create_multipart_opts(&key, attributes.into()))?;
        Ok(Box::new(S3File {
            fs: self.clone(),
            key,
            upload: Upload {
                id,
                tag,
                parts: Vec::new(),
            },
            slot: self.spool.slot(),
            sending: Vec::new(),
        }))
    }

    fn publish(&self, file: &Sealed, retry_ms: Option<u64>) -> io::Result<Fate> {
        let (key, Some(upload)) = (key(&file.name.temporary)?, &file.upload) else {
            return Ok(Fate::Unknown);
        };
        let is_ours = |object: GetResult| {
            object
                .attributes
                .get(&TAG)
                .is_some_and(|tag| **tag == upload.tag)
        };
        let found = self.head(&key)?.map(is_ours);
        if found == Some(true) {
            return Ok(Fate::Finished);
        }
        if let Some(now_ms) = retry_ms
            && !self.has_parts(&key, &upload.id)?
        {
            // A lifecycle rule counts from the start of an upload, however late it was closed.
            let is_fresh = now_ms.abs_diff(file.created_ms) < SAFE_AGE_MS;
            // If the key is another writer's, ours may have been refused or overwritten.
            let is_complete =
                is_fresh && found.is_none() && !self.uploads(&key)?.contains(&upload.id);
            return Ok(if is_complete {
                Fate::Finished
            } else {
                Fate::Unknown
            });
        }
        if found == Some(false) {
            return Ok(Fate::Void);
        }
        match self.complete(&key, upload) {
            // On a retry, it may be our own earlier request that was quicker.
            Err(error)
                if retry_ms.is_none()
                    && matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) =>
            {
                Ok(Fate::Void)
            }
            completed => completed.map(|()| Fate::Finished),
        }
    }

    fn discard(&self, path: &str, left: &Left) -> io::Result<()> {
        let key = key(path)?;
        let abort =
            |id: &String| if_there(self.call(self.store.abort_multipart(&key, id))).map(drop);
        if let Left::Created(Some(id)) = left {
            return abort(id);
        }
        for id in self.uploads(&key)? {
            if !self.has_parts(&key, &id)? {
                abort(&id)?;
            }
        }
        Ok(())
    }
}

fn key(path: &str) -> io::Result<Path> {
    Path::parse(path).map_err(|error| io::Error::new(ErrorKind::InvalidFilename, error))
}

fn translate(error: Error) -> io::Error {
    let causes = || {
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
            error.source()
        })
    };
    let of_system = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
    let kind = match error {
        Error::NotFound { .. } => ErrorKind::NotFound,
        Error::AlreadyExists { .. } | Error::Precondition { .. } | Error::NotModified { .. } => {
            ErrorKind::AlreadyExists
        }
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            ErrorKind::PermissionDenied
        }
        _ => of_system
            .map(io::Error::kind)
            .filter(|kind| *kind != ErrorKind::NotFound)
            .unwrap_or(ErrorKind::Other),
    };
    // The body of a refusal quotes the request, with its key id and its session token.
    let text = error.to_string();
    let (summary, body) = text.split_once('<').unwrap_or((&text, ""));
    let code = body
        .split_once("Code>")
        .and_then(|(_, rest)| rest.split('<').next());
    let detail = code
        .map(String::from)
        .or(of_system.map(|cause| format!(": {cause}")));
    io::Error::new(kind, format!("{summary}{}", detail.unwrap_or_default()))
}
