//! One command line, understood.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use burn_miopen_core::hal::{PlatformKind, Search};
use burn_miopen_core::{DType, Device, Guards, Settings};
use serde::{Serialize, Serializer};

use super::flags::{Flags, LARGEST, Table};
use super::{problems, tables};
use crate::trial::{Bench, Convolution, Fusion, Norm, Order, Pointwise, Procedure, Report};

pub struct Kind {
    pub name: &'static str,
    pub flags: Table,
    work: fn(&Flags) -> Result<Work>,
}

const KINDS: [Kind; 4] = [
    Kind { name: "conv", flags: tables::CONV, work: problems::conv },
    Kind { name: "bnorm", flags: tables::BNORM, work: problems::bnorm },
    Kind { name: "activ", flags: tables::ACTIV, work: problems::activ },
    Kind { name: "CBAInfer", flags: tables::CBA_INFER, work: problems::cba_infer },
];

impl Kind {
    /// The kind and the type that a word such as `convfp16` names.
    pub fn find(word: &str) -> Option<(&'static Self, DType)> {
        KINDS.iter().find_map(|kind| match word.strip_prefix(kind.name)? {
            "" => Some((kind, DType::F32)),
            "fp16" => Some((kind, DType::F16)),
            "bfp16" => Some((kind, DType::BF16)),
            // A norm's parameters and statistics are f32 in any case.
            "fp16fp32" if kind.name == "bnorm" => Some((kind, DType::F16)),
            "bfp16fp32" if kind.name == "bnorm" => Some((kind, DType::BF16)),
            _ => None,
        })
    }

    pub fn named(word: &str) -> Result<(&'static Self, DType)> {
        Self::find(word).with_context(|| {
            format!(
                "{word:?} is no supported kind: expected conv, bnorm, activ or CBAInfer, \
                 alone or followed by fp16 or bfp16"
            )
        })
    }
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Work {
    Convolution(Convolution),
    Norm(Norm),
    Pointwise(Pointwise),
    Fusion(Fusion),
}

/// Its JSON form is what `--dry-run` prints.
#[derive(Debug, Serialize)]
pub struct Job {
    kind: &'static str,
    #[serde(serialize_with = "as_text")]
    dtype: DType,
    #[serde(flatten)]
    work: Work,
    #[serde(flatten)]
    procedure: Procedure,
    /// `None` leaves the choice to the settings, as does that of `tf32`.
    #[serde(serialize_with = "as_word")]
    search: Option<Search>,
    solver: Option<u64>,
    #[serde(serialize_with = "as_word")]
    guards: Option<Guards>,
    tf32: Option<bool>,
    /// What MIOpenDriver would warn of.
    #[serde(skip)]
    pub warning: Option<&'static str>,
}

fn as_text<S: Serializer>(value: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn as_word<S: Serializer>(
    value: &Option<impl fmt::Debug>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    value.as_ref().map(|it| format!("{it:?}").to_lowercase()).serialize(serializer)
}

impl Job {
    /// `words` start with the kind.
    pub fn parse(words: &[String]) -> Result<Self> {
        let (kind, dtype) =
            Kind::named(words.first().context("the kind is missing, such as conv")?)?;
        let flags = Flags::parse(kind.flags, &words[1..]).with_context(|| kind.name)?;
        Self::new(kind, dtype, &flags).with_context(|| kind.name)
    }

    fn new(kind: &Kind, dtype: DType, flags: &Flags) -> Result<Self> {
        let (search, solver) = search(flags)?;
        let guards = [("0", None), ("1", Some(Guards::Before)), ("2", Some(Guards::After))];
        let tf32 = [("-1", None), ("0", Some(true)), ("1", Some(false))];
        let skips_back = flags.has("back") && flags.switch("back")? && flags.text("forw") != "0";
        Ok(Self {
            kind: kind.name,
            dtype,
            work: (kind.work)(flags)?,
            procedure: Procedure {
                iterations: flags.number("iter", 1..=LARGEST)? as u32,
                verify: flags.switch("verify")?,
                time: flags.switch("time")?,
                wall: flags.number("wall", 0..=2)? > 0,
                graph: flags.switch("use_hip_graph")?,
            },
            search,
            solver,
            guards: flags.choice("gpubuffer_check", &guards)?,
            tf32: if flags.has("math_type") { flags.choice("math_type", &tf32)? } else { None },
            warning: skips_back.then_some("as in MIOpenDriver, --back runs only with --forw 0"),
        })
    }

    pub fn procedure(&self) -> Procedure {
        self.procedure
    }

    /// Runs on a device of its own, so that no line inherits another's plans or memory.
    pub fn run(&self, index: usize, mut settings: Settings) -> Result<Vec<Report>> {
        let layout = match &self.work {
            Work::Convolution(Convolution { layer, .. }) | Work::Fusion(Fusion { layer, .. }) => {
                layer.input_layout
            }
            Work::Norm(norm) => norm.layout,
            Work::Pointwise(_) => Order::ChannelsFirst,
        };
        settings.format = Some(layout.format());
        settings.guards = self.guards.unwrap_or(settings.guards);
        settings.plans.search = self.search.unwrap_or(settings.plans.search);
        settings.plans.tf32 = self.tf32.unwrap_or(settings.plans.tf32);
        settings.plans.solver = self.solver;
        let device = Device::open(index, settings)?;
        let platform = device.properties().platform;
        if let Some(solver) = self.solver.filter(|_| platform != PlatformKind::Hip) {
            bail!("solver {solver} is MIOpen's, and this is the {platform} platform: add -S 0");
        }
        let mut bench = Bench::new(&device, self.dtype, self.procedure);
        match &self.work {
            Work::Convolution(work) => work.run(&mut bench),
            Work::Norm(work) => work.run(&mut bench),
            Work::Pointwise(work) => work.run(&mut bench),
            Work::Fusion(work) => work.run(&mut bench),
        }?;
        Ok(bench.into_reports())
    }
}

/// The policy and the solver that a line asks for.
fn search(flags: &Flags) -> Result<(Option<Search>, Option<u64>)> {
    let tunes = flags.has("search") && flags.switch("search")?;
    if !flags.is_given("solution") {
        return Ok((tunes.then_some(Search::Exhaustive), None));
    }
    let solution = flags.text("solution").parse::<i64>();
    let solution = solution.map_err(|_| flags.invalid("solution", "-1, 0 or a solver's id"))?;
    let Ok(solver) = u64::try_from(solution) else {
        return Ok((Some(if tunes { Search::Exhaustive } else { Search::Find }), None));
    };
    ensure!(!tunes, "--solution {solver} asks for immediate mode, which cannot --search");
    Ok((Some(Search::Immediate), (solver != 0).then_some(solver)))
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, ", self.kind, self.dtype)?;
        match &self.work {
            Work::Convolution(Convolution { layer, .. }) | Work::Fusion(Fusion { layer, .. }) => {
                write!(
                    f,
                    "input {:?}, weight {:?}, output {:?}",
                    layer.input, layer.weight, layer.output
                )
            }
            Work::Norm(Norm { input, .. }) | Work::Pointwise(Pointwise { input, .. }) => {
                write!(f, "input and output {input:?}")
            }
        }
    }
}
