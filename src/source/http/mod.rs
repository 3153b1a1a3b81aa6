//! The `http` source: a request is one commit, and 200 says that it is synced.

mod handler;
pub mod json;
mod keys;
mod unicode;

use std::cell::RefCell;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;

use super::net::{self, Client, Endpoint, Limits, Mishap, Seat, Ticket};
use super::{Guarantee, Intake, Source, SourceError};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::declarations;
use crate::event::{MAX_EVENT_BYTES, now_ms};
use handler::Handler;
use keys::{Key, Keys, Retention};

const HANDLER: Property<Handler> = Property::new(
    "handler",
    "What makes events of a request: the default, or \
     `org.apache.flume.sink.solr.morphline.BlobHandler`.",
)
.default(handler::JSON);
const MAX_REQUEST_BYTES: Property<NonZeroUsize> = Property::new(
    "maxRequestBytes",
    "The longest body of a request. A longer one gets 413.",
)
.default("16777216");
const MAX_BLOB_LENGTH: Property<NonZeroUsize> = Property::new(
    "handler.maxBlobLength",
    "A lower limit than that for the blob handler. A blob is never cut.",
);

pub(super) const HTTP: Component<Box<dyn Source>> = Component {
    name: "http",
    class: "org.apache.flume.source.http.HTTPSource",
    doc: "Takes events in HTTP requests, and answers 200 once they are synced.",
    properties: declarations![
        [
            net::BIND.declaration,
            net::PORT.declaration,
            HANDLER.declaration,
            MAX_REQUEST_BYTES.declaration,
            MAX_BLOB_LENGTH.declaration,
            Declaration::unused("handler.*", "No effect: the handlers read nothing else."),
        ],
        keys::PROPERTIES,
        net::TCP,
        [
            Declaration::unused("enableSSL", "An old name for `ssl`."),
            Declaration::unused("keystorePassword", "An old name for `keystore-password`."),
            Declaration::unused("excludeProtocols", "An old name for `exclude-protocols`."),
            Declaration::unused(
                "SslContextFactory.*",
                "Jetty's own settings. With `ssl` they are an error."
            ),
            Declaration::unused("QueuedThreadPool.*", "No effect: it tunes Jetty."),
            Declaration::unused("HttpConfiguration.*", "No effect: it tunes Jetty."),
            Declaration::unused("ServerConnector.*", "No effect: it tunes Jetty."),
        ],
    ],
    build: |settings| Ok(Box::new(Http::read(settings)?)),
};

/// What a connection buffers on its own, and so the most that a request's headers may take.
const BUFFER_BYTES: usize = 32 << 10;

/// How long a connection may take to send the headers of its next request.
const HEADERS_DEADLINE: Duration = Duration::from_secs(60);

/// How long a client may go on sending a request that was refused.
const LINGER: Duration = Duration::from_secs(2);

const REFUSED: Mishap = Mishap {
    what: "requests refused",
    why: "Each answer told its client why",
};

struct Http {
    endpoint: Endpoint,
    limits: Limits,
    handler: Handler,
    limit_bytes: usize,
    retention: Retention,
}

/// What the connections of one run share.
struct Server {
    handler: Handler,
    limit_bytes: usize,
    keys: RefCell<Keys>,
}

/// Why nothing of a request is stored.
#[derive(Debug)]
pub struct Refusal(StatusCode, String);

impl Http {
    fn read(settings: &Settings) -> Result<Http, Invalid> {
        refuse_jetty_tls(settings)?;
        let handler = settings.get(&HANDLER);
        let mut limit_bytes = settings.get(&MAX_REQUEST_BYTES).get();
        if handler == Handler::Blob {
            let blob_bytes = settings.optional(&MAX_BLOB_LENGTH).map(usize::from);
            limit_bytes = (limit_bytes.min(MAX_EVENT_BYTES)).min(blob_bytes.unwrap_or(usize::MAX));
        }
        Ok(Http {
            handler,
            limit_bytes,
            limits: Limits::read(settings),
            retention: Retention::read(settings),
            endpoint: Endpoint::read(settings, &net::BIND)?,
        })
    }
}

impl Source for Http {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(
            "a request that is sent again is stored twice, unless it has an `Idempotency-Key`",
        )
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let port = self.endpoint.first_port();
        let saved = intake.resume(|former| net::is_of_port(former, port))?;
        let server = Rc::new(Server {
            handler: self.handler,
            limit_bytes: self.limit_bytes,
            keys: RefCell::new(Keys::new(self.retention, port, saved)),
        });
        net::serve_tcp(intake, &self.endpoint, self.limits, move |client| {
            server.clone().talk(client)
        })
    }
}

impl Server {
    async fn talk(self: Rc<Self>, mut client: Client) {
        let seat = client.seat.clone();
        let service = service_fn(|request| self.answer(request, &seat));
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADERS_DEADLINE)
            .max_buf_size(BUFFER_BYTES)
            // Else it would read, and the client would seem idle, while a commit is awaited.
            .half_close(true)
            .serve_connection(TokioIo::new(&mut client), service);
        // Whatever failed, the client has been told, or cannot be.
        let _ = served.await;
        // Closing with unread bytes resets the connection, which can wipe out the last answer.
        let _ = (seat.hold(0).await, client.shutdown().await);
        let mut nowhere = tokio::io::sink();
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut client, &mut nowhere)).await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        seat: &Seat,
    ) -> Result<Response<String>, Infallible> {
        let taken = self.take(request, seat).await;
        seat.hold(0).await;
        Ok(match taken {
            Ok(ticket) => {
                ticket.is_stored().await;
                Response::default()
            }
            Err(refusal) => {
                seat.hub().mishaps.count(REFUSED, 1);
                refusal.into()
            }
        })
    }

    /// Adds the request's events to the outbox, unless it has been seen before.
    async fn take(&self, request: Request<Incoming>, seat: &Seat) -> Result<Ticket, Refusal> {
        let (head, body) = request.into_parts();
        check_method(&head)?;
        let body = self.receive(body, seat).await?;
        let key = Key::of(&head, &body)?;
        let hub = seat.hub();
        hub.outbox.room().await;

        // Nothing is awaited from here on. So of two requests with one key exactly one finds it
        // new, and the other's ticket covers the commit of the first.
        let (mut keys, now_ms) = (self.keys.borrow_mut(), now_ms());
        if !keys.has_seen(key.as_ref(), now_ms)? {
            let events = self
                .handler
                .events(&head, &body, self.limit_bytes, now_ms)?;
            let positions = keys.remember(key, now_ms, &hub.mishaps);
            hub.outbox.fill().append(events, positions);
        }
        Ok(hub.outbox.ticket())
    }

    async fn receive(&self, mut body: Incoming, seat: &Seat) -> Result<Vec<u8>, Refusal> {
        let mut bytes = Vec::new();
        let too_large = || Refusal::too_large(format!("over {} bytes", self.limit_bytes));
        if body.size_hint().lower() > self.limit_bytes as u64 {
            return Err(too_large());
        }
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                // The client's own fault cannot be told from our stopping, and this suits both.
                let text = format!("the request did not arrive whole ({error}); send it again");
                Refusal(StatusCode::SERVICE_UNAVAILABLE, text)
            })?;
            let data = frame.into_data().unwrap_or_default();
            if bytes.len() + data.len() > self.limit_bytes {
                return Err(too_large());
            }
            seat.hold(bytes.len() + data.len()).await;
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    }
}

/// One of these may be all that keeps strangers out.
fn refuse_jetty_tls(settings: &Settings) -> Result<(), Invalid> {
    let jetty = settings.under("SslContextFactory");
    match jetty.entries().next() {
        Some((key, _)) if crate::tls::is_on(settings)? => {
            let remedy = "use `keystore`, `truststore`, `require-client-cert` and the like instead";
            Err(jetty.error(key, "Jetty's settings for TLS would be ignored", remedy))
        }
        _ => Ok(()),
    }
}

fn check_method(head: &Parts) -> Result<(), Refusal> {
    let status = match head.method {
        Method::POST | Method::GET => return Ok(()),
        Method::TRACE | Method::OPTIONS => StatusCode::FORBIDDEN,
        _ => StatusCode::METHOD_NOT_ALLOWED,
    };
    Err(Refusal(status, "send events with POST".into()))
}

impl Refusal {
    fn bad(text: String) -> Refusal {
        Refusal(StatusCode::BAD_REQUEST, text)
    }

    /// For the few mistakes of a client that Flume answers with 500.
    fn failed(text: String) -> Refusal {
        Refusal(StatusCode::INTERNAL_SERVER_ERROR, text)
    }

    fn too_large(why: String) -> Refusal {
        let text = format!("the request is too large ({why}); send less at a time");
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, text)
    }
}

impl From<Refusal> for Response<String> {
    fn from(Refusal(status, text): Refusal) -> Self {
        let mut response = Response::new(text + "\n");
        *response.status_mut() = status;
        let headers = [
            (CONTENT_TYPE, "text/plain; charset=utf-8"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (ALLOW, "POST, GET"),
        ];
        let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(headers);
        response
    }
}
