//! What `doctor` found. `--json` prints it as it stands here.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::trial::{Order, Route};

#[derive(Default, Serialize)]
pub struct Report {
    pub version: &'static str,
    /// Whether there is no problem.
    pub ok: bool,
    pub platform: Option<String>,
    pub devices: Vec<Device>,
    pub libraries: Vec<Library>,
    pub settings: BTreeMap<&'static str, String>,
    /// The variables that are set and that the backend or a vendor's library reads.
    pub environment: BTreeMap<String, String>,
    /// What a convolution is offered to, in order.
    pub engines: Vec<String>,
    /// Where the vendor's algorithm is looked for, in order.
    pub search_policies: Vec<String>,
    pub checked_device: usize,
    pub checks: Vec<Checked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bench: Option<Vec<super::survey::Row>>,
    pub problems: Vec<Finding>,
    /// What is worth knowing, but no failure.
    pub notes: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
pub struct Selected {
    pub platform: String,
    pub devices: usize,
}

#[derive(Serialize)]
pub struct Device {
    pub index: usize,
    #[serde(flatten)]
    pub description: Option<Description>,
    /// Why it does not open.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub architecture: String,
    pub processors: usize,
    pub memory: usize,
    /// `None` if the driver does not tell, which is no fault.
    pub free_memory: Option<usize>,
    /// Of convolutions in f32.
    pub layout: Order,
    /// Of those in f16 and in bf16.
    pub half_layouts: [Order; 2],
    pub wave_width: usize,
    pub shared_memory: usize,
    /// The types that matrix cores take. `f32` stands for TF32.
    pub matrix_cores: Vec<String>,
}

/// All that the child tells of a device.
#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub description: Description,
    /// Those that are not ROCm's.
    pub libraries: Vec<Library>,
    pub engines: Vec<String>,
    pub search_policies: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Library {
    pub name: String,
    /// `None` if it does not load.
    pub version: Option<String>,
    pub path: Option<String>,
    /// Each place, with what was wrong there.
    pub tried: Vec<String>,
}

impl Library {
    pub fn found(name: &str, version: &str, path: Option<PathBuf>) -> Self {
        let path = path.map(|path| path.display().to_string());
        Self { name: name.into(), version: Some(version.into()), path, tried: Vec::new() }
    }
}

/// One pass of a check, as the child reports it.
#[derive(Serialize, Deserialize)]
pub struct Pass {
    pub name: String,
    pub route: Route,
    /// The largest error, or why it failed.
    pub outcome: Result<f64, String>,
}

#[derive(Serialize)]
pub struct Checked {
    pub name: String,
    pub status: Status,
    pub route: String,
    pub fallbacks: Vec<String>,
    /// The largest relative error, if the values are right.
    pub error: Option<f64>,
    /// Why it failed or was skipped.
    pub cause: Option<String>,
    /// The `driver` line that repeats it, if there is one.
    pub line: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The right values, on a slower route that is usual for some GPUs.
    Fallback,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Finding {
    /// The checks or parts that it concerns.
    pub subjects: Vec<String>,
    /// That of the first subject.
    pub cause: String,
    pub fix: String,
}

/// Adds a finding, or only its subject if another has the same fix: one fault fails many checks.
pub fn add(findings: &mut Vec<Finding>, subject: &str, cause: String, fix: &str) {
    match findings.iter_mut().find(|it| it.fix == fix) {
        Some(same) if same.subjects.iter().any(|it| it == subject) => {}
        Some(same) => same.subjects.push(subject.into()),
        None => findings.push(Finding { subjects: vec![subject.into()], cause, fix: fix.into() }),
    }
}
