//! The monitoring port: metrics, health and the status page.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use wal::disk::{Disk, OsDisk};

use super::health::Health;
use super::{Options, PREFIX, Subject, flume, prometheus, spawn};
use crate::channel::Failure;
use crate::inspect::Report;
use crate::retry::Throttle;

const DEFAULT_PORT: u16 = 41414;

/// A further connection closes the oldest, so that idle ones neither keep a health check out nor
/// use up the descriptors that events need.
const MAX_CONNECTIONS: usize = 32;

/// A connection carries one request, and has this long for all of it.
const DEADLINE: Duration = Duration::from_secs(10);

/// How long a request waits for a report, which reads the log and so can hang with its disk.
const REPORT_PATIENCE: Duration = Duration::from_secs(5);

/// A report serves all requests for this long, so that many of them cost no more than a few.
const FRESH: Duration = Duration::from_millis(200);

const RETRY: Duration = Duration::from_secs(1);

const JSON: &str = "application/json;charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// By path, each with its type.
const PAGE: [(&str, &str, &str); 5] = [
    (
        "",
        "text/html; charset=utf-8",
        include_str!("page/index.html"),
    ),
    (
        "/page.css",
        "text/css; charset=utf-8",
        include_str!("page/page.css"),
    ),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/drawing.js", SCRIPT, include_str!("page/drawing.js")),
    ("/text.js", SCRIPT, include_str!("page/text.js")),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// What `/metrics` gives, unless the client is Prometheus.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Flume,
    Prometheus,
}

/// A report, and when it was finished.
type Made = (Instant, Arc<Report>);

struct Server {
    form: Form,
    subject: Subject,
    last: Arc<Mutex<Option<Made>>>,
}

pub(super) fn start(options: Options, form: Form, subject: Subject) -> Result<(), Failure> {
    let port = options.get("port", DEFAULT_PORT, "a number up to 65535")?;
    let host = options.text("bind").map(str::to_owned);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let server = Arc::new(Server {
        form,
        subject,
        last: Arc::default(),
    });
    spawn(move || {
        runtime.block_on(async { server.accept(listen(host.as_deref(), port).await).await })
    })
}

/// Keeps trying, as the port may still be that of the agent which this one replaces.
async fn listen(host: Option<&str>, port: u16) -> TcpListener {
    let mut throttle = Throttle::default();
    loop {
        match bind(host, port).await {
            Ok((listener, address)) if address.ip().is_unspecified() => {
                let port = address.port();
                tracing::info!(
                    "monitoring is on port {port} of all addresses, open to whoever can reach this host; -D{PREFIX}bind narrows that"
                );
                return listener;
            }
            Ok((listener, address)) => {
                tracing::info!("monitoring is at http://{address}/");
                return listener;
            }
            Err(error) if throttle.allows(OsDisk.ticks_ms()) => tracing::error!(
                "monitoring cannot listen on port {port}: {error}. It keeps trying; -D{PREFIX}port and -D{PREFIX}bind choose the place"
            ),
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}

async fn bind(host: Option<&str>, port: u16) -> io::Result<(TcpListener, SocketAddr)> {
    let has_ipv6 = || Socket::new(Domain::IPV6, Type::DGRAM, None).is_ok();
    let listener = match host {
        Some(host) => {
            let first = tokio::net::lookup_host((host, port))
                .await?
                .min_by_key(SocketAddr::is_ipv6);
            TcpListener::bind(first.ok_or(io::ErrorKind::NotFound)?).await?
        }
        None if has_ipv6() => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await?,
        None => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
    };
    let address = listener.local_addr()?;
    Ok((listener, address))
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(RETRY).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            if open.len() == MAX_CONNECTIONS {
                open.pop_front().inspect(JoinHandle::abort);
            }
            open.push_back(tokio::spawn(self.clone().talk(stream)));
            // Those that have been accepted get their turn before more push them out.
            tokio::task::yield_now().await;
        }
    }

    async fn talk(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| self.answer(request));
        let served = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(32 << 10)
            .serve_connection(TokioIo::new(stream), service);
        // Whatever failed, the client has been told, or cannot be.
        let _ = timeout(DEADLINE, served).await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let accept = request
            .headers()
            .get(header::ACCEPT)
            .and_then(|value| value.to_str().ok());
        let form = match accept {
            Some(types) if types.contains("openmetrics") || types.contains("version=0.0.4") => {
                Form::Prometheus
            }
            _ => self.form,
        };
        let path = request
            .uri()
            .path()
            .trim_end_matches('/')
            .to_ascii_lowercase();
        Ok(match *request.method() {
            Method::GET | Method::HEAD => self.get(&path, form).await,
            Method::TRACE | Method::OPTIONS => respond(StatusCode::FORBIDDEN, TEXT, "use GET\n"),
            _ => respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n"),
        })
    }

    async fn get(&self, path: &str, form: Form) -> Response<String> {
        if let Some((_, kind, body)) = PAGE.iter().find(|(own, _, _)| *own == path) {
            return respond(StatusCode::OK, kind, *body);
        }
        let show: fn(&Report) -> Response<String> = match (path, form) {
            ("/health/live", _) => return json(true, &serde_json::json!({"alive": true})),
            ("/health/ready", _) => |report| health(report, |health| health.ready),
            ("/health", _) => |report| health(report, |health| health.healthy),
            ("/status", _) => |report| json(true, report),
            ("/metrics", Form::Flume) | ("/metrics/json", _) => flume_json,
            ("/metrics", Form::Prometheus) | ("/metrics/prometheus", _) => {
                |report| respond(StatusCode::OK, PROMETHEUS, prometheus::text(report))
            }
            _ => {
                return respond(
                    StatusCode::NOT_FOUND,
                    TEXT,
                    "there is no such page; / has links to all\n",
                );
            }
        };
        match timeout(REPORT_PATIENCE, self.report()).await {
            Ok(Some(report)) => show(&report),
            _ => respond(
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                "the agent's disk does not answer\n",
            ),
        }
    }

    /// The lock goes with the work, so a disk that hangs holds one thread however many ask.
    async fn report(&self) -> Option<Arc<Report>> {
        let (mut last, subject) = (self.last.clone().lock_owned().await, self.subject.clone());
        if let Some((_, report)) = last.as_ref().filter(|(made, _)| made.elapsed() < FRESH) {
            return Some(report.clone());
        }
        let make = move || {
            let report = Arc::new(subject.report());
            *last = Some((Instant::now(), report.clone()));
            report
        };
        tokio::task::spawn_blocking(make).await.ok()
    }
}

fn flume_json(report: &Report) -> Response<String> {
    let named = |entry: flume::Entry| (format!("{}.{}", entry.kind, entry.name), entry.values);
    json(
        true,
        &BTreeMap::from_iter(flume::entries(report).into_iter().map(named)),
    )
}

fn health(report: &Report, passes: fn(&Health) -> bool) -> Response<String> {
    let health = Health::of(report);
    json(passes(&health), &health)
}

fn json(is_good: bool, body: &impl serde::Serialize) -> Response<String> {
    let status = if is_good {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    respond(
        status,
        JSON,
        serde_json::to_string(body).expect("plain data") + "\n",
    )
}

fn respond(status: StatusCode, kind: &'static str, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::ALLOW, "GET, HEAD"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'self'; img-src data:",
        ),
    ];
    (response.headers_mut())
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
