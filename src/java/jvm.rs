//! The JVM's process: starts it, hands each component its messages, passes on what it prints, and
//! kills it when it falls silent.
//!
//! Invariant: a component learns of the JVM's end only once the process is gone, so the successor
//! of a sink or a source never runs beside it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use super::class_path::{ClassPath, join};
use super::message::Message;
use super::{Options, compile, launcher, variable};
use crate::channel::Failure;
use crate::text::printable;

/// The least time that a JVM gets to start.
const START: Duration = Duration::from_secs(60);
/// How long it gets to exit before it is killed.
const EXIT: Duration = Duration::from_secs(3);
/// A longer line of its output is shown in pieces.
const LINE_BYTES: u64 = 64 << 10;

/// Left to itself, a JVM takes most of a gigabyte for garbage that is a few batches. These give
/// way to any option for the heap or the collector, since a JVM refuses two that disagree.
const SMALL_HEAP: [&str; 2] = ["-XX:+UseSerialGC", "-Xms64m"];
const READ_BY_JVM: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];

/// A running JVM. Dropping this ends it.
pub struct Jvm {
    class_path: ClassPath,
    socket: UnixStream,
    /// Held while a message is written.
    writing: Mutex<()>,
    post: Arc<Mutex<Post>>,
    listener: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Post {
    mailboxes: BTreeMap<u32, Sender<Message>>,
    last_id: u32,
    /// How the JVM ended, once it has.
    end: Option<String>,
}

impl Jvm {
    pub fn start(options: &Options, class_path: ClassPath) -> Result<Arc<Jvm>, Failure> {
        let (socket, theirs) = UnixStream::pair()?;
        let (output, printed) = io::pipe()?;
        let child = command(options, &class_path)?
            .stdin(OwnedFd::from(theirs))
            .stdout(printed.try_clone()?)
            .stderr(printed)
            // Ctrl-C is for the agent, which stops the components in order.
            .process_group(0)
            .spawn()
            .map_err(|error| format!("`java` cannot be run: {error}"))?;
        tracing::info!("the JVM starts, as process {}", child.id());

        let (printing, has_printed) = mpsc::channel::<()>();
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("java output").spawn(move || {
            pass_on(output);
            drop(printing);
        })?;
        let post = Arc::<Mutex<Post>>::default();
        let (input, theirs, patience) = (socket.try_clone()?, post.clone(), options.patience);
        let listener = named("java").spawn(move || {
            let Err(error) = listen(&input, &theirs, patience);
            let _ = input.shutdown(Shutdown::Both);
            let end = reap(child, &has_printed, &error);
            let mut post = theirs.lock();
            post.end = Some(end);
            post.mailboxes.clear();
        })?;
        Ok(Arc::new(Jvm {
            class_path,
            socket,
            writing: Mutex::default(),
            post,
            listener: Some(listener),
        }))
    }

    /// Whether it is running, and on just these jars.
    pub fn serves(&self, class_path: &ClassPath) -> bool {
        self.post.lock().end.is_none() && self.class_path == *class_path
    }

    /// An id for a component, and where its messages come until the JVM has ended.
    pub fn enrol(&self) -> (u32, Receiver<Message>) {
        let (mailbox, messages) = mpsc::channel();
        let mut post = self.post.lock();
        post.last_id += 1;
        let id = post.last_id;
        if post.end.is_none() {
            post.mailboxes.insert(id, mailbox);
        }
        (id, messages)
    }

    pub fn forget(&self, id: u32) {
        self.post.lock().mailboxes.remove(&id);
    }

    /// A failure shows where the answer is awaited.
    pub fn send(&self, id: u32, message: &Message) {
        let _writing = self.writing.lock();
        if message.write(id, &mut &self.socket).is_err() {
            self.stop();
        }
    }

    /// Has it exit, and kills it if it does not.
    fn stop(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// How it ended.
    pub fn end(&self) -> String {
        self.post.lock().end.clone().unwrap_or_default()
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        self.stop();
        let _ = self.listener.take().map(JoinHandle::join);
    }
}

fn command(options: &Options, class_path: &ClassPath) -> Result<Command, Failure> {
    let java = launcher()?;
    let sidecar = compile::sidecar(&java, class_path)?;
    let mut command = Command::new(java);
    if !class_path.native.is_empty() {
        let inherited = variable("LD_LIBRARY_PATH").map(PathBuf::from);
        let mut option = OsString::from("-Djava.library.path=");
        option.push(join(class_path.native.iter().chain(&inherited)));
        command.arg(option);
    }
    let from_env = |name| std::env::var(name).unwrap_or_default();
    let inherited = from_env("JAVA_OPTS");
    let own = Vec::from_iter(
        inherited
            .split_whitespace()
            .chain(options.jvm.iter().map(String::as_str)),
    );
    let all = own.join(" ") + &READ_BY_JVM.map(from_env).concat();
    if !["-Xm", "GC", "Heap", "RAM"]
        .iter()
        .any(|it| all.contains(it))
    {
        command.args(SMALL_HEAP);
    }
    command.args(own);
    let places = [&sidecar].into_iter().chain(&class_path.places);
    command.arg("-cp").arg(join(places)).arg("flumewal.Sidecar");
    command.arg(options.patience.as_secs().to_string());
    Ok(command)
}

/// Hands out messages until there are no more. The JVM sends one every second.
fn listen(
    socket: &UnixStream,
    post: &Mutex<Post>,
    patience: Duration,
) -> io::Result<std::convert::Infallible> {
    let mut input = BufReader::new(socket);
    socket.set_read_timeout(Some(patience.max(START)))?;
    Message::read(&mut input)?;
    socket.set_read_timeout(Some(patience + Duration::from_secs(1)))?;
    loop {
        let (id, message) = Message::read(&mut input)?;
        if let Some(mailbox) = post.lock().mailboxes.get(&id) {
            let _ = mailbox.send(message);
        }
    }
}

/// Ends the JVM and all that it has started, and says what became of it.
fn reap(mut child: Child, has_printed: &Receiver<()>, error: &io::Error) -> String {
    // Its output ends when it does. Until it is reaped, its id is no other group's.
    let _ = has_printed.recv_timeout(EXIT);
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    match (error.kind(), child.wait()) {
        (ErrorKind::WouldBlock, _) => "the JVM stopped answering, and was killed".into(),
        (ErrorKind::InvalidData, _) => "the JVM sent nonsense, and was stopped".into(),
        (_, Ok(status)) => format!("the JVM ended with {status}; the log has what it printed"),
        (_, Err(error)) => format!("the JVM is lost: {error}"),
    }
}

/// Shows each line whatever the log level, since printing is all that some sinks do.
fn pass_on(output: PipeReader) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while let Ok(1..) = (&mut output).take(LINE_BYTES).read_until(b'\n', &mut line) {
        let cells = line.trim_ascii_end().split(|&byte| byte == b'\t');
        let shown = format!(
            "java: {}\n",
            Vec::from_iter(cells.map(printable)).join("\t")
        );
        let _ = io::stderr().write_all(shown.as_bytes());
        line.clear();
    }
}
