//! `driver`: MIOpenDriver's command lines, run through the backend's plans.

mod flags;
mod job;
mod lines;
mod problems;
mod request;
mod shell;
mod tables;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use burn_miopen_core::hal::Search;
use burn_miopen_core::{Device, Settings};
use clap::ArgMatches;
use serde::Serialize;

pub use self::job::Job;
use self::job::Kind;
use self::request::Request;
pub use self::request::command;
use crate::trial::{Procedure, Report};

pub fn run(arguments: &ArgMatches) -> Result<ExitCode> {
    let Request { file, dry_run, device, words } = Request::new(arguments);
    let out = &mut io::stdout();
    if let [kind, rest @ ..] = &words[..]
        && rest.iter().any(|word| ["--help", "-h", "-?"].contains(&word.as_str()))
    {
        if file.is_some() {
            command().print_help()?;
            return Ok(ExitCode::SUCCESS);
        }
        let (kind, _) = Kind::named(kind)?;
        write!(out, "Flags of {}, and their defaults:\n{}", kind.name, flags::help(kind.flags))?;
        return Ok(ExitCode::SUCCESS);
    }

    let text = file.as_deref().map(lines::read).transpose()?;
    let jobs = || -> Box<dyn Iterator<Item = (Option<usize>, Result<Job>)>> {
        let Some(text) = &text else {
            return Box::new([(None, Job::parse(&words))].into_iter());
        };
        Box::new(lines::commands(text).map(|(number, line)| {
            (Some(number), line.and_then(|line| Job::parse(&[&line[..], &words].concat())))
        }))
    };

    // Every bad line is named before the first long run.
    let (mut good, mut bad, mut failed) = (0, 0, 0);
    for (line, job) in jobs() {
        match job {
            Ok(job) => {
                good += 1;
                job.warning.inspect(|warning| log::warn!("{}{warning}", place(line)));
            }
            Err(error) => {
                bad += 1;
                eprintln!("error: {}{error:#}", place(line));
            }
        }
    }
    ensure!(good + bad > 0, "the file holds no command");
    let jobs = jobs().filter_map(|(line, job)| Some((line, job.ok()?)));
    if dry_run {
        for (line, job) in jobs {
            writeln!(out, "{}", serde_json::to_string(&Numbered { line, job })?)?;
        }
    } else if good > 0 {
        let settings = settings()?;
        let it = Device::open(device, settings.clone())?.properties().clone();
        let libraries = it.libraries.join(", ");
        writeln!(out, "{} ({}) on {}, with {libraries}", it.name, it.architecture, it.platform)?;
        for (line, job) in jobs {
            failed += usize::from(!run_job(out, line, &job, (device, &settings))?);
        }
        if text.is_some() {
            writeln!(out, "{} passed, {failed} failed, {bad} not understood", good - failed)?;
        }
    }
    Ok(if bad + failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Serialize)]
struct Numbered {
    line: Option<usize>,
    #[serde(flatten)]
    job: Job,
}

fn place(line: Option<usize>) -> String {
    line.map(|number| format!("line {number}: ")).unwrap_or_default()
}

/// The environment's settings, but with MIOpenDriver's default of Find where they leave room.
fn settings() -> Result<Settings> {
    let mut settings = crate::trial::settings()?;
    let is_chosen = std::env::var("BURN_MIOPEN_SEARCH").is_ok_and(|it| !it.trim().is_empty());
    if !is_chosen && !settings.plans.deterministic {
        settings.plans.search = Search::Find;
    }
    Ok(settings)
}

/// Whether every pass succeeded.
fn run_job(
    out: &mut impl Write,
    line: Option<usize>,
    job: &Job,
    (device, settings): (usize, &Settings),
) -> io::Result<bool> {
    writeln!(out, "{}{job}", place(line))?;
    let reports = match job.run(device, settings.clone()) {
        Ok(reports) => reports,
        Err(error) => {
            vec![Report { pass: "setting up", route: Default::default(), outcome: Err(error) }]
        }
    };
    for report in &reports {
        writeln!(out, "  {}: {}", report.pass, describe(report, job.procedure()))?;
        for fallback in &report.route.fallbacks {
            writeln!(out, "    fallback in {fallback}")?;
        }
        if let Err(error) = &report.outcome {
            eprintln!("error: {}{}: {error:#}", place(line), report.pass);
        }
    }
    Ok(reports.iter().all(|report| report.outcome.is_ok()))
}

fn describe(Report { route, outcome, .. }: &Report, procedure: Procedure) -> String {
    let milliseconds = |time: std::time::Duration| format!("{:.4} ms", time.as_secs_f64() * 1e3);
    let mut parts = Vec::from_iter((!route.steps.is_empty()).then(|| route.to_string()));
    let Ok(outcome) = outcome else {
        parts.push("FAILED".into());
        return parts.join("; ");
    };
    parts.push(match outcome.error {
        Some((error, limit)) => format!("verified, error {error:.0e} (limit {limit:.0e})"),
        None => "not verified".into(),
    });
    if let Some((mean, least)) = outcome.device_time {
        let (mean, least) = (milliseconds(mean), milliseconds(least));
        parts.push(format!("device time {mean}, mean of {} (least {least})", procedure.iterations));
    }
    if procedure.wall {
        parts.push(format!("wall time {}", milliseconds(outcome.wall_time)));
    }
    parts.join("; ")
}
