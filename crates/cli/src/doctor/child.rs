//! Runs steps in another process, which a library may abort or hang without harm to the report.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::advice;
use super::probe::Step;

/// The hidden option that gives a child its steps.
pub const STEPS: &str = "steps";
/// Starts an answer. The libraries print to the same pipe.
const MARK: &str = "burn-miopen doctor answer: ";
const LINES_QUOTED: usize = 4;

/// Why a step gave no answer.
#[derive(Clone, Debug)]
pub enum Fault {
    Error(String),
    /// How the process ended, and its last words.
    Crashed(String),
    TimedOut(Duration),
    /// It was not tried, since it would hang like an earlier one.
    Skipped,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Error(text) => f.write_str(text),
            Self::Crashed(how) => write!(f, "the process ended with {how}"),
            Self::TimedOut(limit) => write!(f, "no answer within {} s", limit.as_secs()),
            Self::Skipped => f.write_str("not tried, since an earlier step hung"),
        }
    }
}

/// In the child: answers the next step.
pub fn answer(outcome: Result<impl Serialize>) -> Result<()> {
    let outcome = outcome.map_err(|error| format!("{error:#}"));
    Ok(io::stdout()
        .write_all(format!("{MARK}{}\n", serde_json::to_string(&outcome)?).as_bytes())?)
}

pub struct Supervisor {
    /// For each step.
    limit: Duration,
    has_hung: bool,
    /// Once known, so that no later child looks for one and announces it again.
    pub platform: Option<String>,
    /// The first line that a child printed which explains why a kernel did not build.
    pub clue: Option<String>,
}

impl Supervisor {
    pub fn new(limit: Duration) -> Self {
        Self { limit, has_hung: false, platform: None, clue: None }
    }

    pub fn ask_one<T: DeserializeOwned>(&mut self, step: Step) -> Result<Result<T, Fault>> {
        Ok(self.ask(&[step])?.remove(0))
    }

    /// One answer for each step. After a crash, a new process takes the remaining ones.
    pub fn ask<T: DeserializeOwned>(&mut self, steps: &[Step]) -> Result<Vec<Result<T, Fault>>> {
        let mut answers = Vec::new();
        while answers.len() < steps.len() && !self.has_hung {
            self.run_child(&steps[answers.len()..], &mut answers)
                .context("cannot run the checks in a process of their own")?;
        }
        answers.resize_with(steps.len(), || Err(Fault::Skipped));
        Ok(answers)
    }

    /// Adds at least one answer.
    fn run_child<T: DeserializeOwned>(
        &mut self,
        steps: &[Step],
        answers: &mut Vec<Result<T, Fault>>,
    ) -> Result<()> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(env::current_exe()?);
        // They have had their warning.
        for (name, _) in burn_miopen_core::Settings::misspelt_variables() {
            command.env_remove(name);
        }
        let mut child = command
            .args(["doctor", &format!("--{STEPS}"), &serde_json::to_string(steps)?])
            .envs(self.platform.iter().map(|platform| ("BURN_MIOPEN_PLATFORM", platform)))
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        // The command holds the pipe open too.
        drop(command);
        let lines = lines_of(reader);
        for _ in steps {
            match self.next_answer(&lines) {
                Ok(json) => {
                    let answer = serde_json::from_str::<Result<T, String>>(&json);
                    let answer =
                        answer.unwrap_or_else(|error| Err(format!("a garbled answer: {error}")));
                    answers.push(answer.map_err(Fault::Error));
                }
                Err((RecvTimeoutError::Timeout, _)) => {
                    self.has_hung = true;
                    answers.push(Err(Fault::TimedOut(self.limit)));
                    // A process that is stuck in the driver may never end, so nothing waits for it.
                    return Ok(child.kill()?);
                }
                Err((RecvTimeoutError::Disconnected, last_words)) => {
                    let quote: String =
                        last_words.iter().map(|line| format!("\n> {line}")).collect();
                    answers.push(Err(Fault::Crashed(format!("{}{quote}", child.wait()?))));
                    return Ok(());
                }
            }
        }
        // It gets the time to write its caches.
        match self.next_answer(&lines) {
            Err((RecvTimeoutError::Disconnected, _)) => child.wait().map(drop)?,
            _ => child.kill()?,
        }
        Ok(())
    }

    /// Passes everything else on to stderr. With no answer, it returns the last of those lines.
    fn next_answer(
        &mut self,
        lines: &Receiver<String>,
    ) -> Result<String, (RecvTimeoutError, VecDeque<String>)> {
        let (start, mut last_words) = (Instant::now(), VecDeque::new());
        loop {
            let left = self.limit.checked_sub(start.elapsed()).ok_or(RecvTimeoutError::Timeout);
            let line = match left.and_then(|left| lines.recv_timeout(left)) {
                Ok(line) => line,
                Err(why) => return Err((why, last_words)),
            };
            let (noise, answer) =
                line.split_once(MARK).map_or((&*line, None), |it| (it.0, Some(it.1)));
            if !noise.trim().is_empty() {
                eprintln!("{noise}");
                if self.clue.is_none() && advice::is_clue(noise) {
                    self.clue = Some(noise.trim().to_owned());
                }
                last_words.drain(..last_words.len().saturating_sub(LINES_QUOTED - 1));
                last_words.push_back(noise.to_owned());
            }
            if let Some(answer) = answer {
                return Ok(answer.to_owned());
            }
        }
    }
}

fn lines_of(pipe: io::PipeReader) -> Receiver<String> {
    let (sender, lines) = mpsc::sync_channel(64);
    thread::spawn(move || {
        let mut lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
    });
    lines
}
