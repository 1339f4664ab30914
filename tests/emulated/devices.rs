//! Two emulated GPUs, each of which refuses the other's memory, kernels and events.

use burn::tensor::{DType, Device, Tensor};
use burn_miopen::{Platform, stats, stream};

use crate::child::{is_child, rerun};
use crate::harness::{Source, View, assert_agrees, miopen, numbers, private};
use crate::model::Trainer;

pub const TWO: (&str, &str) = ("BURN_MIOPEN_EMULATOR_DEVICES", "2");

pub fn both() -> [Device; 2] {
    burn_miopen::devices().try_into().unwrap()
}

#[test]
fn each_device_has_its_own_stream_pool_and_plans() {
    if is_child() {
        let [first, second] = &both();
        assert_ne!(stream(first), stream(second));
        let mut trainers = [&Device::flex(), second, first].map(Trainer::new);
        // One thread takes turns, so every call has to make its device current.
        for _ in 0..2 {
            let [expected, losses @ ..] = trainers.each_mut().map(|it| it.step(4));
            let expected = expected.into_data();
            losses.into_iter().for_each(|it| assert_agrees(&it.into_data(), &expected, "the loss"));
        }
        for device in [first, second] {
            // With too many terms for our own kernel.
            let row = Tensor::<2>::ones([1, 600], device);
            assert_eq!(row.clone().matmul(row.transpose()).into_scalar::<f32>(), 600.0);
        }
        let [ours, theirs] = [first, second].map(stats);
        assert!(ours.vendor_calls.convolution_backward_weight > 0 && ours.vendor_calls.matmul > 0);
        assert_eq!(
            (ours.vendor_calls, ours.plan_misses),
            (theirs.vendor_calls, theirs.plan_misses)
        );

        let in_use = |device: &Device| device.memory_pool_usage().unwrap().bytes_in_use;
        let before = [first, second].map(in_use);
        let _held = Tensor::<1>::from_floats([0.0; 100], second);
        return assert_eq!([first, second].map(in_use), [before[0], before[1] + 400]);
    }
    let log = rerun(&[TWO]);
    assert!(!log.contains("emulator:"), "{log}");
}

#[test]
fn a_move_is_counted_as_a_fallback_only_without_peer_access() {
    let peer_access = "BURN_MIOPEN_EMULATOR_PEER_ACCESS";
    if is_child() {
        let [first, second] = &both();
        let there = (Tensor::<1>::from_floats([1.0, 2.0], first) + 1.0).to_device(second) * 2.0;
        assert_eq!(numbers(&(there.to_device(first) + 1.0).into_data()), [5.0, 7.0]);
        let sender = stats(second);
        assert_eq!(sender.host_synchronizations, 0);
        let staged = sender.fallbacks.iter().filter(|it| it.reason.contains("no peer access"));
        let expected = u64::from(std::env::var(peer_access).unwrap() == "off");
        return assert_eq!(staged.map(|it| it.count).sum::<u64>(), expected);
    }
    for setting in ["on", "off"] {
        rerun(&[TWO, (peer_access, setting)]);
    }
}

#[test]
fn a_full_device_refuses_a_move_and_the_tensor_stays_readable() {
    if is_child() {
        let [first, second] = &both();
        let [sent, filler] = [first, second].map(|it| Tensor::<1>::ones([10 << 20], it));
        second.flush().unwrap();
        let error = sent.clone().to_device(second).try_into_data().unwrap_err().to_string();
        assert!(error.contains("to_device: out of device memory"), "{error}");
        drop(filler);
        return assert_eq!(numbers(&sent.to_device(second).narrow(0, 9, 1).into_data()), [1.0]);
    }
    rerun(&[TWO, ("BURN_MIOPEN_EMULATOR_MEMORY_MIB", "64")]);
}

#[test]
fn a_move_between_platforms_goes_through_the_host_and_is_counted() {
    let host = private(|settings| settings.platform = Some(Platform::Host));
    let stored =
        Source::new(host.clone()).viewed(View::ChannelsLast).float([3, 4, 2, 2], DType::F32);
    let tensor = stored.narrow(0, 1, 2);
    assert_eq!(
        tensor.clone().to_device(&miopen()).to_device(&host).into_data(),
        tensor.into_data()
    );
    assert!(stats(&host).fallbacks[0].reason.contains("different platforms"));
}
