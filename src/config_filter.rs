//! Configuration filters, which fetch the values that `${name['KEY']}` stands for.

use std::io::{BufRead, BufReader, Read};
use std::num::NonZeroU64;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::charset::{BadBytes, Charset};
use crate::config::{Component, Property};

/// Gives the value of a key, or says why there is none. The reason never holds a value.
pub type Filter = Box<dyn Fn(&str) -> Result<String, String>>;

const COMMAND: Property<String> = Property::new(
    "command",
    "Words separated by blanks, with no shell. The key is added as the last.",
);
const CHARSET: Property<Charset> =
    Property::new("charset", "The character set of its output.").default("UTF-8");
const TIMEOUT: Property<NonZeroU64> = Property::new(
    "timeout",
    "Milliseconds after which the command is killed and the lookup fails.",
)
.default("10000");

/// The longest value that a command may give.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// The built-in types.
pub const TYPES: &[Component<Filter>] = &[
    Component {
        name: "env",
        class: "org.apache.flume.configfilter.EnvironmentVariableConfigFilter",
        doc: "Gives the environment variable that the key names.",
        properties: &[],
        build: |_| Ok(Box::new(variable)),
    },
    Component {
        name: "external",
        class: "org.apache.flume.configfilter.ExternalProcessConfigFilter",
        doc: "Gives the first line that a command prints, if it exits with 0.",
        properties: &[
            COMMAND.declaration,
            TIMEOUT.declaration,
            CHARSET.declaration,
        ],
        build: |settings| {
            let timeout = Duration::from_millis(settings.get(&TIMEOUT).get());
            let (charset, command) = (settings.get(&CHARSET), settings.require(&COMMAND)?);
            Ok(Box::new(move |key| {
                let line = first_line(&command, key, timeout)?;
                let line = charset.decode(&line, BadBytes::Fail);
                Ok(line
                    .map_err(|_| "its command's output is not in its `charset`")?
                    .into())
            }))
        },
    },
];

fn variable(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|_| "the variable is not set, or is not UTF-8".into())
}

fn first_line(command: &str, key: &str, timeout: Duration) -> Result<Vec<u8>, String> {
    let mut words = command.split_whitespace();
    let mut child = Command::new(words.next().unwrap_or_default())
        .args(words)
        .arg(key)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        // What it says there may hold the secret.
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|error| format!("its command cannot be run: {error}"))?;
    let (group, output) = (Pid::from_child(&child), child.stdout.take());
    let (answer, answered) = mpsc::channel();
    std::thread::spawn(move || {
        let mut line = Vec::new();
        let mut output = BufReader::new(output.expect("it was piped"));
        let read = output
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line);
        // Something that the command left running may keep the pipe open for good.
        std::thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
        let _ = answer.send((child.wait(), read.map(|_| line)));
    });
    let Ok((status, line)) = answered.recv_timeout(timeout) else {
        let _ = kill_process_group(group, Signal::KILL);
        return Err(format!("its command took over {} ms", timeout.as_millis()));
    };
    match (status, line) {
        (Ok(status), _) if !status.success() => Err(format!("its command ended with {status}")),
        (Err(error), _) | (_, Err(error)) => Err(format!("its command's output is lost: {error}")),
        (_, Ok(line)) if (1..MAX_LINE_BYTES).contains(&(line.len() as u64)) => {
            Ok(line.trim_ascii_end().to_vec())
        }
        _ => Err("its command printed nothing, or a line of 64 KiB or more".into()),
    }
}
