//! How kernels are compiled, and that other threads go on meanwhile.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use burn::tensor::DType::F32;
use burn::tensor::Tensor;

use crate::child::{is_child, rerun_cold};
use crate::harness::{Source, agree, miopen};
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
