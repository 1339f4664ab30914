//! Indices out of range. Each test has a device of its own, since a fault fails its next sync.

use std::sync::Barrier;
use std::thread;

use burn::nn::LinearConfig;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::IndexingUpdateOp::{Add, Assign};
use burn::tensor::{DType, Device, Int, Tensor, TensorData, capture};
use burn_miopen::stats;

use crate::harness::*;

fn error_of<const D: usize>(tensor: Tensor<D>) -> String {
    tensor.try_into_data().expect_err("the index is out of range").to_string()
}

fn pick(device: &Device, index: i32) -> Tensor<1> {
    Tensor::<1>::from_floats([5.0, 6.0, 7.0], device).select(0, Tensor::from_ints([index], device))
}

#[test]
fn every_operation_names_itself_and_the_index() {
    let device = private(|_| {});
    let ones = |shape: [usize; 2]| Tensor::<2>::ones(shape, &device);
    // The last two would be 1 if they were cut to 32 bits.
    for bad in [3, -1, (1 << 32) + 1, i64::MIN + 1] {
        let list = Tensor::<1, Int>::from_data([0, bad], (&device, DType::I64));
        let (column, tuple) = (list.clone().reshape([2, 1]), list.clone().reshape([1, 2]));
        let long_list = list.clone().repeat_dim(0, 100);
        let errors = [
            ("gather", error_of(ones([2, 3]).gather(1, column.clone()))),
            ("select", error_of(ones([3, 9]).select(0, list.clone()))),
            ("gather_nd", error_of(ones([2, 3]).gather_nd::<2, 1>(tuple.clone()))),
            ("scatter", error_of(ones([2, 3]).scatter(1, column, ones([2, 1]), Add))),
            ("select_assign", error_of(ones([3, 9]).select_assign(0, list, ones([2, 9]), Add))),
            (
                "select_assign",
                error_of(ones([3, 9]).select_assign(0, long_list, ones([200, 9]), Add)),
            ),
            (
                "scatter_nd",
                error_of(ones([2, 3]).scatter_nd(tuple, Tensor::<1>::ones([1], &device), Add)),
            ),
        ];
        for (op, error) in errors {
            let expected = format!("{op}: index {bad} is out of range for a size of 3");
            assert!(error.contains(&expected), "{error}");
        }
    }
    assert_eq!(numbers(&pick(&device, 2).into_data()), [7.0]);
}

#[test]
fn an_empty_axis_has_no_valid_index() {
    let device = private(|_| {});
    let (empty, rows) = (Tensor::<2>::zeros([0, 4], &device), Tensor::from_ints([0], &device));
    let read = error_of(empty.clone().select(0, rows.clone()));
    let written = error_of(empty.select_assign(0, rows, Tensor::ones([1, 4], &device), Add));
    for error in [read, written] {
        assert!(error.contains("index 0 is out of range for a size of 0"), "{error}");
    }
}

#[test]
fn a_sync_reports_it_and_no_neighbour_is_touched() {
    for entries in [4, 200] {
        let device = private(|_| {});
        // These fill the allocator's smallest block, so they lie right next to each other.
        let [before, target, after] = [1.0_f32, 2.0, 3.0]
            .map(|value| Tensor::<1>::from_data(TensorData::new(vec![value; 128], [128]), &device));
        let indices = Tensor::<1, Int>::from_ints([-1, 128, 5, 200], &device);
        let values = Tensor::full([entries], 9.0, &device);
        let target = target.scatter(0, indices.repeat_dim(0, entries / 4), values, Assign);
        let error = device.sync().unwrap_err().to_string();
        assert!(error.contains("scatter: index") && error.contains("size of 128"), "{error}");
        device.sync().unwrap();

        assert!(error_of(target).contains("scatter: index"));
        assert_eq!(numbers(&before.into_data()), [1.0; 128]);
        assert_eq!(numbers(&after.into_data()), [3.0; 128]);
    }
}

#[test]
fn a_fault_stays_with_its_own_thread() {
    let (device, barrier) = (&private(|_| {}), &Barrier::new(4));
    let outcomes = thread::scope(|scope| {
        let threads = [1, 40, 2, 50].map(|index| {
            scope.spawn(move || {
                let picked = pick(device, index);
                let flushed = device.flush();
                // Every fault is on the device before the innocent threads look, and those look first.
                barrier.wait();
                let innocent =
                    (index < 3).then(|| device.sync().and(picked.clone().try_into_data()));
                barrier.wait();
                flushed.and(innocent.unwrap_or_else(|| picked.try_into_data()))
            })
        });
        threads.map(|thread| thread.join().unwrap())
    });
    let [one, forty, two, fifty] = outcomes;
    assert_eq!([numbers(&one.unwrap()), numbers(&two.unwrap())], [[6.0], [7.0]]);
    assert!(forty.unwrap_err().to_string().contains("index 40 "));
    assert!(fifty.unwrap_err().to_string().contains("index 50 "));
}

#[test]
fn a_fault_follows_its_tensor_out_of_a_thread_that_ended() {
    let device = private(|_| {});
    let on_a_thread = |index| {
        let device = device.clone();
        thread::spawn(move || {
            let picked = pick(&device, index);
            if index < 3 {
                picked.to_data();
            }
            picked
        })
    };
    let bad = on_a_thread(40).join().unwrap();
    assert_eq!(numbers(&on_a_thread(1).join().unwrap().into_data()), [6.0]);
    assert_eq!(numbers(&pick(&device, 2).into_data()), [7.0]);
    let error = error_of(bad + 1.0);
    assert!(error.contains("select: index 40 "), "{error}");
}

#[test]
fn a_fault_in_a_running_thread_fails_only_what_was_made_from_it() {
    let device = private(|_| {});
    let (plain, bad) = (Tensor::<1>::ones([2], &device), pick(&device, 40));
    device.flush().unwrap();
    let consumer = thread::spawn(move || (plain.try_into_data(), error_of(bad.exp())));
    let (plain, error) = consumer.join().unwrap();
    assert_eq!(numbers(&plain.unwrap()), [1.0; 2]);
    assert!(error.contains("select: index 40 "), "{error}");
    assert!(device.sync().unwrap_err().to_string().contains("select: index 40 "));
}

#[test]
fn a_spoiled_tensor_fails_at_every_read_on_any_thread_and_no_other_does() {
    let device = private(|_| {});
    let [good, bad, later] = [1, 9, 2].map(|index| pick(&device, index));
    // These three share a launch.
    let [good, bad, later] = [good, bad, later].map(|it| it * 2.0);
    assert_eq!(numbers(&good.to_data()), [12.0]);
    drop((format!("{bad}"), device.sync(), capture(&device, || good.clone() + 1.0)));
    for _ in 0..2 {
        let derived = Tensor::cat(vec![later.clone(), bad.clone()], 0).sum().reshape([1, 1]);
        assert!(error_of(derived).contains("select: index 9 "));
        let shared = bad.clone();
        assert!(thread::spawn(|| error_of(shared)).join().unwrap().contains("index 9 "));
    }
    assert_eq!(numbers(&(later + good).into_data()), [26.0]);
    device.sync().unwrap();
}

#[test]
fn of_the_results_of_one_kernel_only_those_of_a_zero_divisor_fail() {
    let device = private(|_| {});
    let shifted = Tensor::<1, Int>::from_ints([1, 2], &device) - 1;
    let quotient = (shifted.clone() + 5) / shifted.clone();
    assert!(quotient.try_into_data().unwrap_err().to_string().contains("division by zero"));
    assert_eq!(numbers(&shifted.into_data()), [0.0, 1.0]);
}

#[test]
fn more_faults_than_the_record_holds_are_all_reported() {
    let device = private(|_| {});
    let before = pick(&device, 0);
    let bad: Vec<_> = (3..200).map(|index| pick(&device, index)).collect();
    assert_eq!(numbers(&before.into_data()), [5.0]);
    for (index, tensor) in (3..).zip(bad) {
        assert!(error_of(tensor).contains(&format!("index {} ", index.min(65))), "{index}");
    }
    assert_eq!(numbers(&pick(&device, 1).into_data()), [6.0]);
}

#[test]
fn a_bad_label_fails_the_weights_that_were_trained_on_it_and_nobody_waits_before() {
    let device = private(|_| {});
    let training = device.clone().autodiff();
    let (mut model, mut optimizer) =
        (LinearConfig::new(2, 3).init(&training), SgdConfig::new().init());
    let loss = CrossEntropyLossConfig::new().init(&training);
    for label in [0, 3, 1, 2] {
        let logits = model.forward(Tensor::<2>::ones([1, 2], &training));
        let gradients = loss.forward(logits, Tensor::from_ints([label], &training)).backward();
        let gradients = GradientsParams::from_grads(gradients, &model);
        model = optimizer.step(0.1, model, gradients);
    }
    // Each product's first check waits once.
    assert_eq!(stats(&device).host_synchronizations, stats(&device).plan_checks);
    assert!(format!("{}", Tensor::<1>::ones([1], &device)).contains("1.0"));
    assert!(error_of(model.weight.val()).contains("index 3 is out of range"));
}

#[test]
fn threads_that_ended_without_reading_fail_one_sync_that_names_one_of_them() {
    let device = private(|_| {});
    let on_a_thread = |index| {
        let (device, thread) = (device.clone(), thread::Builder::new().name("loader".into()));
        thread.spawn(move || pick(&device, index)).unwrap().join().unwrap()
    };
    let held = [10, 20, 30, 40, 50].map(on_a_thread);
    let error = device.sync().unwrap_err().to_string();
    assert!(error.contains("another thread (loader)") && error.contains("index 10 "), "{error}");
    device.sync().unwrap();
    assert!(held.map(error_of)[4].contains("index 50 "));
}
