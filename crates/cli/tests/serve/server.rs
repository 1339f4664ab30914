//! A server in a process of its own, on a free port of loopback.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

use burn_remote::{HostSpec, RemoteDevice};

/// Only keeps a broken test from hanging.
const PATIENCE: Duration = Duration::from_secs(300);

/// Where the servers keep the token that they make.
const SETTINGS: &str = env!("CARGO_TARGET_TMPDIR");

/// A process that is killed when this is dropped, and what it prints.
pub struct Process {
    pub child: Child,
    lines: Receiver<String>,
    seen: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        // The command holds the pipe open too.
        *command = Command::new("");
        let (sender, lines) = mpsc::channel();
        let mut printed = BufReader::new(reader).lines().map_while(Result::ok);
        thread::spawn(move || printed.try_for_each(|line| sender.send(line)));
        Self { child, lines, seen: String::new() }
    }

    /// Skips to the next line that holds `phrase`, and returns what follows it there.
    #[track_caller]
    pub fn after(&mut self, phrase: &str) -> String {
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            self.seen += &format!("{line}\n");
            if let Some((_, rest)) = line.split_once(phrase) {
                return rest.to_owned();
            }
        }
        panic!("it never said {phrase:?}:\n{}", self.seen)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

pub fn command(listen: &str, options: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_burn-miopen"));
    command
        .args(["serve", "--listen", listen])
        .args(options)
        .env("XDG_CONFIG_HOME", SETTINGS)
        .env("RUST_LOG", "warn,burn_miopen::serve=info");
    command
}

/// The server, and its URL.
pub fn serve(options: &[&str]) -> (Process, String) {
    let mut server = Process::start(&mut command("127.0.0.1:0", options));
    let url = server.after("listening on ").split(' ').next().unwrap().to_owned();
    (server, url)
}

pub fn connect(url: &str, index: usize) -> RemoteDevice {
    let token = fs::read_to_string(format!("{SETTINGS}/burn-miopen/token")).unwrap();
    HostSpec::websocket(url).with_credential(token.trim()).connect(index).unwrap()
}
