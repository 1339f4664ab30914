//! Guard buffers name the operation whose kernel, ours or MIOpen's, wrote outside its memory.

use burn::tensor::module::{conv2d, conv2d_weight_backward};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device};
use burn_miopen::{DeviceBuilder, Guards, stats};

use crate::child::{is_child, rerun};
use crate::harness::{Source, agree, agree_on, miopen, panic_text, private};

fn plain(groups: usize) -> ConvOptions<2> {
    ConvOptions::new([1; 2], [0; 2], [1; 2], groups)
}

/// Its output has 192 bytes. The GEMM solver unfolds its input into a workspace of 1152.
fn convolution_error() -> String {
    let mut source = Source::new(miopen());
    let [input, weight] = [[1, 2, 6, 6], [3, 2, 3, 3]].map(|it| source.float(it, DType::F32));
    panic_text(|| conv2d(input, weight, None, plain(1)).into_data())
}

/// Its output has 40 bytes.
fn sine_error(device: Device) -> String {
    let input = Source::new(device).float([10], DType::F32);
    panic_text(|| input.clone().sin().into_data())
}

#[track_caller]
fn assert_broken(error: &str, op: &str, offset: isize, bytes: usize) {
    let expected =
        format!("{op}: a guard buffer is broken: byte {offset} of an allocation of {bytes} was");
    assert!(error.contains(&expected), "{error}");
}

#[test]
fn an_overrun_names_its_operation_and_spares_the_next() {
    if is_child() {
        assert_broken(&sine_error(miopen()), "Sin", 41, 40);
        return agree(|source| vec![source.float([4, 5], DType::F32).sum_dim(1).into_data()]);
    }
    rerun(&[("BURN_MIOPEN_GUARDS", "after"), ("BURN_MIOPEN_EMULATOR_OVERRUN", "horizontal")]);
}

#[test]
fn an_underrun_names_its_operation() {
    if is_child() {
        let device = DeviceBuilder::new().guards(Guards::Before).open(0).unwrap();
        return assert_broken(&sine_error(device), "Sin", -1, 40);
    }
    rerun(&[("BURN_MIOPEN_EMULATOR_UNDERRUN", "horizontal")]);
}

#[test]
fn miopens_output_is_guarded() {
    if is_child() {
        return assert_broken(&convolution_error(), "convolution", 193, 192);
    }
    rerun(&[
        ("BURN_MIOPEN_GUARDS", "both"),
        ("BURN_MIOPEN_WORKSPACE_LIMIT", "0"),
        ("BURN_MIOPEN_EMULATOR_OVERRUN", "onv"),
    ]);
}

#[test]
fn miopens_workspace_is_guarded() {
    if is_child() {
        return assert_broken(&convolution_error(), "convolution", 1153, 1152);
    }
    rerun(&[
        ("BURN_MIOPEN_GUARDS", "both"),
        ("MIOPEN_DEBUG_CONV_DIRECT", "0"),
        ("BURN_MIOPEN_EMULATOR_OVERRUN", "Im2"),
    ]);
}

#[test]
fn a_grouped_weight_gradient_over_single_pixels_breaks_no_guard() {
    let device = private(|settings| {
        crate::harness::on_vendor(settings);
        settings.guards = Guards::Both;
    });
    agree_on(&device, |source| {
        let [input, weight, gradient] = [[100, 3, 1, 1], [120, 1, 1, 1], [100, 120, 1, 1]]
            .map(|it| source.float(it, DType::F32));
        vec![conv2d_weight_backward(input, weight, gradient, plain(3)).into_data()]
    });
    assert_eq!(stats(&device).vendor_calls.convolution_backward_weight, 1);
}
