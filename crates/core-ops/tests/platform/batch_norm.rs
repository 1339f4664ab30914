//! Batch norm in its three modes.

use burn_miopen_core::DType;
use burn_miopen_core::hal::{BatchNorm, Format, NormMode, Problem, Real, Role};

use crate::check::Answer::Accepts;
use crate::check::{Answer, Answers, Case, FLOATS, FORMATS, check_all};
use crate::device::DEVICE;
use crate::reference;
use crate::values::Tensors;

fn cases(dtype: DType, format: Format, shape: &[usize]) -> [Case; 3] {
    // MIOpen infers on channels-last data from 3.5 on. Planes of one element are channels-first too.
    let is_old = DEVICE.runtime.properties().libraries.iter().any(|it| it == "MIOpen 3.4.0");
    let infers = !is_old || format == Format::ChannelsFirst || shape[2..].iter().all(|&it| it == 1);
    let hip =
        |mode| Answer::accepts_if(dtype != DType::F64 && (infers || mode != NormMode::Inference));
    // Large enough that a misplaced epsilon shows.
    let norm = BatchNorm { dtype, format, shape: shape.into(), epsilon: Real::new(1e-2) };
    [NormMode::Inference, NormMode::Training, NormMode::Backward].map(|mode| Case {
        prepare: use_true_statistics,
        ..Case::new(Problem::BatchNorm(norm.clone(), mode), Answers::gpus(hip(mode), Accepts))
    })
}

/// Gives a backward pass the statistics that its forward pass would have saved.
fn use_true_statistics(problem: &Problem, tensors: &mut Tensors) {
    if let Problem::BatchNorm(norm, NormMode::Backward) = problem {
        tensors.set(Role::Shift, vec![0.0; norm.shape[1]]);
        reference::solve(&Problem::BatchNorm(norm.clone(), NormMode::Training), tensors);
    }
}

fn in_both_formats(dtype: DType, shape: &[usize]) -> impl Iterator<Item = Case> {
    FORMATS.into_iter().flat_map(move |format| cases(dtype, format, shape))
}

#[test]
fn every_type_and_format() {
    check_all(FLOATS.into_iter().flat_map(|dtype| in_both_formats(dtype, &[4, 8, 5, 6])));
}

#[test]
fn three_spatial_axes_and_odd_channels() {
    check_all(in_both_formats(DType::F32, &[3, 5, 2, 3, 4]));
}

#[test]
fn one_element_per_plane() {
    check_all(in_both_formats(DType::F32, &[16, 6, 1, 1]));
}

#[test]
fn planes_that_are_no_multiple_of_four() {
    // With how many of inference, training and the gradient MIOpen gets right.
    let shapes = [
        (DType::F32, [2, 3, 35, 35], 2),
        (DType::F32, [2, 3, 70, 67], 1),
        (DType::F32, [32, 3, 23, 23], 2),
        (DType::F16, [4, 3, 13, 13], 2),
    ];
    check_all(shapes.into_iter().flat_map(|(dtype, shape, right)| {
        let mut cases = cases(dtype, Format::ChannelsFirst, &shape);
        cases[right..].iter_mut().for_each(|case| case.answers.hip = Answer::Refuses);
        cases
    }));
}

#[test]
fn the_workspace_limit_holds() {
    let cases = cases(DType::F16, Format::ChannelsLast, &[4, 8, 5, 6]);
    check_all(cases.map(|case| case.with(|options| options.workspace_limit = 0)));
}
