//! An HTTP server on the loopback address that answers as a test tells it to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use harness::Readback;
use parking_lot::Mutex;

/// What to do with a request.
pub enum Answer {
    Status(u16),
    /// Take the events, say so, and then close the connection as if it had been idle too long.
    OkAndClose,
    /// Take the events, and close the connection without a word.
    TakeAndClose,
    /// Say nothing, and leave the connection open.
    Hang,
    /// Take the events, and send a body that never ends, a byte at a time.
    Drip,
}

pub struct Server {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

type Script = Box<dyn FnMut(&[u8]) -> Answer + Send>;

struct State {
    script: Script,
    heads: Vec<String>,
    taken: Vec<Vec<u8>>,
}

impl Server {
    /// `script` gets each request's body.
    pub fn start(script: impl FnMut(&[u8]) -> Answer + Send + 'static) -> Server {
        Server::through(|stream| stream, script)
    }

    /// As `start`, with each connection passed through `wrap`.
    pub fn through<S: Read + Write + Send + 'static>(
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        script: impl FnMut(&[u8]) -> Answer + Send + 'static,
    ) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State {
            script: Box::new(script),
            heads: Vec::new(),
            taken: Vec::new(),
        }));
        let server = Server {
            address: listener.local_addr().unwrap(),
            state: state.clone(),
        };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (stream, state) = (BufReader::new(wrap(stream)), state.clone());
                thread::spawn(move || serve(stream, &state));
            }
        });
        server
    }

    /// The properties of a sink that posts here.
    pub fn properties(&self) -> String {
        format!("type = http\nendpoint = http://{}/in\n", self.address)
    }

    /// The request line and headers of each request so far.
    pub fn heads(&self) -> Vec<String> {
        self.state.lock().heads.clone()
    }

    /// The bodies of the requests that it took.
    pub fn taken(&self) -> Vec<Vec<u8>> {
        self.state.lock().taken.clone()
    }
}

fn serve(mut stream: BufReader<impl Read + Write>, state: &Mutex<State>) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).ok().filter(|&read| read > 0)?;
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("Content-Length: "));
        let mut body = vec![0; length.unwrap_or("0").parse().ok()?];
        stream.read_exact(&mut body).ok()?;

        let mut state = state.lock();
        let answer = (state.script)(&body);
        state.heads.push(head);
        if matches!(
            answer,
            Answer::Status(200..300) | Answer::OkAndClose | Answer::TakeAndClose | Answer::Drip
        ) {
            state.taken.push(body);
        }
        drop(state);
        let mut send = |text: &str| {
            let stream = stream.get_mut();
            stream
                .write_all(text.as_bytes())
                .and_then(|()| stream.flush())
                .ok()
        };
        match answer {
            Answer::Status(status) => send(&format!(
                "HTTP/1.1 {status} X\r\nLocation: /moved\r\nContent-Length: 2\r\n\r\nok"
            ))?,
            Answer::OkAndClose => return send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"),
            Answer::TakeAndClose => return None,
            Answer::Hang => {}
            Answer::Drip => {
                send("HTTP/1.1 200 OK\r\n\r\n")?;
                loop {
                    send(".")?;
                    thread::sleep(std::time::Duration::from_millis(20));
                }
            }
        }
    }
}

impl Readback for Server {
    fn read(&self, each: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for body in &self.state.lock().taken {
            let lines = body.strip_suffix(b"\n").unwrap_or(body);
            lines.split(|&byte| byte == b'\n').for_each(&mut *each);
        }
        Ok(())
    }

    fn progress(&self) -> u64 {
        self.state.lock().taken.len() as u64
    }
}
