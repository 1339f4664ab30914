//! Settings change how work is done, and never its values.

use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device};
use burn_miopen::{Guards, Search, stream};
use burn_miopen_backend::core::hal::{Format, RawStream};

use crate::harness::{agree_on, private, with_gradients};

fn assert_trains(device: &Device) {
    agree_on(device, |source| {
        with_gradients(source, |source| {
            let [input, weight, mix] = [[2, 2, 6, 6], [3, 2, 3, 3], [1, 1, 4, 5]]
                .map(|shape| source.variable(shape, DType::F32));
            let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
            conv2d(input, weight, None, options).sin().matmul(mix)
        })
    });
}

#[test]
fn both_layouts_keep_inside_their_guards() {
    for format in [Format::ChannelsFirst, Format::ChannelsLast] {
        assert_trains(&private(|it| (it.format, it.guards) = (Some(format), Guards::Both)));
    }
}

#[test]
fn a_search_keeps_inside_its_guards() {
    assert_trains(&private(|it| (it.plans.search, it.guards) = (Search::Find, Guards::Both)));
}

#[test]
fn deterministic_mode_works_without_workspace() {
    assert_trains(&private(|it| (it.plans.deterministic, it.plans.workspace_limit) = (true, 0)));
}

#[test]
fn a_device_can_borrow_the_stream_of_another() {
    let lent = stream(&private(|_| {}));
    // SAFETY: both devices are the same GPU, and neither is ever closed.
    let borrower = private(|it| it.stream = lent.map(|raw| unsafe { RawStream::new(raw) }));
    assert_eq!(stream(&borrower), lent);
    assert_trains(&borrower);
}
