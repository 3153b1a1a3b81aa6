//! An agent with one network source, and what clients do to it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use harness::{Agent, Config, Port, RolledFiles, Scratch};

use crate::BINARY;

/// A sender is held up once it can write nothing for this long.
pub const STANDSTILL: Duration = Duration::from_secs(1);

/// The source `r1` and the channel `c1`. Until it [has a sink](Self::add_sink), events stay there.
pub struct Site {
    pub agent: Agent,
    pub port: Port,
    pub output: RolledFiles,
    pub config: Config,
    _dir: Scratch,
}

impl Site {
    /// A site that is not yet started. `source` and `channel` are further properties.
    pub fn new(kind: &str, source: &str, channel: &str) -> Site {
        let (dir, port) = (Scratch::new(), Port::free());
        let config = Config::new()
            .source("r1", "c1", &(port.source(kind) + source))
            .channel("c1", &format!("type = file\n{channel}"));
        let mut agent = Agent::new(BINARY, &dir, &config);
        agent.wrap(&["env", "TZ=<+02>-2"]);
        Site {
            agent,
            port,
            output: RolledFiles::new(dir.join("out")),
            config,
            _dir: dir,
        }
    }

    /// A site that listens.
    pub fn running(kind: &str, source: &str) -> Site {
        Site::new(kind, source, "").started()
    }

    pub fn started(mut self) -> Site {
        self.agent.start_listening();
        self
    }

    /// Adds a sink to the configuration, which a running agent reloads without touching `r1`.
    pub fn add_sink(&mut self) {
        let config = self.config.clone();
        self.config = config.sink("k1", "c1", &self.output.properties());
        self.agent.configure(&self.config);
    }

    pub fn connect(&self) -> TcpStream {
        self.port.connect().unwrap()
    }

    /// Sends `bytes` and the end of the stream, and gives all that comes back.
    pub fn exchange(&self, bytes: &[u8]) -> String {
        finish(self.connect(), bytes).unwrap()
    }

    /// The pending events, each as `{name=value} body`.
    pub fn events(&self) -> Vec<String> {
        self.agent.dump().iter().map(ToString::to_string).collect()
    }

    pub fn bodies(&self) -> Vec<Vec<u8>> {
        self.agent.dump().into_iter().map(|it| it.body).collect()
    }

    #[track_caller]
    pub fn wait_until_accepted(&mut self, events: u64) {
        self.agent.wait_until_accepted("c1", events);
    }

    #[track_caller]
    pub fn wait_until_inspect_says(&mut self, text: &str) {
        let says = |agent: &Agent| agent.run("inspect", &[]).stdout.contains(text);
        self.agent
            .wait_until(&format!("inspect says {text:?}"), says);
    }
}

/// Sends `bytes` and the end of the stream, and gives all that comes back.
pub fn finish(mut stream: TcpStream, bytes: &[u8]) -> io::Result<String> {
    stream.write_all(bytes)?;
    stream.shutdown(Shutdown::Write)?;
    let mut replies = String::new();
    stream.read_to_string(&mut replies)?;
    Ok(replies)
}

/// Sends `lines`, and waits for an `OK` to each.
pub fn acknowledged(stream: &mut TcpStream, lines: &[u8]) -> io::Result<()> {
    stream.write_all(lines)?;
    let expected = "OK\n".repeat(lines.iter().filter(|&&byte| byte == b'\n').count());
    let mut replies = vec![0; expected.len()];
    stream.read_exact(&mut replies)?;
    assert_eq!(String::from_utf8_lossy(&replies), expected);
    Ok(())
}

/// Writes `bytes` until the agent reads no more, and gives the rest.
pub fn write_until_held_up<'a>(stream: &mut TcpStream, mut bytes: &'a [u8]) -> &'a [u8] {
    stream.set_write_timeout(Some(STANDSTILL)).unwrap();
    while let Ok(written @ 1..) = stream.write(bytes) {
        bytes = &bytes[written..];
    }
    stream.set_write_timeout(Some(harness::PATIENCE)).unwrap();
    bytes
}
