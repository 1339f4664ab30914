//! Convolutions in all three directions.

use burn_miopen_core::DType;
use burn_miopen_core::hal::{Convolution, Direction, Format, Geometry, Problem, Search};

use crate::check::Answer::{Accepts, Refuses};
use crate::check::{Answer, Answers, Case, FLOATS, FORMATS, check_all};

const DIRECTIONS: [Direction; 3] =
    [Direction::Forward, Direction::BackwardData, Direction::BackwardWeight];

/// A convolution, less its type and format.
#[derive(Clone, Copy)]
pub struct Layer {
    pub input: &'static [usize],
    pub weight: &'static [usize],
    pub stride: &'static [usize],
    pub padding: &'static [usize],
    pub dilation: &'static [usize],
}

/// 3×3, with enough channels for matrix units.
pub const PLAIN: Layer = Layer {
    input: &[2, 16, 7, 6],
    weight: &[24, 16, 3, 3],
    stride: &[1, 1],
    padding: &[1, 1],
    dilation: &[1, 1],
};

/// Wide enough that a library picks the kernels that real networks get.
pub const WIDE: Layer = Layer { input: &[2, 64, 8, 8], weight: &[64, 64, 3, 3], ..PLAIN };

pub const GROUPED: Layer =
    Layer { input: &[2, 8, 9, 10], weight: &[16, 2, 3, 3], stride: &[2, 2], ..PLAIN };

impl Layer {
    pub fn of(self, dtype: DType, format: Format) -> Convolution {
        let Self { input, weight, stride, padding, dilation } = self;
        Geometry::new(input, weight, [stride, padding, dilation]).of(dtype, format)
    }

    fn cases(self, dtype: DType, format: Format) -> [Case; 3] {
        let answers = Answers::gpus(Answer::accepts_if(dtype != DType::F64), Accepts);
        let conv = self.of(dtype, format);
        DIRECTIONS
            .map(|direction| Case::new(Problem::Convolution(conv.clone(), direction), answers))
    }

    fn in_both_formats(self, dtype: DType) -> impl Iterator<Item = Case> {
        FORMATS.into_iter().flat_map(move |format| self.cases(dtype, format))
    }
}

#[test]
fn every_type_and_format() {
    check_all(FLOATS.into_iter().flat_map(|dtype| PLAIN.in_both_formats(dtype)));
}

#[test]
fn grouped_and_strided() {
    check_all([DType::F32, DType::BF16].into_iter().flat_map(|it| GROUPED.in_both_formats(it)));
}

#[test]
fn depthwise() {
    let depthwise = Layer { input: &[2, 8, 6, 5], weight: &[8, 1, 3, 3], ..PLAIN };
    check_all(depthwise.in_both_formats(DType::F32));
}

#[test]
fn each_axis_has_its_own_stride_padding_and_dilation() {
    let uneven = Layer {
        input: &[2, 3, 9, 11],
        weight: &[5, 3, 2, 3],
        stride: &[2, 1],
        padding: &[0, 2],
        dilation: &[1, 2],
    };
    check_all(uneven.in_both_formats(DType::F32));
}

#[test]
fn inputs_that_the_stride_skips_get_a_zero_gradient() {
    let skipping = Layer { weight: &[8, 16, 1, 1], stride: &[2, 2], padding: &[0, 0], ..PLAIN };
    check_all(skipping.in_both_formats(DType::F32));
}

#[test]
fn axes_of_one_element_leave_the_format_ambiguous() {
    let points = Layer { input: &[10, 3, 1, 1], weight: &[12, 1, 1, 1], padding: &[0, 0], ..PLAIN };
    let grey = Layer { input: &[1, 1, 6, 7], weight: &[4, 1, 3, 3], ..PLAIN };
    check_all([points, grey].into_iter().flat_map(|it| it.in_both_formats(DType::F32)));
}

#[test]
fn three_spatial_axes() {
    let volume = Layer {
        input: &[2, 4, 4, 5, 6],
        weight: &[6, 2, 1, 2, 3],
        stride: &[1, 2, 1],
        padding: &[0, 1, 2],
        dilation: &[1, 1, 2],
    };
    check_all([DType::F32, DType::F16].into_iter().flat_map(|it| volume.in_both_formats(it)));
}

#[test]
fn a_search_gives_a_right_plan() {
    check_all(PLAIN.in_both_formats(DType::F32).map(|it| it.with(|o| o.search = Search::Find)));
}

#[test]
fn deterministic_plans_repeat() {
    check_all(PLAIN.in_both_formats(DType::F32).map(|it| it.with(|o| o.deterministic = true)));
}

#[test]
fn f32_is_not_rounded_where_matrix_units_would_be_fastest() {
    check_all(WIDE.cases(DType::F32, Format::ChannelsLast));
}

#[test]
fn tf32_may_be_allowed() {
    check_all(PLAIN.in_both_formats(DType::F32).map(|it| it.with(|o| o.tf32 = true)));
}

#[test]
fn the_workspace_limit_holds() {
    let cases = PLAIN.cases(DType::F32, Format::ChannelsFirst);
    check_all(cases.map(|it| it.with(|o| o.workspace_limit = 0)));
    let cases = PLAIN.cases(DType::F16, Format::ChannelsLast);
    check_all(cases.map(|it| it.with(|o| o.workspace_limit = 0)));
}

#[test]
fn what_no_library_computes_is_refused() {
    let huge = Layer { input: &[1, 2, 1 << 16, 1 << 16], weight: &[2, 2, 3, 3], ..PLAIN };
    let format = Format::ChannelsFirst;
    check_all([PLAIN.of(DType::I64, format), huge.of(DType::F16, format)].map(|conv| {
        Case::new(Problem::Convolution(conv, Direction::Forward), Answers::gpus(Refuses, Refuses))
    }));
}
