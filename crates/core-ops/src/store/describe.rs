//! The words under which problems and targets are stored.
//!
//! They are spelt out here, so that renaming a type or a field changes no key. A new field adds
//! words only where it makes a new problem: the problems that exist must keep theirs. Every pattern
//! names all fields, so that a new one cannot be left out.

use crate::hal::Geometry;
use std::ffi::OsString;
use std::fmt;

use super::Target;
use crate::hal::Choice;
use crate::hal::{
    Activation, BatchNorm, Convolution, Direction, Format, FusedConvolution, Matmul,
    MatmulEpilogue, MatrixLayout, NormMode, PlanOptions, Pointwise, Problem, Properties, Search,
};

/// A release that builds or checks a plan so differently that old records mislead raises this.
const REVISION: u32 = 1;

/// How the names start of the vendors' variables that change what their libraries choose.
const VENDOR_VARIABLES: [&str; 4] =
    ["MIOPEN_DEBUG_", "MIOPEN_FIND_", "HSA_XNACK", "NVIDIA_TF32_OVERRIDE"];

impl Target {
    pub(crate) fn new(
        properties: &Properties,
        // A named solver is no result of a search, and is never stored.
        &PlanOptions { search, workspace_limit, deterministic, tf32, solver: _ }: &PlanOptions,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Self {
        let Properties { platform, name, architecture, processors, libraries, .. } = properties;
        let mut variables: Vec<_> = variables
            .map(|(name, value)| format!(" {}={}", name.display(), value.display()))
            .filter(|it| VENDOR_VARIABLES.iter().any(|start| it[1..].starts_with(start)))
            .collect();
        variables.sort();
        let settings = format!(
            "revision={REVISION} search={search} workspace_limit={workspace_limit} \
             deterministic={deterministic} tf32={tf32}{}",
            variables.concat()
        );
        let gpu = format!("{platform} {architecture} {name}, {processors} processors");
        let [gpu, libraries, settings] =
            [gpu, libraries.join(", "), settings].map(|it| it.replace(char::is_control, " "));
        Self { gpu, libraries, settings }
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Immediate => "immediate",
            Self::Find => "find",
            Self::Exhaustive => "exhaustive",
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(layout(*self))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Convolution(conv, direction) => {
                let direction = match direction {
                    Direction::Forward => "forward",
                    Direction::BackwardData => "backward-data",
                    Direction::BackwardWeight => "backward-weight",
                };
                format!("convolution {direction} {}", convolution(conv))
            }
            Self::BatchNorm(norm, mode) => batch_norm(norm, *mode),
            Self::Activation(flat) => format!("activation forward {}", pointwise(flat)),
            Self::ActivationBackward(flat) => format!("activation backward {}", pointwise(flat)),
            Self::FusedConvolution(fused) => fused_convolution(fused),
            Self::FusedNorm(norm, mode, last) => {
                format!("fused {} {}", batch_norm(norm, *mode), activation(*last))
            }
            Self::Matmul(product) => matmul(product),
            &Self::FusedMatmul(
                ref product,
                MatmulEpilogue { bias, residual, gelu, bias_gradient },
            ) => {
                let steps = [
                    (bias, " bias"),
                    (residual, " residual"),
                    (gelu, " tanh-gelu"),
                    (bias_gradient, " bias-gradient"),
                ];
                let steps: String = steps.iter().filter(|it| it.0).map(|it| it.1).collect();
                format!("fused {}{steps}", matmul(product))
            }
        })
    }
}

/// What a verdict covers: one algorithm on one layer, with each size that follows the data rounded
/// down to a power of two.
pub(crate) fn check_of(problem: &Problem, choice: Option<&Choice>) -> String {
    let round = |size: &mut usize| *size = size.checked_ilog2().map_or(0, |power| 1 << power);
    let round_data = |shape: &mut [usize]| {
        round(&mut shape[0]);
        shape[2..].iter_mut().for_each(round);
    };
    let mut class = problem.clone();
    match &mut class {
        Problem::Convolution(conv, _)
        | Problem::FusedConvolution(FusedConvolution { convolution: conv, .. }) => {
            round_data(&mut conv.input);
        }
        Problem::BatchNorm(norm, _) | Problem::FusedNorm(norm, ..) => round_data(&mut norm.shape),
        Problem::Activation(flat) | Problem::ActivationBackward(flat) => round(&mut flat.len),
        Problem::Matmul(product) | Problem::FusedMatmul(product, _) => {
            let Matmul { dtype: _, batch, m, n, k, lhs, rhs } = product;
            [batch, m, n, k].into_iter().for_each(round);
            for side in [lhs, rhs] {
                (side.leading, side.batch_stride) = (0, side.batch_stride.min(1));
            }
        }
    }
    let algorithm = choice.map_or("the plan".to_owned(), Choice::algorithm);
    // A verdict that an earlier release reached without such data does not count for these.
    let data = match problem {
        Problem::Convolution(conv, Direction::Forward | Direction::BackwardWeight)
        | Problem::FusedConvolution(FusedConvolution { convolution: conv, .. })
            if conv.is_padded() =>
        {
            " with non-finite values at padding"
        }
        Problem::Convolution(..) | Problem::BatchNorm(..) | Problem::Matmul(_) => "",
        _ => " with non-finite values",
    };
    format!("check of {algorithm}{data} from {class}")
}

fn convolution(conv: &Convolution) -> String {
    // The output follows from the rest.
    let Convolution { dtype, format, geometry } = conv;
    let Geometry { input, weight, output: _, stride, padding, dilation, groups } = geometry;
    let [input, weight, stride, padding, dilation] =
        [input, weight, stride, padding, dilation].map(|it| extents(it));
    format!(
        "{dtype} {} input={input} weight={weight} stride={stride} padding={padding} \
         dilation={dilation} groups={groups}",
        layout(*format)
    )
}

fn fused_convolution(fused: &FusedConvolution) -> String {
    let FusedConvolution { convolution: conv, bias, norm, residual, activation: last } = fused;
    let steps = [
        Some(format!("fused convolution {}", convolution(conv))),
        bias.then(|| "bias".to_owned()),
        norm.map(|epsilon| format!("norm={}", epsilon.get())),
        residual.then(|| "residual".to_owned()),
        last.map(activation),
    ];
    steps.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn batch_norm(BatchNorm { dtype, format, shape, epsilon }: &BatchNorm, mode: NormMode) -> String {
    let mode = match mode {
        NormMode::Inference => "inference",
        NormMode::Training => "training",
        NormMode::Backward => "backward",
    };
    let (layout, shape, epsilon) = (layout(*format), extents(shape), epsilon.get());
    format!("batch-norm {mode} {dtype} {layout} shape={shape} epsilon={epsilon}")
}

fn pointwise(Pointwise { dtype, len, activation: function }: &Pointwise) -> String {
    format!("{dtype} len={len} {}", activation(*function))
}

fn activation(activation: Activation) -> String {
    match activation {
        Activation::Relu => "relu".to_owned(),
        Activation::LeakyRelu(slope) => format!("leaky-relu={}", slope.get()),
        Activation::Sigmoid => "sigmoid".to_owned(),
        Activation::Tanh => "tanh".to_owned(),
    }
}

fn matmul(Matmul { dtype, batch, m, n, k, lhs, rhs }: &Matmul) -> String {
    let [lhs, rhs] = [lhs, rhs].map(|MatrixLayout { column_major, leading, batch_stride }| {
        format!("{}/{leading}/{batch_stride}", if *column_major { "columns" } else { "rows" })
    });
    format!("matmul {dtype} batch={batch} m={m} n={n} k={k} lhs={lhs} rhs={rhs}")
}

fn layout(format: Format) -> &'static str {
    match format {
        Format::ChannelsFirst => "channels-first",
        Format::ChannelsLast => "channels-last",
    }
}

fn extents(list: &[usize]) -> String {
    list.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}
