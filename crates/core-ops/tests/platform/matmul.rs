//! Batches of matrix products.

use burn_miopen_core::DType;
use burn_miopen_core::hal::{Matmul, MatrixLayout, Problem, Role};

use crate::check::{Answer, Answers, Case, FLOATS, check_all};
use crate::values::Tensors;

/// `gap` unused elements follow each line and each matrix.
fn layout(rows: usize, columns: usize, column_major: bool, gap: usize) -> MatrixLayout {
    let (lines, length) = if column_major { (columns, rows) } else { (rows, columns) };
    MatrixLayout { column_major, leading: length + gap, batch_stride: lines * (length + gap) + gap }
}

fn packed(dtype: DType, [batch, m, n, k]: [usize; 4]) -> Matmul {
    Matmul { dtype, batch, m, n, k, lhs: layout(m, k, false, 0), rhs: layout(k, n, false, 0) }
}

fn case(matmul: Matmul) -> Case {
    let answer = Answer::accepts_if(matmul.dtype.is_float());
    Case::new(Problem::Matmul(matmul), Answers { hip: answer, cuda: Some(answer), host: answer })
}

#[test]
fn every_type() {
    let shapes = [[1, 64, 48, 96], [3, 5, 7, 9]];
    check_all(FLOATS.into_iter().flat_map(|dtype| shapes.map(|it| case(packed(dtype, it)))));
}

#[test]
fn either_side_may_be_transposed_and_have_gaps() {
    let orders = [(false, false), (false, true), (true, false), (true, true)];
    for dtype in [DType::F32, DType::F16] {
        check_all(orders.map(|(left, right)| {
            let (lhs, rhs) = (layout(5, 9, left, 2), layout(9, 7, right, 3));
            case(Matmul { lhs, rhs, ..packed(dtype, [3, 5, 7, 9]) })
        }));
    }
}

#[test]
fn one_matrix_may_serve_a_whole_batch() {
    let (mut left, mut right) =
        (packed(DType::F32, [4, 5, 7, 9]), packed(DType::F32, [4, 5, 7, 9]));
    (left.lhs.batch_stride, right.rhs.batch_stride) = (0, 0);
    check_all([left, right].map(case));
}

#[test]
fn any_extent_may_be_one() {
    let shapes = [[2, 1, 7, 9], [2, 5, 1, 9], [2, 5, 7, 1], [1, 1, 1, 1]];
    check_all(shapes.map(|shape| case(packed(DType::F32, shape))));
}

#[test]
fn half_types_accumulate_in_f32() {
    // A sum of this many positive terms stalls in a half type.
    fn make_positive(_: &Problem, tensors: &mut Tensors) {
        for role in [Role::Input, Role::Weight] {
            tensors.set(role, tensors.get(role).iter().map(|value| value.abs()).collect());
        }
    }
    let long = |dtype| Case { prepare: make_positive, ..case(packed(dtype, [1, 8, 8, 8192])) };
    check_all([DType::F16, DType::BF16].map(long));
}

#[test]
fn tf32_may_be_allowed() {
    case(packed(DType::F32, [1, 64, 48, 96])).with(|options| options.tf32 = true).check();
}

#[test]
fn integers_are_refused() {
    case(packed(DType::I64, [1, 4, 4, 4])).check();
}
