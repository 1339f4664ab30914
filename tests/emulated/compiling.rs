//! How kernels are compiled, and that other threads go on meanwhile.

use std::path::{Path, PathBuf};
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

/// Gives what hears of the catch, and what lets the thread go.
fn trap(line: &'static str) -> (Receiver<()>, Sender<()>) {
    _ = log::set_logger(&TRAP);
    log::set_max_level(log::LevelFilter::Debug);
    let ((caught, hears), (release, waits)) = (channel(), channel());
    *TRAP.0.lock().unwrap() = Some((line, caught, waits));
    (hears, release)
}

#[test]
fn neither_a_new_kernel_nor_a_new_plan_holds_up_another_thread() {
    if !is_child() {
        return drop(rerun_cold(&[]));
    }
    let familiar = || agree(|it| read![it.float([24], F32).tanh(), it.float([5], F32).exp()]);
    familiar();
    type Novel = fn(&mut Source) -> Tensor<4>;
    let cases: [(&str, Novel); 2] =
        [("compiling", |it| it.float([1, 2, 3, 4], F32).cos()), ("planned", |it| CONV.of(it))];
    for (line, novel) in cases {
        let ((hears, release), (share, shared)) = (trap(line), channel());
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
fn many_kernels(source: &mut Source) -> Vec<Tensor<2>> {
    let maps = [Tensor::sin, Tensor::cos, Tensor::tanh, Tensor::abs, Tensor::atan];
    let turns = maps.into_iter().cycle().take(400);
    let (flat, deep) = (source.float([6, 70], F32), source.float([2, 3, 70], F32));
    // These two differ only in their axes, which are no part of a kernel's text.
    let means = (flat.clone().exp().mean_dim(1), deep.exp().mean_dim(2).flatten(0, 1));
    vec![turns.fold(flat, |x, map| map(x.clone()).mean_dim(1) * 0.01 + x), means.0, means.1]
}

fn read_many_kernels(source: &mut Source) -> Vec<TensorData> {
    many_kernels(source).into_iter().map(Tensor::into_data).collect()
}

fn cached_files(cache: &Path) -> impl Iterator<Item = PathBuf> {
    cache.join("kernels").read_dir().unwrap().map(|it| it.unwrap().path())
}

#[test]
fn an_exit_waits_for_the_compiler() {
    if is_child() {
        let (hears, release) = trap("compiling one program");
        std::mem::forget(many_kernels(&mut Source::new(miopen())));
        hears.recv().unwrap();
        return release.send(()).unwrap();
    }
    let cache = tempfile::tempdir().unwrap();
    rerun(&[("BURN_MIOPEN_CACHE_DIR", cache.path().to_str().unwrap())]);
    assert!(cached_files(cache.path()).any(|it| it.extension().is_some_and(|it| it == "bin")));
}

#[test]
fn new_kernels_share_a_program_and_each_is_stored() {
    if is_child() {
        let device = private(|_| {});
        agree_on(&device, read_many_kernels);
        let counted = stats(&device);
        assert!(counted.fallbacks.is_empty(), "{counted}");
        return println!("compiled: {}", counted.kernels_compiled > 0);
    }
    let cache = tempfile::tempdir().unwrap();
    let variables = [("BURN_MIOPEN_CACHE_DIR", cache.path().to_str().unwrap())];
    assert!(rerun(&variables).contains("compiled: true"));
    let sources = cached_files(cache.path()).filter_map(|it| std::fs::read_to_string(it).ok());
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
        let y = conv2d((0..40).fold(x.clone() - x.max_dim(2), shift), weight, None, options);
        (0..200).fold(y, shift)
    };
    let (hears, release) = trap("compiling one program");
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
    agree_on(&device, read_many_kernels);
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
