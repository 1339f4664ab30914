//! Convolutions with a bias, a norm and an activation in the same launch.

use burn_miopen_core::DType;
use burn_miopen_core::hal::Activation::{LeakyRelu, Relu, Sigmoid, Tanh};
use burn_miopen_core::hal::Format::{ChannelsFirst, ChannelsLast};
use burn_miopen_core::hal::{Convolution, FusedConvolution, Problem, Real, Role, Search};

use crate::check::Answer::{Accepts, Refuses};
use crate::check::{Answer, Answers, Case, FLOATS, FORMATS, check_all};
use crate::convolution::{GROUPED, PLAIN, WIDE};
use crate::device::DEVICE;
use crate::values::Tensors;

fn bias_relu(convolution: Convolution) -> FusedConvolution {
    FusedConvolution {
        convolution,
        bias: true,
        norm: None,
        residual: false,
        activation: Some(Relu),
    }
}

fn case(fused: FusedConvolution) -> Case {
    let (Convolution { dtype, format, .. }, groups) =
        (&fused.convolution, fused.convolution.groups);
    let (dtype, format) = (*dtype, *format);
    let fuses = ["gfx90a", "gfx1030"].contains(&DEVICE.runtime.properties().architecture.as_str());
    let is_plain = (dtype, format, groups) == (DType::F32, ChannelsFirst, 1);
    let hip =
        Answer::accepts_if(fuses && is_plain && fused.activation.is_some() && !fused.residual);
    let cuda = match (dtype, format) {
        (DType::F64, _) => Some(Refuses),
        _ if fused.norm.is_some() => Some(Refuses),
        _ if fused.bias && fused.activation == Some(Relu) => Some(Accepts),
        (DType::F16 | DType::BF16, ChannelsLast) if groups == 1 => Some(Accepts),
        _ => None,
    };
    Case::new(Problem::FusedConvolution(fused), Answers { hip, cuda, host: Refuses })
}

fn every_type_and_format() -> impl Iterator<Item = FusedConvolution> {
    FLOATS.into_iter().flat_map(|dtype| FORMATS.map(|format| bias_relu(PLAIN.of(dtype, format))))
}

/// A plan that MIOpen is good at, and one that cuDNN is.
fn favourites() -> [FusedConvolution; 2] {
    [PLAIN.of(DType::F32, ChannelsFirst), PLAIN.of(DType::BF16, ChannelsLast)].map(bias_relu)
}

#[test]
fn bias_and_relu() {
    check_all(every_type_and_format().map(case));
}

#[test]
fn bias_norm_and_relu() {
    let norm = Some(Real::new(1e-1));
    check_all(every_type_and_format().map(|fused| case(FusedConvolution { norm, ..fused })));
}

#[test]
fn without_a_bias() {
    check_all(favourites().into_iter().flat_map(|fused| {
        [None, Some(Real::new(1e-1))]
            .map(|norm| case(FusedConvolution { bias: false, norm, ..fused.clone() }))
    }));
}

#[test]
fn with_a_residual_or_without_an_activation() {
    check_all(favourites().into_iter().flat_map(|fused| {
        [(true, Some(Relu)), (true, None), (false, None)].map(|(residual, activation)| {
            case(FusedConvolution { residual, activation, ..fused.clone() })
        })
    }));
}

#[test]
fn other_activations() {
    check_all(favourites().into_iter().flat_map(|fused| {
        [LeakyRelu(Real::new(0.2)), Sigmoid, Tanh].map(|activation| {
            case(FusedConvolution { activation: Some(activation), ..fused.clone() })
        })
    }));
}

#[test]
fn groups_are_obeyed_or_refused() {
    let grouped = [GROUPED.of(DType::F32, ChannelsFirst), GROUPED.of(DType::BF16, ChannelsLast)];
    check_all(grouped.map(bias_relu).map(case));
}

#[test]
fn a_search_gives_a_right_plan() {
    check_all(favourites().map(|fused| case(fused).with(|options| options.search = Search::Find)));
}

#[test]
fn tf32_may_be_allowed() {
    case(bias_relu(PLAIN.of(DType::F32, ChannelsLast))).with(|options| options.tf32 = true).check();
}

fn poison_one_bias(_: &Problem, tensors: &mut Tensors) {
    let mut bias = tensors.get(Role::Bias).to_vec();
    bias[3] = f64::NAN;
    tensors.set(Role::Bias, bias);
}

#[test]
fn relu_keeps_nan() {
    check_all(every_type_and_format().map(|it| Case { prepare: poison_one_bias, ..case(it) }));
}

#[test]
fn relu_keeps_nan_on_matrix_units() {
    check_all([DType::F32, DType::F16, DType::BF16].into_iter().flat_map(|dtype| {
        [None, Some(Real::new(1e-1))].map(|norm| {
            let fused = FusedConvolution { norm, ..bias_relu(WIDE.of(dtype, ChannelsLast)) };
            let mut case = Case { prepare: poison_one_bias, ..case(fused) };
            case.answers.cuda = Some(Answer::accepts_if(norm.is_none()));
            case.with(|options| options.tf32 = true)
        })
    }));
}
