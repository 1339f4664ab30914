//! The problems that MIOpen is never asked for: those it accepts and gets wrong, and those that
//! cannot be put to it. What it refuses by itself is not listed, since that differs between builds.

use std::ops::Range;

use burn_miopen_ffi::DataType;
use burn_miopen_ffi::miopen::fusion::FusionBuilder;
use burn_miopen_ffi::miopen::{ActivationMode, Handle, Layout, Tensor};

use super::norm;
use crate::hal::{
    Activation, BatchNorm, Convolution, Format, FusedConvolution, NormMode, Pointwise, Problem,
};
use crate::{DType, Result};

/// MIOpen's own version: 3.4.0 in ROCm 6.4, 3.5.0 in ROCm 7.0, and 3.5.1 in ROCm 7.1 and 7.2.
type Version = [usize; 3];

/// A fault that gives wrong numbers has no last version until one is seen to be free of it.
const UNFIXED: Version = [usize::MAX; 3];
const EVERY_VERSION: Range<Version> = [0; 3]..UNFIXED;

struct Workaround {
    name: &'static str,
    versions: Range<Version>,
    reason: &'static str,
    applies: fn(&Problem) -> bool,
}

const WORKAROUNDS: &[Workaround] = &[
    Workaround {
        name: "element-type",
        versions: EVERY_VERSION,
        reason: "MIOpen computes only in f32, f16 and bf16",
        applies: |problem| {
            let known = |dtype| matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
            uses_miopen(problem) && !problem.operands().iter().all(|operand| known(operand.dtype))
        },
    },
    Workaround {
        name: "32-bit-index",
        versions: EVERY_VERSION,
        reason: "MIOpen's kernels index with 32 bits",
        applies: |problem| {
            let too_large = |size: usize| size > Tensor::MAX_ELEMENTS;
            uses_miopen(problem) && problem.operands().iter().any(|operand| too_large(operand.len))
                || convolution(problem).is_some_and(|conv| {
                    let padded = conv.input[2..].iter().zip(&conv.padding);
                    let padded = padded
                        .map(|(extent, padding)| padding.saturating_mul(2).saturating_add(*extent));
                    padded.chain(conv.stride.iter().chain(&conv.dilation).copied()).any(too_large)
                })
        },
    },
    Workaround {
        name: "fused-groups",
        versions: EVERY_VERSION,
        reason: "a fused convolution ignores groups, and reads past the weights",
        applies: |problem| fused(problem).is_some_and(|fused| fused.convolution.groups > 1),
    },
    Workaround {
        name: "fused-norm-layout",
        versions: EVERY_VERSION,
        reason: "a fused batch norm is wrong on anything but NCHW",
        applies: |problem| match problem {
            Problem::FusedNorm(norm, ..) => {
                norm::layout_of(norm) == Layout::ChannelsLast || norm.shape.len() != 4
            }
            Problem::FusedConvolution(FusedConvolution { convolution, norm: Some(_), .. }) => {
                convolution.format == Format::ChannelsLast || convolution.output.len() != 4
            }
            _ => false,
        },
    },
    Workaround {
        name: "norm-ragged-plane",
        versions: EVERY_VERSION,
        reason: "this batch norm kernel reads four elements at a time, across the end of a plane",
        applies: |problem| {
            let (Problem::BatchNorm(norm, mode) | Problem::FusedNorm(norm, mode, _)) = problem
            else {
                return false;
            };
            let (batch, plane) = (norm.shape[0], plane(norm));
            // The shapes for which MIOpen picks its "variant 1" with vector loads.
            let reads_fours = match mode {
                NormMode::Inference => false,
                NormMode::Training => plane >= 4096,
                NormMode::Backward if problem.is_fused() => plane > 1024,
                NormMode::Backward => {
                    plane > 1024
                        || (plane > 512 && batch >= 32)
                        || ((61..200).contains(&plane) && norm.dtype == DType::F16)
                }
            };
            reads_fours && plane % 4 != 0 && norm::layout_of(norm) == Layout::ChannelsFirst
        },
    },
    Workaround {
        name: "norm-odd-vectors",
        versions: [3, 5, 0]..UNFIXED,
        reason: "this batch norm stores half-precision sums in pairs of channel vectors, and an odd one overwrites the first",
        applies: |problem| {
            let Problem::BatchNorm(norm, NormMode::Training | NormMode::Backward) = problem else {
                return false;
            };
            let (batch, channels) = (norm.shape[0], norm.shape[1]);
            // MIOpen takes four channels at a time, unless a small batch leaves the sums no room.
            let widths: &[usize] = if batch < 4 { &[2, 4, 8] } else { &[4] };
            let is_odd = |&width: &usize| channels > width && channels % (2 * width) == width;
            norm.dtype != DType::F32
                && norm::layout_of(norm) == Layout::ChannelsLast
                && widths.iter().any(is_odd)
        },
    },
    Workaround {
        name: "fused-half-gradient",
        versions: EVERY_VERSION,
        reason: "the fused gradient finds the relu's sign again, which is trusted only in f32",
        applies: |problem| matches!(problem, Problem::FusedNorm(norm, NormMode::Backward, _) if norm.dtype != DType::F32),
    },
    Workaround {
        name: "fused-gradient-plane",
        versions: EVERY_VERSION,
        // Its block is the plane rounded up to 64 threads, but it sums as if over a power of two.
        reason: "the fused gradient sums wrongly on planes of 513 to 960 elements",
        applies: |problem| matches!(problem, Problem::FusedNorm(norm, NormMode::Backward, _) if (513..=960).contains(&plane(norm))),
    },
    Workaround {
        name: "half-sigmoid",
        versions: EVERY_VERSION,
        reason: "MIOpen computes a half type's sigmoid in that type, which loses its tails",
        applies: |problem| {
            let (dtype, activation) = match problem {
                Problem::Activation(flat) => (flat.dtype, Some(flat.activation)),
                Problem::FusedNorm(norm, _, activation) => (norm.dtype, Some(*activation)),
                Problem::FusedConvolution(fused) => (fused.convolution.dtype, fused.activation),
                _ => return false,
            };
            dtype != DType::F32 && activation == Some(Activation::Sigmoid)
        },
    },
    Workaround {
        name: "negative-slope-gradient",
        versions: EVERY_VERSION,
        reason: "with a negative slope, a leaky relu's output does not show its input's sign",
        applies: |problem| matches!(problem, Problem::ActivationBackward(Pointwise { activation: Activation::LeakyRelu(slope), .. }) if slope.get() < 0.0),
    },
    Workaround {
        name: "fused-norm-bf16",
        // Asking only prints pages of compile errors, so versions that were not seen are asked.
        versions: [0; 3]..[3, 5, 2],
        reason: "this MIOpen's fused norms do not compile for bf16",
        applies: |problem| matches!(problem, Problem::FusedNorm(norm, ..) if norm.dtype == DType::BF16),
    },
];

/// The name and reason of the first workaround that forbids `problem` on this `version` of MIOpen.
pub fn refusal(problem: &Problem, version: [usize; 3]) -> Option<String> {
    let mut needed = WORKAROUNDS.iter().filter(|workaround| workaround.versions.contains(&version));
    let workaround = needed.find(|workaround| (workaround.applies)(problem))?;
    Some(format!("{} ({})", workaround.reason, workaround.name))
}

/// Must come before a process's first layer, or compiling a fused norm later may crash. That was
/// seen on MIOpen 3.4 and 3.5.
///
/// MIOpen keeps one object for all the databases that are not installed, and the first to ask
/// decides its kind. If that is a plain layer looking for tuning parameters, every later fusion plan
/// is looked up by its convolution, which for a plan without one is read from before the list of ops.
/// A plan that no solver takes asks first, and compiles nothing.
pub fn open_fusion_database(handle: &Handle) -> Result<()> {
    let data = Tensor::new(handle, DataType::F32, Layout::ChannelsFirst, &[1; 4])?;
    let _declined =
        FusionBuilder::new(&data)?.activation(ActivationMode::Relu)?.bias()?.compile()?;
    Ok(())
}

fn uses_miopen(problem: &Problem) -> bool {
    problem.product().is_none()
}

fn plane(norm: &BatchNorm) -> usize {
    norm.shape[2..].iter().product()
}

fn fused(problem: &Problem) -> Option<&FusedConvolution> {
    match problem {
        Problem::FusedConvolution(fused) => Some(fused),
        _ => None,
    }
}

fn convolution(problem: &Problem) -> Option<&Convolution> {
    match problem {
        Problem::Convolution(conv, _) => Some(conv),
        _ => fused(problem).map(|fused| &fused.convolution),
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::hal::Geometry;
    use crate::hal::{Direction, Real};

    const ROCM_6_4: Version = [3, 4, 0];
    const ROCM_7_2: Version = [3, 5, 1];

    fn conv(change: impl FnOnce(&mut Convolution)) -> Convolution {
        let mut conv = Geometry::new(&[1, 4, 9, 9], &[8, 4, 3, 3], [&[1; 2], &[0; 2], &[1; 2]])
            .of(DType::F32, Format::ChannelsFirst);
        change(&mut conv);
        conv
    }

    #[test]
    fn each_workaround_refuses_its_case_and_not_the_one_beside_it() {
        let plain = |conv| Problem::Convolution(conv, Direction::Forward);
        let fused = |convolution, norm: Option<f64>| {
            let (norm, activation) = (norm.map(Real::new), Activation::Relu);
            Problem::FusedConvolution(FusedConvolution {
                convolution,
                bias: true,
                norm,
                residual: false,
                activation: Some(activation),
            })
        };
        let leaky = |len, slope| {
            let activation = Activation::LeakyRelu(Real::new(slope));
            Problem::ActivationBackward(Pointwise { dtype: DType::F16, len, activation })
        };
        let grouped = conv(|conv| (conv.groups, conv.weight[1]) = (2, 2));
        let last = conv(|conv| conv.format = Format::ChannelsLast);
        let typed = |dtype| plain(conv(|conv| conv.dtype = dtype));
        let strided = |stride| plain(conv(|conv| (conv.stride[0], conv.output[2]) = (stride, 1)));
        let norm = |mode, dtype, batch, plane| {
            let (format, epsilon) = (Format::ChannelsFirst, Real::new(1e-5));
            Problem::BatchNorm(
                BatchNorm { dtype, format, shape: smallvec![batch, 3, 1, plane], epsilon },
                mode,
            )
        };
        let training = |plane| norm(NormMode::Training, DType::F32, 2, plane);
        let backward = |dtype, batch, plane| norm(NormMode::Backward, dtype, batch, plane);
        let rectified = |problem| {
            let Problem::BatchNorm(norm, mode) = problem else { unreachable!() };
            Problem::FusedNorm(norm, mode, Activation::Relu)
        };
        let gated = |dtype, plane| rectified(backward(dtype, 32, plane));
        let frozen = |format| {
            let norm = wide_norm(DType::F32, format, 2, 8);
            Problem::FusedNorm(norm, NormMode::Inference, Activation::Relu)
        };
        let volume = conv(|conv| {
            [&mut conv.geometry.input, &mut conv.geometry.weight, &mut conv.geometry.output]
                .into_iter()
                .for_each(|it| it.push(1));
            (conv.stride, conv.padding, conv.dilation) =
                (smallvec![1; 3], smallvec![0; 3], smallvec![1; 3]);
        });
        let cases = [
            ("fused-half-gradient", gated(DType::F16, 16), gated(DType::F32, 16)),
            ("fused-gradient-plane", gated(DType::F32, 513), gated(DType::F32, 512)),
            ("fused-gradient-plane", gated(DType::F32, 960), gated(DType::F32, 961)),
            ("fused-norm-layout", frozen(Format::ChannelsLast), frozen(Format::ChannelsFirst)),
            ("fused-norm-layout", fused(volume.clone(), Some(1e-5)), fused(volume, None)),
            ("norm-ragged-plane", gated(DType::F32, 1025), gated(DType::F32, 1023)),
            ("norm-ragged-plane", rectified(training(4097)), rectified(training(4095))),
            ("norm-ragged-plane", training(4097), training(4095)),
            ("norm-ragged-plane", backward(DType::F32, 2, 1025), backward(DType::F32, 2, 1028)),
            ("norm-ragged-plane", backward(DType::F32, 32, 513), backward(DType::F32, 31, 513)),
            ("norm-ragged-plane", backward(DType::F16, 2, 169), backward(DType::F32, 2, 169)),
            ("norm-ragged-plane", backward(DType::F16, 2, 81), backward(DType::BF16, 2, 81)),
            ("element-type", typed(DType::F64), typed(DType::BF16)),
            ("32-bit-index", leaky(1 << 31, 0.1), leaky((1 << 31) - 1, 0.1)),
            ("32-bit-index", strided(1 << 32), strided(8)),
            ("fused-groups", fused(grouped.clone(), None), plain(grouped)),
            ("fused-norm-layout", fused(last.clone(), Some(1e-5)), fused(last, None)),
            ("negative-slope-gradient", leaky(8, -0.5), leaky(8, 0.0)),
        ];
        for (name, refused, allowed) in cases {
            for version in [ROCM_6_4, ROCM_7_2] {
                assert!(refusal(&refused, version).is_some_and(|it| it.contains(name)), "{name}");
                assert_eq!(refusal(&allowed, version), None, "{name}");
            }
        }
    }

    fn wide_norm(dtype: DType, format: Format, batch: usize, channels: usize) -> BatchNorm {
        BatchNorm {
            dtype,
            format,
            shape: smallvec![batch, channels, 3, 3],
            epsilon: Real::new(1e-5),
        }
    }

    #[test]
    fn fused_bf16_norms_are_refused_up_to_the_last_version_seen() {
        let is_refused = |(dtype, version)| {
            let norm = wide_norm(dtype, Format::ChannelsFirst, 2, 8);
            refusal(&Problem::FusedNorm(norm, NormMode::Training, Activation::Relu), version)
                .is_some()
        };
        let cases = [ROCM_6_4, ROCM_7_2, [3, 5, 2]].map(|version| (DType::BF16, version));
        assert_eq!(cases.map(is_refused), [true, true, false]);
        assert!(!is_refused((DType::F16, ROCM_7_2)));
    }

    #[test]
    fn an_odd_number_of_half_channel_vectors_is_refused_from_rocm_7_on() {
        let is_refused =
            |norm, mode, version| refusal(&Problem::BatchNorm(norm, mode), version).is_some();
        let last = |batch, channels| wide_norm(DType::BF16, Format::ChannelsLast, batch, channels);
        let shapes = [(8, 12), (2, 40), (8, 40), (8, 4), (2, 64), (2, 3)];
        for mode in [NormMode::Training, NormMode::Backward] {
            let refused =
                shapes.map(|(batch, channels)| is_refused(last(batch, channels), mode, ROCM_7_2));
            assert_eq!(refused, [true, true, false, false, false, false]);
        }
        assert!(!is_refused(last(8, 12), NormMode::Training, ROCM_6_4));
        assert!(!is_refused(last(8, 12), NormMode::Inference, ROCM_7_2));
        for (dtype, format) in
            [(DType::F32, Format::ChannelsLast), (DType::F16, Format::ChannelsFirst)]
        {
            assert!(!is_refused(wide_norm(dtype, format, 8, 12), NormMode::Training, ROCM_7_2));
        }
    }
}
