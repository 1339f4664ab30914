//! `doctor --bench`: the benchmark's main layers on each candidate and layout, as a table.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use burn_miopen_core::hal::{
    BatchNorm, Direction, Format, Geometry, NormMode, Problem, Real, Search,
};
use burn_miopen_core::{DType, Device, Settings};
use serde::{Deserialize, Serialize};

use super::child::Fault;

/// No row starts after this long. Most of it goes into MIOpen's compiling.
const PATIENCE: Duration = Duration::from_secs(110);

enum Layer {
    /// Input and output channels, the side of the image and of the filter, the stride, and groups.
    Convolution([usize; 6]),
    /// Channels, and the side of the image.
    Norm([usize; 2]),
}

/// Of ResNet-50 and MobileNetV2, the most telling first.
const LAYERS: [(&str, Layer); 9] = [
    ("3×3, 128 channels, 28²", Layer::Convolution([128, 128, 28, 3, 1, 1])),
    ("1×1, 1024 to 256 channels, 14²", Layer::Convolution([1024, 256, 14, 1, 1, 1])),
    ("norm and relu, 256 channels, 56²", Layer::Norm([256, 56])),
    ("depthwise 3×3, 144 channels, 56²", Layer::Convolution([144, 144, 56, 3, 1, 144])),
    ("1×1, 64 to 256 channels, 56²", Layer::Convolution([64, 256, 56, 1, 1, 1])),
    ("3×3, 256 channels, 28², stride 2", Layer::Convolution([256, 256, 28, 3, 2, 1])),
    ("3×3, 512 channels, 7²", Layer::Convolution([512, 512, 7, 3, 1, 1])),
    ("norm and relu, 256 channels, 14²", Layer::Norm([256, 14])),
    ("depthwise 3×3, 96 channels, 112², stride 2", Layer::Convolution([96, 96, 112, 3, 2, 96])),
];
const DTYPES: [DType; 3] = [DType::BF16, DType::F32, DType::F16];
const BATCH: usize = 64;
const PASSES: [(&str, Direction); 3] = [
    ("forward", Direction::Forward),
    ("data gradient", Direction::BackwardData),
    ("weight gradient", Direction::BackwardWeight),
];

/// One line of the table, before it is timed.
pub struct Case {
    name: &'static str,
    layer: &'static Layer,
    dtype: DType,
    pass: (&'static str, Direction),
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, layer) in &LAYERS {
        let passes = match layer {
            Layer::Convolution(_) => &PASSES[..],
            Layer::Norm(_) => &[("forward and gradient", Direction::Forward)],
        };
        for dtype in DTYPES {
            cases.extend(passes.iter().map(|&pass| Case { name, layer, dtype, pass }));
        }
    }
    // A slow card still gets through every layer in one type.
    cases.sort_by_key(|case| DTYPES.iter().position(|&it| it == case.dtype));
    cases
}

/// One candidate in one layout.
#[derive(Clone, Serialize, Deserialize)]
pub struct Timed {
    layout: String,
    candidate: String,
    microseconds: f64,
    /// Whether default settings use this layout, and so can settle on this candidate.
    default_layout: bool,
    /// Whether it runs in that layout until a search is held.
    first_guess: bool,
}

/// One line of the table.
#[derive(Serialize)]
pub struct Row {
    layer: &'static str,
    dtype: String,
    pass: &'static str,
    candidates: Vec<Timed>,
    /// Why there is no timing.
    error: Option<String>,
}

impl Case {
    /// `None` once the time is up.
    pub fn time(&self, index: usize) -> Result<Option<Vec<Timed>>> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        if START.elapsed() > PATIENCE {
            return Ok(None);
        }
        let mut settings = Settings { plan_store: false, ..Settings::from_env()? };
        (settings.plans.search, settings.plans.deterministic) = (Search::Auto, false);
        let device = Device::open(index, settings)?;
        let cx = &mut device.context(Arc::default());
        let default = cx.format(self.dtype)?;
        let mut all = Vec::new();
        for (format, layout) in [(Format::ChannelsFirst, "NCHW"), (Format::ChannelsLast, "NHWC")] {
            all.extend(cx.survey(&self.problem(format))?.into_iter().map(|timing| Timed {
                layout: layout.into(),
                candidate: timing.contender.to_string(),
                microseconds: timing.time.as_secs_f64() * 1e6,
                default_layout: format == default,
                first_guess: timing.is_first_guess,
            }));
        }
        all.sort_by(|one, other| one.microseconds.total_cmp(&other.microseconds));
        Ok(Some(all))
    }

    /// `None` if the time was up.
    pub fn row(&self, answer: Result<Option<Vec<Timed>>, Fault>) -> Option<Row> {
        let (candidates, error) = match answer {
            Ok(candidates) => (candidates?, None),
            Err(Fault::Skipped) => return None,
            Err(fault) => (Vec::new(), Some(fault.to_string())),
        };
        Some(Row {
            layer: self.name,
            dtype: self.dtype.to_string(),
            pass: self.pass.0,
            candidates,
            error,
        })
    }

    fn problem(&self, format: Format) -> Problem {
        let (dtype, dims) = (self.dtype, |list: &[usize]| list.into());
        match *self.layer {
            Layer::Norm([channels, side]) => {
                let (shape, epsilon) = (dims(&[BATCH, channels, side, side]), Real::new(1e-5));
                Problem::BatchNorm(BatchNorm { dtype, format, shape, epsilon }, NormMode::Training)
            }
            Layer::Convolution([channels, filters, side, taps, stride, groups]) => {
                let (input, weight) =
                    ([BATCH, channels, side, side], [filters, channels / groups, taps, taps]);
                let geometry =
                    Geometry::new(&input, &weight, [&[stride; 2], &[taps / 2; 2], &[1; 2]]);
                Problem::Convolution(geometry.of(dtype, format), self.pass.1)
            }
        }
    }
}

/// Markdown, to paste into a report.
pub fn table(rows: &[Row]) -> String {
    let mut text = format!(
        "Layers at batch {BATCH}, in microseconds. A ratio is a time over the best in either layout.\n\n\
         | Layer | Type | Pass | Default's first guess | Ratio | Default's fastest | Ratio | All, the best first |\n{}|\n",
        "|---".repeat(8)
    );
    let name = |it: &Timed| format!("{} {}: {:.1}", it.layout, it.candidate, it.microseconds);
    for Row { layer, dtype, pass, candidates, error } in rows {
        let cells = |is_it: fn(&&Timed) -> bool| match candidates.iter().find(is_it) {
            Some(it) => {
                format!("{} | {:.2}", name(it), it.microseconds / candidates[0].microseconds)
            }
            None => " | ".to_owned(),
        };
        let (first, tuned) =
            (cells(|it| it.default_layout && it.first_guess), cells(|it| it.default_layout));
        let all = match error {
            Some(error) => format!("failed: {}", error.replace(['\n', '|'], " ")),
            None => candidates.iter().map(name).collect::<Vec<_>>().join("; "),
        };
        let _ = writeln!(text, "| {layer} | {dtype} | {pass} | {first} | {tuned} | {all} |");
    }
    let left_out = cases().len() - rows.len();
    if left_out > 0 {
        let _ = writeln!(
            text,
            "\nThe time ran out before {left_out} rows. A second run compiles less, and gets further."
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_says_how_far_the_default_is_from_the_best() {
        let timed = |layout: &str, candidate: &str, microseconds, first_guess| Timed {
            layout: layout.into(),
            candidate: candidate.into(),
            microseconds,
            default_layout: layout == "NCHW",
            first_guess,
        };
        let candidates = vec![
            timed("NHWC", "solver 107", 100.0, true),
            timed("NCHW", "unfolded", 150.0, false),
            timed("NCHW", "solver 91", 400.0, true),
        ];
        let all = cases();
        let answers = [Ok(Some(candidates)), Err(Fault::Error("a | b".into())), Ok(None)];
        let rows: Vec<_> = all.iter().zip(answers).filter_map(|(case, it)| case.row(it)).collect();
        let text = table(&rows);
        let cells =
            "| bf16 | forward | NCHW solver 91: 400.0 | 4.00 | NCHW unfolded: 150.0 | 1.50 | NHWC";
        assert!(text.contains(cells) && text.contains("| failed: a   b |"), "{text}");
        assert!(text.contains(&format!("before {} rows", all.len() - 2)), "{text}");
    }
}
