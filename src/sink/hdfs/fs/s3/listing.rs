//! Asks S3 about unfinished uploads, for which object_store has no call of its own.

use std::io::{self, ErrorKind};
use std::time::Duration;

use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::signer::{Method, SignedUrlOptions, Signer};
use roxmltree::{Document, Node};

use super::{S3, translate};

const SIGNATURE_LIFE: Duration = Duration::from_secs(900);

impl S3 {
    /// Whether an upload has any part. Some servers do not tell one that has none from one that is gone.
    pub(super) fn has_parts(&self, key: &Path, id: &str) -> io::Result<bool> {
        self.ask(key, [("uploadId", id), ("max-parts", "1")], |root| {
            root.children().any(|child| child.has_tag_name("Part"))
        })
    }

    /// The ids of the uploads to `key`.
    pub(super) fn uploads(&self, key: &Path) -> io::Result<Vec<String>> {
        let query = [("uploads", ""), ("prefix", key.as_ref())];
        self.ask(&Path::default(), query, |root| {
            let to_key = root
                .children()
                .filter(|upload| field(*upload, "Key") == Some(key.as_ref()));
            to_key
                .filter_map(|upload| Some(field(upload, "UploadId")?.to_owned()))
                .collect()
        })
    }

    /// What `read` makes of the answer, or the default if there is no such upload.
    fn ask<T: Default>(
        &self,
        key: &Path,
        query: [(&str, &str); 2],
        read: impl FnOnce(Node) -> T,
    ) -> io::Result<T> {
        let options = SignedUrlOptions::new().with_query(query);
        let (status, body) = self.remote.call(async {
            let url = self
                .store
                .signed_url_opts(Method::GET, key, SIGNATURE_LIFE, &options);
            let mut request = HttpRequest::new(HttpRequestBody::empty());
            *request.uri_mut() = url
                .await
                .map_err(translate)?
                .as_str()
                .parse()
                .map_err(io::Error::other)?;
            // Only the kind is told, as the error may quote the URL, which is signed.
            let failed = |error: object_store::client::HttpError| {
                io::Error::other(format!("the request failed ({:?})", error.kind()))
            };
            let response = self.http.execute(request).await.map_err(failed)?;
            io::Result::Ok((
                response.status(),
                response.into_body().bytes().await.map_err(failed)?,
            ))
        })??;
        let text = String::from_utf8_lossy(&body);
        let document = Document::parse(&text).ok();
        let root = document.as_ref().map(Document::root_element);
        match (root, root.and_then(|root| field(root, "Code"))) {
            (_, Some("NoSuchUpload")) => Ok(T::default()),
            (Some(root), None) if status.is_success() => Ok(read(root)),
            (_, code) => {
                let kind = if status == 403 {
                    ErrorKind::PermissionDenied
                } else {
                    ErrorKind::Other
                };
                let message = format!(
                    "listing its uploads gives {status} {}",
                    code.unwrap_or_default()
                );
                Err(io::Error::new(kind, message))
            }
        }
    }
}

fn field<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children()
        .find(|child| child.has_tag_name(name))?
        .text()
}
