//! `doctor`: what this machine has, whether it computes rightly, and how to fix it if not.
//!
//! This process loads no GPU library. It puts each question to a child.

mod advice;
mod checks;
mod child;
mod probe;
mod replay;
mod report;
mod settings;
mod survey;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use burn_miopen_core::Settings;
use burn_miopen_core::hal::PlatformKind;
use burn_miopen_core::store::Store;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use self::checks::{CHECKS, Check};
use self::child::{Fault, STEPS, Supervisor};
use self::probe::Step;
use self::report::{Checked, Device, Opened, Pass, Report, Selected, Status};
use crate::trial::{Order, Route};

pub fn command() -> Command {
    Command::new("doctor")
        .about("Lists devices, libraries and settings, and checks that a device computes rightly")
        .arg(
            Arg::new("json")
                .long("json")
                .action(ArgAction::SetTrue)
                .help("Prints the report as JSON"),
        )
        .arg(Arg::new("bench").long("bench").action(ArgAction::SetTrue).help(
            "Times typical layers on each candidate and layout instead, for about two minutes",
        ))
        .arg(crate::device_option())
        .arg(
            Arg::new("timeout")
                .long("timeout")
                .value_name("SECONDS")
                .value_parser(value_parser!(u32).range(1..))
                .default_value("60")
                .help("How long one step may take before it counts as hung"),
        )
        .arg(Arg::new(STEPS).long(STEPS).hide(true))
}

pub fn run(arguments: &ArgMatches) -> Result<ExitCode> {
    if let Some(steps) = arguments.get_one::<String>(STEPS) {
        probe::serve(&serde_json::from_str::<Vec<Step>>(steps)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let seconds: u32 = *arguments.get_one("timeout").expect("it has a default");
    let mut doctor = Doctor {
        children: Supervisor::new(Duration::from_secs(seconds.into())),
        report: Report {
            version: env!("CARGO_PKG_VERSION"),
            environment: settings::environment(),
            checked_device: arguments.get_one("device").copied().unwrap_or(0),
            ..Report::default()
        },
    };
    doctor.examine(arguments.get_flag("bench"))?;
    let report = Report { ok: doctor.report.problems.is_empty(), ..doctor.report };
    if arguments.get_flag("json") {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Doctor {
    children: Supervisor,
    report: Report,
}

impl Doctor {
    fn examine(&mut self, is_bench: bool) -> Result<()> {
        let settings = match Settings::from_env() {
            Ok(settings) => settings,
            Err(error) => {
                self.problem("settings", error.to_string());
                return self.list_rocm(false);
            }
        };
        self.check_cache(&settings);
        let selected = self.children.ask_one::<Selected>(Step::Platform)?;
        let platform = selected.as_ref().ok().map(|it| it.platform.as_str());
        // With no GPU, a missing library may be the reason.
        if settings.platform.map_or(platform != Some("cuda"), |it| it == PlatformKind::Hip) {
            self.list_rocm(platform == Some("hip"))?;
        }
        if settings.platform.is_none() && platform == Some("host") {
            let cause = "no GPU was found, so everything runs on the CPU".into();
            report::add(&mut self.report.notes, "platform", cause, advice::NO_GPU);
        }
        self.report.platform = platform.map(String::from);
        self.children.platform = platform.map(String::from);
        let layout = match selected {
            Ok(selected) => self.list_devices(selected.devices)?,
            Err(fault) => {
                self.problem("platform", fault.to_string());
                None
            }
        };
        self.report.settings = settings::list(&settings);
        layout.map_or(Ok(()), |layout| if is_bench { self.bench() } else { self.check(layout) })
    }

    fn bench(&mut self) -> Result<()> {
        if self.report.platform.as_deref() == Some("host") {
            let cause = "--bench needs a GPU, and there is none".into();
            report::add(&mut self.report.problems, "bench", cause, advice::NO_GPU);
            return Ok(());
        }
        let (device, cases) = (self.report.checked_device, survey::cases());
        let steps: Vec<_> =
            (0..cases.len()).map(|number| Step::Survey { number, device }).collect();
        let answers = self.children.ask(&steps)?;
        for fault in answers.iter().filter_map(|answer| answer.as_ref().err()) {
            if !matches!(fault, Fault::Skipped) {
                self.problem("bench", fault.to_string());
            }
        }
        let rows = cases.iter().zip(answers).filter_map(|(case, answer)| case.row(answer));
        self.report.bench = Some(rows.collect());
        Ok(())
    }

    fn problem(&mut self, subject: &str, mut cause: String) {
        // MIOpen's status says only that something failed. Its compiler says what.
        if let (advice::MIOPEN, Some(clue)) = (advice::fix(&cause), &self.children.clue) {
            cause = format!("{cause}\n> {clue}");
        }
        let fix = advice::fix(&cause);
        report::add(&mut self.report.problems, subject, cause, fix);
    }

    fn check_cache(&mut self, settings: &Settings) {
        let cause = match settings.cache_dir.as_deref().map(|it| Store::at(it).check_writable()) {
            Some(Ok(())) => return,
            Some(Err(error)) => error.to_string(),
            None => "there is no cache folder".into(),
        };
        report::add(&mut self.report.notes, "cache", cause, advice::NO_CACHE);
    }

    fn list_rocm(&mut self, is_needed: bool) -> Result<()> {
        match self.children.ask_one(Step::RocmLibraries)? {
            Ok(libraries) => self.report.libraries = libraries,
            Err(fault) if is_needed => self.problem("libraries", fault.to_string()),
            Err(fault) => log::warn!("ROCm's libraries cannot be listed: {fault}"),
        }
        Ok(())
    }

    /// Returns the layout of the device to check, if that opens.
    fn list_devices(&mut self, count: usize) -> Result<Option<Order>> {
        let (checked, mut layout) = (self.report.checked_device, None);
        if checked >= count {
            self.problem(
                "devices",
                format!("there is no device {checked}: they end at {}", count - 1),
            );
        }
        let steps: Vec<_> = (0..count).map(Step::Device).collect();
        for (index, answer) in self.children.ask::<Opened>(&steps)?.into_iter().enumerate() {
            let (subject, mut listed) =
                (format!("device {index}"), Device { index, description: None, error: None });
            match answer {
                Ok(Opened { description, libraries, engines, search_policies }) => {
                    if index == checked {
                        layout = Some(description.layout);
                        self.report.libraries.extend(libraries);
                        (self.report.engines, self.report.search_policies) =
                            (engines, search_policies);
                    }
                    listed.description = Some(description);
                }
                Err(fault) => {
                    listed.error = Some(fault.to_string());
                    if index == checked {
                        self.problem(&subject, fault.to_string());
                    } else {
                        report::add(
                            &mut self.report.notes,
                            &subject,
                            fault.to_string(),
                            advice::OTHER_DEVICE,
                        );
                    }
                }
            }
            self.report.devices.push(listed);
        }
        Ok(layout)
    }

    fn check(&mut self, layout: Order) -> Result<()> {
        let device = self.report.checked_device;
        let steps: Vec<_> =
            (0..CHECKS.len()).map(|number| Step::Check { number, device, layout }).collect();
        for (check, answer) in CHECKS.iter().zip(self.children.ask::<Vec<Pass>>(&steps)?) {
            let checked = match answer {
                Ok(passes) => passes.into_iter().map(|pass| judge(check, pass, layout)).collect(),
                Err(fault) => {
                    let outcome = Err(fault.to_string());
                    let whole = Pass { name: String::new(), route: Route::default(), outcome };
                    let status = if matches!(fault, Fault::Skipped) {
                        Status::Skipped
                    } else {
                        Status::Failed
                    };
                    vec![Checked { name: check.name.into(), status, ..judge(check, whole, layout) }]
                }
            };
            for checked in checked {
                // A check that was skipped for another device's hang must not pass for done.
                let is_unexplained =
                    checked.status == Status::Skipped && self.report.problems.is_empty();
                if let Some(cause) = &checked.cause
                    && (checked.status == Status::Failed || is_unexplained)
                {
                    self.problem(&checked.name, cause.clone());
                }
                self.report.checks.push(checked);
            }
        }
        Ok(())
    }
}

fn judge(check: &Check, Pass { name, route, outcome }: Pass, layout: Order) -> Checked {
    let (status, cause) = match (&outcome, route.fallbacks.first()) {
        (Err(cause), _) if route.replayed => {
            (Status::Failed, Some(format!("in a replay, {cause}")))
        }
        (Err(cause), _) => (Status::Failed, Some(cause.clone())),
        // The checks run on MIOpen's first solver, where the backend would avoid a naive one.
        (Ok(_), Some(reason))
            if check.is_essential(layout.format()) && !reason.contains("naive") =>
        {
            (
                Status::Failed,
                Some(format!("the values are right, but only on a slow route: {reason}")),
            )
        }
        (Ok(_), Some(_)) => (Status::Fallback, None),
        (Ok(_), None) => (Status::Ok, None),
    };
    Checked {
        name: format!("{}, {name}", check.name),
        status,
        route: route.to_string(),
        fallbacks: route.fallbacks,
        error: outcome.ok(),
        cause,
        line: check.line(layout.format()),
    }
}
