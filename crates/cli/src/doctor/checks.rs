//! The self-check: small work of each kind, compared with the CPU's result.

use anyhow::Result;
use burn_miopen_core::hal::{Format, Search};
use burn_miopen_core::{DType, Device, Settings};

use super::replay;
use super::report::Pass;
use crate::driver::Job;
use crate::trial::{Bench, Procedure, Report, general};

pub struct Check {
    pub name: &'static str,
    work: Work,
    need: Need,
}

/// Where every GPU's libraries take the work.
enum Need {
    Always,
    ChannelsFirst,
    Never,
}

enum Work {
    /// A `driver` line.
    Line(&'static str),
    General(fn(&mut Bench) -> Result<()>, DType),
    Replay,
}

const fn direct(name: &'static str, run: fn(&mut Bench) -> Result<()>, dtype: DType) -> Check {
    Check { name, work: Work::General(run, dtype), need: Need::Always }
}

const fn line(name: &'static str, need: Need, line: &'static str) -> Check {
    Check { name, work: Work::Line(line), need }
}

/// Generated kernels come first, since every other check needs some.
pub const CHECKS: &[Check] = &[
    direct("generated kernels", general::kernels, DType::F32),
    direct("matmul", general::matmul, DType::F32),
    direct("matmul f16", general::matmul, DType::F16),
    line("convolution", Need::Always, "conv -n 2 -c 8 -H 12 -W 12 -k 16 -p 1 -q 1 -S 0"),
    line(
        "convolution f16",
        Need::Always,
        "convfp16 -n 2 -c 8 -H 12 -W 12 -k 16 -p 1 -q 1 -S 0 -F 1",
    ),
    line("batch norm", Need::ChannelsFirst, "bnorm -n 4 -c 8 -H 12 -W 12 -m 1 -F 1 -s 1"),
    line("batch norm", Need::ChannelsFirst, "bnorm -n 4 -c 8 -H 12 -W 12 -m 1 -F 0 -b 1 -s 1"),
    line("batch norm", Need::ChannelsFirst, "bnorm -n 4 -c 8 -H 12 -W 12 -m 1 -F 2 -r 1"),
    line("activation", Need::Always, "activ -n 2 -c 8 -H 12 -W 12"),
    line("fused convolution", Need::Never, "CBAInfer -F 4 -n 2 -c 8 -H 12 -W 12 -k 16 -p 1 -q 1"),
    line("fused batch norm", Need::Never, "CBAInfer -F 2 -M 1 -n 4 -c 8 -H 12 -W 12"),
    line(
        "graph replay",
        Need::Never,
        "conv -n 2 -c 8 -H 12 -W 12 -k 16 -p 1 -q 1 -S 0 -F 1 -b 1 -J 1",
    ),
    Check { name: "graph replay", work: Work::Replay, need: Need::Never },
];

impl Check {
    /// Whether a fallback means a broken install.
    pub fn is_essential(&self, format: Format) -> bool {
        match self.need {
            Need::Always => true,
            Need::ChannelsFirst => format == Format::ChannelsFirst,
            Need::Never => false,
        }
    }

    /// The `driver` line that does the same on a device with this layout.
    pub fn line(&self, format: Format) -> Option<String> {
        let Work::Line(line) = self.work else { return None };
        let layout = match line.split(' ').next() {
            _ if format == Format::ChannelsFirst => "",
            Some("activ") => "",
            Some("bnorm") => " -L NHWC",
            _ => " -I NHWC -f NHWC -O NHWC",
        };
        Some(format!("{line}{layout} -i 2"))
    }

    pub fn run(&self, index: usize, mut settings: Settings, format: Format) -> Result<Vec<Pass>> {
        // Any other search could take minutes.
        settings.plans.search = Search::Immediate;
        let reports = match self.work {
            Work::Line(_) => {
                let line = self.line(format).expect("the work is a line");
                let words: Vec<_> = line.split(' ').map(String::from).collect();
                Job::parse(&words)?.run(index, settings)?
            }
            Work::General(run, dtype) => {
                let device = Device::open(index, settings)?;
                let procedure = Procedure {
                    iterations: 1,
                    verify: true,
                    time: false,
                    wall: false,
                    graph: false,
                };
                let mut bench = Bench::new(&device, dtype, procedure);
                run(&mut bench)?;
                bench.into_reports()
            }
            Work::Replay => return Ok(vec![replay::check(&Device::open(index, settings)?)]),
        };
        Ok(reports.into_iter().map(pass).collect())
    }
}

fn pass(report: Report) -> Pass {
    let outcome = match report.outcome {
        Ok(outcome) => Ok(outcome.error.expect("every check verifies").0),
        Err(error) => Err(format!("{error:#}")),
    };
    Pass { name: report.pass.into(), route: report.route, outcome }
}
