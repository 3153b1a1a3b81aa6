//! Posts one request, within deadlines. Any part of the URL may be a secret, so no message has it.

use std::error::Error;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Proxy, StatusCode, Url, redirect};
use rustls::ClientConfig;
use tokio::runtime::{self, Runtime};

use crate::config::{Declaration, Invalid, Property, Settings, Value};
use crate::sink::Fault;
use crate::tls;

const ENDPOINT: Property<HttpUrl> = Property::new(
    "endpoint",
    "The `http` or `https` URL. A `user:password@` in it is sent as basic authentication.",
);
const CONNECT_TIMEOUT: Property<NonZeroU64> = Property::new(
    "connectTimeout",
    "Milliseconds for looking up the name, connecting and the TLS handshake.",
)
.default("5000");
const REQUEST_TIMEOUT: Property<NonZeroU64> = Property::new(
    "requestTimeout",
    "A whole request and its answer may take this many milliseconds more than `connectTimeout`.",
)
.default("5000");
const CONTENT_TYPE_HEADER: Property<HeaderValue> =
    Property::new("contentTypeHeader", "The requests' `Content-Type`.").default("text/plain");
const ACCEPT_HEADER: Property<HeaderValue> =
    Property::new("acceptHeader", "Their `Accept`.").default("text/plain");
const PROXY: Property<HttpUrl> = Property::new(
    "proxy",
    "The URL of a proxy. None is taken from the environment, unless this is `${env:https_proxy}` or the like.",
);

pub const PROPERTIES: [Declaration; 6] = [
    ENDPOINT.declaration,
    CONNECT_TIMEOUT.declaration,
    REQUEST_TIMEOUT.declaration,
    CONTENT_TYPE_HEADER.declaration,
    ACCEPT_HEADER.declaration,
    PROXY.declaration,
];

/// An answer's body is read only so that its connection can be used again.
const DRAINED_BYTES: usize = 64 << 10;

struct HttpUrl(Url);

pub struct Endpoint {
    url: Url,
    proxy: Option<Url>,
    headers: HeaderMap,
    connect_timeout: Duration,
    timeout: Duration,
    /// Plain HTTP has none, so that it works on a machine that has no certificates.
    tls: Option<tls::Client>,
    /// Made at the first request, and again for renewed certificates.
    client: Option<(Client, Option<Arc<ClientConfig>>)>,
    /// It runs on the sink's thread, and only during a request.
    runtime: Option<Runtime>,
}

/// A request that got no status.
#[derive(Debug, thiserror::Error)]
#[error("its endpoint {}: {why}", if *.was_sent { "gave no answer" } else { "cannot be reached" })]
pub struct Unanswered {
    pub was_sent: bool,
    pub fault: Fault,
    why: String,
}

impl Value for HttpUrl {
    fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok();
        let url =
            url.filter(|url| matches!(url.scheme(), "http" | "https") && !text.contains(" #"));
        url.map(HttpUrl)
            .ok_or("a URL that starts with http:// or https://".into())
    }
}

impl Value for HeaderValue {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
            .map_err(|_| "text with no control character".into())
    }
}

impl Endpoint {
    pub fn read(settings: &Settings) -> Result<Endpoint, Invalid> {
        let millis = |property| {
            Duration::from_millis(NonZeroU64::get(settings.get(property)).min(u32::MAX.into()))
        };
        let connect_timeout = millis(&CONNECT_TIMEOUT);
        let mut endpoint = Endpoint {
            proxy: settings.optional(&PROXY).map(|proxy| proxy.0),
            headers: HeaderMap::from_iter([
                (CONTENT_TYPE, settings.get(&CONTENT_TYPE_HEADER)),
                (ACCEPT, settings.get(&ACCEPT_HEADER)),
            ]),
            connect_timeout,
            timeout: connect_timeout + millis(&REQUEST_TIMEOUT),
            tls: None,
            client: None,
            runtime: None,
            url: settings.require(&ENDPOINT)?.0,
        };
        if endpoint.uses_tls() {
            endpoint.tls = Some(tls::Client::read(settings)?);
        }
        Ok(endpoint)
    }

    fn uses_tls(&self) -> bool {
        let mut urls = self.proxy.iter().chain([&self.url]);
        urls.any(|url| url.scheme() == "https")
    }

    pub fn post(&mut self, body: Bytes) -> Result<StatusCode, Unanswered> {
        let tls = self.tls.as_ref().map(tls::Client::config);
        let address = |tls: &Option<Arc<ClientConfig>>| tls.as_ref().map(Arc::as_ptr);
        let client = match &self.client {
            Some((client, made_with)) if address(made_with) == address(&tls) => client,
            _ => &self.client.insert((self.client(tls.as_deref())?, tls)).0,
        };
        let runtime = match &self.runtime {
            Some(runtime) => runtime,
            None => self.runtime.insert(
                runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?,
            ),
        };
        // A request's own timeout, unlike the client's, also covers the whole of the answer.
        let request = client.post(self.url.clone()).timeout(self.timeout);
        runtime.block_on(async {
            // The runtime polls its sockets at the first, and drops the connections that the server
            // has closed at the second. A request on one of those would count as a possible repeat.
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
            let (mut answer, mut drained) = (request.body(body).send().await?, 0);
            while drained < DRAINED_BYTES
                && let Ok(Some(chunk)) = answer.chunk().await
            {
                drained += chunk.len();
            }
            Ok(answer.status())
        })
    }

    fn client(&self, tls: Option<&ClientConfig>) -> reqwest::Result<Client> {
        // reqwest wants one even for plain HTTP.
        tls::provider();
        let mut builder = Client::builder()
            .no_proxy()
            // Following one would turn the POST into a GET, whose 200 would pass for a delivery.
            .redirect(redirect::Policy::none())
            .connect_timeout(self.connect_timeout)
            .http1_title_case_headers()
            .user_agent(concat!("flume-wal/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.headers.clone());
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(Proxy::all(proxy.clone())?);
        }
        match tls {
            Some(config) => builder.tls_backend_preconfigured(config.clone()).build(),
            None => builder.tls_certs_only([]).build(),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A lookup of the name may still hang.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl From<std::io::Error> for Unanswered {
    fn from(error: std::io::Error) -> Self {
        Unanswered {
            was_sent: false,
            fault: Fault::of(&error),
            why: error.to_string(),
        }
    }
}

impl From<reqwest::Error> for Unanswered {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        Unanswered {
            was_sent: !error.is_connect() && !error.is_builder(),
            fault: if error.is_timeout() {
                Fault::Silent
            } else {
                Fault::of(&error)
            },
            why: causes.last().unwrap_or(&error).to_string(),
        }
    }
}
