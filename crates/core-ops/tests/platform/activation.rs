//! Activations on their own, and their gradients.

use burn_miopen_core::DType;
use burn_miopen_core::hal::{Activation, Pointwise, Problem, Real, Role};

use crate::check::Answer::Refuses;
use crate::check::{Answer, Answers, Case, FLOATS, check_all};
use crate::reference::activate;
use crate::values::Tensors;

const LEN: usize = 1003;

fn activations() -> [Activation; 4] {
    [Activation::Relu, Activation::LeakyRelu(Real::new(0.2)), Activation::Sigmoid, Activation::Tanh]
}

fn answers(&Pointwise { dtype, activation, .. }: &Pointwise) -> Answers {
    let hip = Answer::accepts_if(matches!(dtype, DType::F32 | DType::F16));
    let leaky = matches!(activation, Activation::LeakyRelu(_));
    Answers::gpus(hip, Answer::accepts_if(!leaky))
}

fn of_type(dtype: DType) -> [Pointwise; 4] {
    activations().map(|activation| Pointwise { dtype, len: LEN, activation })
}

#[test]
fn forward() {
    let problems = FLOATS.into_iter().flat_map(of_type);
    check_all(problems.map(|flat| {
        let mut answers = answers(&flat);
        if flat.activation == Activation::Sigmoid && flat.dtype != DType::F32 {
            answers.hip = Refuses;
        }
        Case::new(Problem::Activation(flat), answers)
    }));
}

#[test]
fn backward() {
    fn use_possible_outputs(problem: &Problem, tensors: &mut Tensors) {
        let Problem::ActivationBackward(flat) = problem else { panic!("{problem:?}") };
        let outputs = tensors.get(Role::Output).iter().map(|&x| activate(flat.activation, x));
        tensors.set(Role::Output, outputs.collect());
    }
    check_all(FLOATS.into_iter().flat_map(of_type).map(|flat| Case {
        prepare: use_possible_outputs,
        ..Case::new(Problem::ActivationBackward(flat.clone()), answers(&flat))
    }));
}

#[test]
fn nan_and_infinity_pass_through_rightly() {
    fn add_extremes(_: &Problem, tensors: &mut Tensors) {
        let mut input = tensors.get(Role::Input).to_vec();
        input[..3].copy_from_slice(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        tensors.set(Role::Input, input);
    }
    check_all(of_type(DType::F32).map(|flat| Case {
        prepare: add_extremes,
        ..Case::new(Problem::Activation(flat.clone()), answers(&flat))
    }));
}
