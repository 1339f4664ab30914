//! What a steady step of ResNet-50 asks of MIOpen and of the GPU. No kernel runs.

use burn::tensor::FloatDType;
use burn_miopen::stats;

use crate::child::{is_child, rerun};
use crate::harness::miopen;
use crate::workload::{MODELS, Task, Workload};

fn a_step_takes_at_most(task: Task, dtype: FloatDType, most: u64) {
    if !is_child() {
        return print!("{}", rerun(&[("BURN_MIOPEN_EMULATOR_SKIP_EXECUTION", "on")]));
    }
    let mut device = miopen();
    device.configure(dtype).unwrap();
    let mut workload = Workload::new(&MODELS[0], (task, 64), &device);
    let [.., before, after] = [(); 3].map(|()| {
        let _logits = workload.step();
        miopen().sync().unwrap();
        stats(&miopen())
    });
    let dispatches = after.dispatches() - before.dispatches();
    println!("{dispatches} vendor calls and launches");
    assert!(dispatches <= most, "{dispatches}, from\n{before}\nto\n{after}");
    assert_eq!(after.transpositions, before.transpositions);
    let convolutions =
        |it: &burn_miopen::Stats| it.vendor_calls.convolution_forward + it.fusion_plans;
    assert!(convolutions(&after) - convolutions(&before) >= 53, "{after}");
}

#[test]
fn a_training_step_is_at_most_600_dispatches_and_transposes_nothing() {
    a_step_takes_at_most(Task::Train, FloatDType::F32, 600);
}

#[test]
fn an_inference_is_at_most_120_dispatches_and_transposes_nothing() {
    a_step_takes_at_most(Task::Infer, FloatDType::F32, 120);
}

#[test]
fn in_bf16_a_training_step_is_at_most_600_dispatches_too() {
    a_step_takes_at_most(Task::Train, FloatDType::BF16, 600);
}

#[test]
fn in_bf16_an_inference_is_at_most_120_dispatches_too() {
    a_step_takes_at_most(Task::Infer, FloatDType::BF16, 120);
}
