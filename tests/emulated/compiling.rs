//! How kernels are compiled, and that other threads go on meanwhile.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use burn::tensor::DType::F32;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Device, Tensor, TensorData};
use burn_miopen::stats;

use crate::child::{is_child, rerun, rerun_cold};
use crate::harness::{Source, agree, agree_on, assert_agrees, miopen, private};
use crate::layers::CONV;
use crate::read;
use crate::warnings::warnings;

/// Stops the thread that logs a line with this start, says so, and waits to be let go.
struct Trap(Mutex<Option<Snare>>);

type Snare = (&'static str, Sender<()>, Receiver<()>);

static TRAP: Trap = Trap(Mutex::new(None));

impl log::Log for Trap {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let line = record.args().to_string();
        let sprung = self.0.lock().unwrap().take_if(|(start, ..)| line.starts_with(*start));
        if let Some((_, caught, release)) = sprung {
            caught.send(()).unwrap();
            release.recv_timeout(Duration::from_secs(300)).expect("the other thread was held up");
        }
    }

    fn flush(&self) {}
}

#[test]
fn neither_a_new_kernel_nor_a_new_plan_holds_up_another_thread() {
    if !is_child() {
        return drop(rerun_cold(&[]));
    }
    log::set_logger(&TRAP).unwrap();
    log::set_max_level(log::LevelFilter::Debug);
    let familiar = || agree(|it| read![it.float([24], F32).tanh(), it.float([5], F32).exp()]);
    familiar();
    type Novel = fn(&mut Source) -> Tensor<4>;
    let cases: [(&str, Novel); 2] =
        [("compiling", |it| it.float([1, 2, 3, 4], F32).cos()), ("planned", |it| CONV.of(it))];
    for (line, novel) in cases {
        let ((caught, hears), (release, waits), (share, shared)) =
            (channel(), channel(), channel());
        *TRAP.0.lock().unwrap() = Some((line, caught, waits));
        thread::scope(|scope| {
            let stalled = scope.spawn(move || {
                let result = novel(&mut Source::new(miopen()));
                share.send(result.clone()).unwrap();
                result.into_data()
            });
            hears.recv().unwrap();
            familiar();
            // A reader of the unfinished result waits for it, instead of computing it again.
            let reader = scope.spawn(move || (shared.recv().unwrap() * 1.0).into_data());
            release.send(()).unwrap();
            assert_eq!(stalled.join().unwrap(), reader.join().unwrap());
        });
    }
}

/// Enough reductions for batches that run by themselves, each with a kernel of its own at first.
fn many_kernels(source: &mut Source) -> Vec<TensorData> {
    let maps = [Tensor::sin, Tensor::cos, Tensor::tanh, Tensor::abs, Tensor::atan];
    let turns = maps.into_iter().cycle().take(400);
    read![turns.fold(source.float([3, 70], F32), |x, map| map(x.clone()).mean_dim(1) * 0.01 + x)]
}

#[test]
fn new_kernels_share_a_program_and_each_is_stored() {
    if is_child() {
        let device = private(|_| {});
        agree_on(&device, many_kernels);
        let counted = stats(&device);
        assert!(counted.fallbacks.is_empty(), "{counted}");
        return println!("compiled: {}", counted.kernels_compiled > 0);
    }
    let cache = tempfile::tempdir().unwrap();
    let variables = [("BURN_MIOPEN_CACHE_DIR", cache.path().to_str().unwrap())];
    assert!(rerun(&variables).contains("compiled: true"));
    let files = cache.path().join("kernels").read_dir().unwrap().map(|it| it.unwrap().path());
    let sources = files.filter_map(|it| std::fs::read_to_string(it).ok());
    let most = sources.map(|it| it.matches("\nENTRY(").count()).max().unwrap();
    assert!(most >= 5, "{most}");
    assert!(rerun(&variables).contains("compiled: false"));
}

#[test]
fn a_plan_is_checked_while_earlier_launches_wait_for_their_kernels() {
    if !is_child() {
        return drop(rerun_cold(&[]));
    }
    let program = |source: &mut Source| {
        let (x, weight) = (source.float([2, 8, 6, 6], F32), source.float([8, 8, 1, 1], F32));
        // Each result is dropped for the next, so that the waiting launches share freed memory.
        let shift = |x: Tensor<4>, _| x.clone() + x.mean_dim(3).sin() * 0.01;
        let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
        let y = conv2d((0..40).fold(x, shift), weight, None, options);
        (0..200).fold(y, shift)
    };
    log::set_logger(&TRAP).unwrap();
    log::set_max_level(log::LevelFilter::Debug);
    let ((caught, hears), (release, waits)) = (channel(), channel());
    *TRAP.0.lock().unwrap() = Some(("compiling", caught, waits));
    let device = private(|_| {});
    let result = program(&mut Source::new(device.clone()));
    hears.recv().unwrap();
    assert_eq!(stats(&device).plan_checks, 1);
    release.send(()).unwrap();
    let expected = program(&mut Source::new(Device::flex())).into_data();
    assert_agrees(&result.into_data(), &expected, "after the check");
}

#[test]
fn kernels_whose_program_fails_are_compiled_one_by_one() {
    if !is_child() {
        return drop(rerun_cold(&[("BURN_MIOPEN_EMULATOR_FAIL_COMPILE", "1")]));
    }
    let device = private(|_| {});
    agree_on(&device, many_kernels);
    agree_on(&device, |source| {
        read![(0..400).fold(source.float([3, 70], F32), |x, _| x.clone().max_dim(1) * 0.001 + x)]
    });
    let counted = stats(&device);
    assert!(counted.fallbacks.iter().any(|it| it.op == "compilation"), "{counted}");
}

#[test]
fn kernels_need_no_header_of_hips_and_clash_with_none() {
    const UNKNOWN_OPTION: &str = "BURN_MIOPEN_EMULATOR_UNKNOWN_OPTION";
    if !is_child() {
        rerun_cold(&[]);
        return drop(rerun_cold(&[(UNKNOWN_OPTION, "--hiprtc-no-builtin-header")]));
    }
    let warnings = warnings(|| agree(|it| read![it.float([3, 300], F32).sin().sum_dim(1)]));
    let has_header = warnings.iter().any(|it| it.contains("compiled with HIP's header"));
    assert_eq!(has_header, std::env::var_os(UNKNOWN_OPTION).is_some(), "{warnings:?}");
}
