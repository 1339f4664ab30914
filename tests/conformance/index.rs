use burn::tensor::IndexingUpdateOp::{self, Add, Assign, Max, Min, Mul};
use burn::tensor::module::embedding;
use burn::tensor::{DType, Int, Tensor, TensorData};
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

const UPDATES: [IndexingUpdateOp; 5] = [Assign, Add, Mul, Min, Max];

fn with_axis<const D: usize>(mut shape: [usize; D], axis: usize, len: usize) -> [usize; D] {
    shape[axis] = len;
    shape
}

/// Coordinates in the first two axes of `shape`.
fn pairs(source: &mut Source, [rows, columns]: [usize; 2], shape: &[usize]) -> Tensor<3, Int> {
    source.int([rows, columns, 2], DType::I32, 0..shape[0].min(shape[1]) as i64)
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn reads_agree_in_every_layout(
        shape in prop::array::uniform4(1..7_usize),
        axis in 0..4_usize,
        count in 1..12_usize,
        [of_x, of_indices] in prop::array::uniform2(views()),
    ) {
        agree(|source| {
            let x = source.viewed(of_x).float(shape, DType::F32);
            let range = 0..shape[axis] as i64;
            source.view = of_indices;
            let each = source.int(with_axis(shape, axis, count), DType::I32, range.clone());
            read![
                x.clone().gather(axis, each),
                x.clone().select(axis, source.int([count], DType::I32, range)),
                x.gather_nd::<3, 4>(pairs(source, [count, 2], &shape)),
            ]
        });
    }

    /// Few entries are applied in order, and many are sorted first.
    #[test]
    fn updates_agree_in_every_layout(
        shape in prop::array::uniform3(1..7_usize),
        axis in 0..3_usize,
        count in prop::sample::select(vec![1, 2, 9, 150_usize]),
        update in prop::sample::select(&UPDATES),
        [of_x, of_indices, of_values] in prop::array::uniform3(views()),
    ) {
        agree(|source| {
            let (packed, range) = (with_axis(shape, axis, count), 0..shape[axis] as i64);
            let x = source.viewed(of_x).float(shape, DType::F32);
            let each = source.viewed(of_indices).int(packed, DType::I32, range.clone());
            let list = source.int([count], DType::I32, range);
            let tuples = pairs(source, [2, count], &shape);
            // Near 1, so that a long product keeps every factor's trace.
            let values = source.viewed(of_values).float_with(packed, DType::F32, |it| it + 0.5);
            let slices = source.float_with([2, count, shape[2]], DType::F32, |it| it + 0.5);
            read![
                x.clone().scatter(axis, each, values.clone(), update),
                x.clone().select_assign(axis, list, values, update),
                x.clone().scatter_nd(tuples, slices, update),
                x,
            ]
        });
    }
}

#[test]
fn every_type_is_read_by_every_type_of_index() {
    agree(|source| {
        let mut results = Vec::new();
        for (dtype, index_dtype) in INTS.into_iter().zip(INTS.into_iter().rev()) {
            let indices = source.int([3, 21], index_dtype, 0..5);
            results.push(source.int([3, 5], dtype, 0..100).gather(1, indices).into_data());
        }
        for dtype in FLOATS {
            let indices = source.int([7], DType::I32, 0..5);
            results.push(source.special([5, 19], dtype).select(0, indices).into_data());
        }
        results
    });
}

#[test]
fn float_updates_agree_on_special_values() {
    let cases = UPDATES.map(|update| (DType::F32, update));
    let others = [(DType::F16, Max), (DType::BF16, Assign), (DType::BF16, Mul), (DType::F64, Add)];
    for (dtype, update) in cases.into_iter().chain(others) {
        agree(|source| {
            let (x, indices) =
                (source.special([90, 40], dtype), source.int([100], DType::I32, 0..90));
            let (few, values) = (indices.clone().narrow(0, 0, 9), source.special([100, 40], dtype));
            read![
                x.clone().select_assign(0, few, values.clone().narrow(0, 0, 9), update),
                x.select_assign(0, indices, values, update),
            ]
        });
    }
}

#[test]
fn integer_updates_respect_the_sign() {
    let signed = UPDATES.map(|update| (DType::I64, -9..9, update));
    let others = [(DType::I8, -9..9, Min), (DType::U8, 0..256, Max), (DType::U16, 0..900, Add)];
    for (dtype, range, update) in signed.into_iter().chain(others) {
        agree(|source| {
            let x = source.int([4, 9], dtype, range.clone());
            let values = source.int([4, 12], dtype, range.clone());
            read![x.scatter(1, source.int([4, 12], DType::I32, 0..9), values, update)]
        });
    }
}

#[test]
fn booleans_are_read_and_combined_by_or() {
    agree(|source| {
        let (x, values) = (source.mask([6, 9]), source.mask([6, 11]));
        let each = source.int([6, 11], DType::I32, 0..9);
        let list = source.int([11], DType::I32, 0..9);
        read![
            x.clone().gather(1, each.clone()),
            x.clone().select(1, list.clone()),
            x.clone().scatter(1, each, values.clone(), Add),
            x.select_assign(1, list, values, Add),
        ]
        .into_iter()
        // Flex labels some of these results as `U8`.
        .map(|data| TensorData::new(data.as_bytes().to_vec(), data.shape().clone()))
        .collect()
    });
}

#[test]
fn long_rows_and_long_lines_agree() {
    agree(|source| {
        let (table, rows) =
            (source.float([50, 700], DType::F32), source.int([130], DType::I32, 0..50));
        let picked = table.clone().select(0, rows.clone());
        // Each of the three bins gets entries from many tiles.
        let (bins, keys) =
            (source.int([3], DType::I32, 0..9), source.int([5000], DType::I32, 0..3));
        let counts = source.int([5000], DType::I32, -9999..9999);
        let mut results = read![picked.clone(), table.select_assign(0, rows, picked, Add)];
        for update in [Assign, Add, Min] {
            results.push(bins.clone().scatter(0, keys.clone(), counts.clone(), update).into_data());
        }
        results
    });
}

#[test]
fn no_indices_read_and_change_nothing() {
    let device = miopen();
    let x = Tensor::<2>::from_floats([[1.0, 2.0], [3.0, 4.0]], &device);
    let (list, each) = (Tensor::<1, Int>::zeros([0], &device), Tensor::zeros([2, 0], &device));
    let nothing = x.clone().select(1, list.clone());
    assert_eq!(nothing.to_data().shape().as_slice(), [2, 0]);
    assert_eq!(x.clone().gather(1, each.clone()).into_data(), nothing.to_data());
    let updated = x.select_assign(1, list, nothing.clone(), Mul).scatter(1, each, nothing, Add);
    assert_eq!(numbers(&updated.into_data()), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn a_target_that_nothing_else_sees_is_updated_in_place() {
    let device = private(|_| {});
    let source = &mut Source::new(device.clone());
    let (x, values) = (source.float([8, 5], DType::F32), source.float([2, 5], DType::F32));
    let rows = source.int([2], DType::I32, 0..8);
    let launches = |x: Tensor<2>| {
        let before = burn_miopen::stats(&device).launches;
        x.select_assign(0, rows.clone(), values.clone(), Add).into_data();
        burn_miopen::stats(&device).launches - before
    };
    assert_eq!([launches(x.clone()), launches(x)], [2, 1]);
}

#[test]
fn ranges_agree() {
    let cases = [
        (0..70_000, 1, DType::I32),
        (-7..8, 3, DType::I16),
        (5..5, 1, DType::I32),
        (250..262, 1, DType::U8),
        (i64::MIN..i64::MAX, usize::MAX / 5, DType::I64),
    ];
    agree(|source| {
        let range = |(range, step, dtype)| {
            Tensor::<1, Int>::arange_step(range, step, (&source.device, dtype)).into_data()
        };
        cases.clone().map(range).into()
    });
}

#[test]
fn operands_that_do_not_fit_are_refused_by_name() {
    let device = miopen();
    let (x, rows) = (Tensor::<2>::ones([3, 4], &device), Tensor::<1, Int>::zeros([2], &device));
    let assign = |values| panic_text(|| x.clone().select_assign(0, rows.clone(), values, Add));
    let text = assign(Tensor::ones([2, 5], &device));
    assert!(text.contains("select_assign: expected values of shape [2, 4]"), "{text}");
    let text = assign(Tensor::ones([2, 4], (&device, DType::F64)));
    assert!(text.contains("select_assign: one operand holds f32 and another f64"), "{text}");
    let text = panic_text(|| Tensor::<1, Int>::arange_step(0..4, 0, &device));
    assert!(text.contains("the step must not be zero"), "{text}");
}

#[test]
fn gradients_agree() {
    agree_with_gradients(|source| {
        let x = source.variable([5, 7], DType::F32);
        let picked = x.clone().gather(1, source.int([5, 9], DType::I32, 0..7));
        let rows = source.int([5], DType::I32, 0..5);
        let x = x.scatter(1, source.int([5, 9], DType::I32, 0..7), picked, Add);
        let x = x.select(0, rows.clone()).select_assign(
            0,
            rows,
            source.variable([5, 7], DType::F32),
            Add,
        );
        let tuples = pairs(source, [3, 4], &[5, 7]);
        x.scatter_nd(tuples.clone(), source.variable([3, 4], DType::F32), Add)
            .gather_nd::<3, 2>(tuples)
    });
    agree_with_gradients(|source| {
        embedding(source.variable([30, 16], DType::F32), source.int([4, 50], DType::I32, 0..30))
    });
}

#[test]
fn half_sums_round_only_once() {
    // One at a time, bf16 stops counting at 256 and f16 at 2048.
    for dtype in [DType::BF16, DType::F16] {
        let options = (&miopen(), dtype);
        let rows = Tensor::<1, Int>::ones([3072], &miopen());
        let ones = Tensor::<2>::ones([3072, 2], options);
        let sums = Tensor::<2>::zeros([2, 2], options).select_assign(0, rows, ones, Add);
        assert_eq!(numbers(&sums.into_data()), [0.0, 0.0, 3072.0, 3072.0]);
    }
}
