//! The report, for people.

use std::fmt::{self, Formatter};

use bytesize::ByteSize;

use super::report::{Checked, Device, Finding, Library, Report, Status};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "burn-miopen {}", self.version)?;
        let platform = self.platform.as_deref().unwrap_or("no platform");
        section(f, &format!("Devices on {platform}"), self.devices.iter().map(device))?;
        section(f, "Libraries", self.libraries.iter().map(library))?;
        section(
            f,
            "Settings",
            self.settings.iter().map(|(name, value)| format!("{name:<16} {value}")),
        )?;
        section(
            f,
            "Environment",
            self.environment.iter().map(|(name, value)| format!("{name}={value}")),
        )?;
        section(f, "Convolution engines, in order", numbered(&self.engines))?;
        section(f, "Search policies, in order", numbered(&self.search_policies))?;
        section(
            f,
            &format!("Self-check of device {}", self.checked_device),
            self.checks.iter().map(check),
        )?;
        if let Some(rows) = &self.bench {
            write!(f, "\n{}", super::survey::table(rows))?;
        }
        section(f, "Notes", self.notes.iter().map(finding))?;
        section(f, "Problems", self.problems.iter().map(finding))?;
        match self.problems.len() {
            0 => writeln!(f, "\nNo problems on {platform}."),
            1 => writeln!(f, "\n1 problem."),
            count => writeln!(f, "\n{count} problems."),
        }
    }
}

/// Nothing if there is no item.
fn section(f: &mut Formatter<'_>, title: &str, items: impl Iterator<Item = String>) -> fmt::Result {
    for (position, item) in items.enumerate() {
        if position == 0 {
            writeln!(f, "\n{title}")?;
        }
        writeln!(f, "  {}", item.trim_end().replace('\n', "\n      "))?;
    }
    Ok(())
}

fn numbered(items: &[String]) -> impl Iterator<Item = String> {
    items.iter().zip(1..).map(|(item, number)| format!("{number}. {item}"))
}

fn device(Device { index, description, .. }: &Device) -> String {
    let Some(it) = description else { return format!("{index}: does not open") };
    let free = it.free_memory.map(|bytes| format!("{} free of ", ByteSize(bytes as u64)));
    let (free, all) = (free.unwrap_or_default(), ByteSize(it.memory as u64));
    let cores = if it.matrix_cores.is_empty() { "none".into() } else { it.matrix_cores.join(", ") };
    let [single, f16, bf16] =
        [it.layout, it.half_layouts[0], it.half_layouts[1]].map(|it| it.format());
    format!(
        "{index}: {} ({}), {} processors, {free}{all}\n\
         waves of {}, {} of shared memory, matrix cores: {cores}\n\
         layouts: f32 {single}, f16 {f16}, bf16 {bf16}",
        it.name,
        it.architecture,
        it.processors,
        it.wave_width,
        ByteSize(it.shared_memory as u64)
    )
}

fn library(Library { name, version, path, tried }: &Library) -> String {
    match version {
        Some(version) => {
            format!("{name:<10} {version:<12} {}", path.as_deref().unwrap_or_default())
        }
        None => format!("{name:<10} does not load. Tried:\n{}", tried.join("\n")),
    }
}

fn check(it: &Checked) -> String {
    let status = match it.status {
        Status::Ok => "ok",
        Status::Fallback => "fallback",
        Status::Failed => "FAILED",
        Status::Skipped => "skipped",
    };
    let error = it.error.map(|error| format!("error {error:.0e}")).unwrap_or_default();
    let reasons: String =
        it.fallbacks.iter().map(|reason| format!("\nfallback in {reason}")).collect();
    format!("{status:<8} {:<31} {error:<11} {}{reasons}", it.name, it.route)
}

fn finding(Finding { subjects, cause, fix }: &Finding) -> String {
    format!("{}\n{cause}\nFix: {fix}", subjects.join("; "))
}
