//! Closures that no replay could stand for.

use std::sync::Mutex;
use std::thread;

use burn::nn::{BatchNormConfig, LinearConfig};
use burn::tensor::Distribution;

use super::*;
use crate::endurance::model::Trainer;

#[track_caller]
fn assert_counted(device: &Device, op: &str, reason: &str) {
    let stats = stats(device);
    let is_it = |it: &&burn_miopen::Fallback| it.op == op && it.reason.contains(reason);
    assert_eq!(stats.fallbacks.iter().find(is_it).map(|it| it.count), Some(1), "{stats}");
}

#[test]
fn state_whose_old_value_stays_alive_still_advances() {
    let running_means = |device: &Device| {
        let training = device.clone().autodiff();
        let norm = BatchNormConfig::new(2).init(&training);
        let batch = Tensor::<2>::from_floats([[10.0, 20.0], [12.0, 24.0]], &training);
        let mut graph = capture(device, || norm.forward(batch.clone()).inner());
        (0..6).for_each(|_| _ = replay(&mut graph));
        values(&norm.running_mean.value_sync())
    };
    let device = private(|_| {});
    for (mean, of_batch) in running_means(&device).into_iter().zip([11.0, 22.0]) {
        assert!((mean - of_batch * (1.0 - 0.9_f64.powi(10))).abs() < 1e-4, "{mean}");
    }

    let device = private(|_| {});
    let history = RefCell::new(vec![floats([0.0, 1.0], &device)]);
    let mut graph = capture(&device, || {
        let next = history.borrow().last().unwrap().clone() + 1.0;
        history.borrow_mut().push(next.clone());
        next
    });
    assert_eq!(values(replay(&mut graph)), [5.0, 6.0]);
    assert_counted(&device, "graph capture", "from the run before");
}

#[test]
fn work_that_no_replay_could_repeat_reruns_the_closure_and_says_why() {
    let device = private(|_| {});
    let state = RefCell::new(floats([0.0, 1.0], &device));
    let current = || state.borrow().clone();
    let mut inner = hardware(&device, || current() + 1.0);
    let steps: [(_, &mut dyn FnMut() -> Tensor<1>); 5] = [
        ("replays another graph", &mut || replay(&mut inner).clone()),
        ("another capture", &mut || capture(&device, || current() + 1.0).output().clone()),
        ("reads a tensor on the host", &mut || {
            floats([values(&current())[0] as f32 + 1.0; 2], &device)
        }),
        ("seeds the device", &mut || {
            device.seed(1);
            current() + 1.0
        }),
        ("replaced or dropped a tensor", &mut || {
            let next = current() + 1.0;
            device.flush().unwrap();
            state.replace(next.clone() + 0.0);
            next
        }),
    ];
    for (reason, step) in steps {
        let mut graph = capture(&device, step);
        assert!(!graph.is_hardware(), "{reason}");
        assert_counted(&device, "graph capture", reason);
        refresh(&state, floats([5.0; 2], &device));
        assert_eq!(values(replay(&mut graph)), [6.0; 2], "{reason}");
    }
}

#[test]
fn a_closure_that_does_other_work_in_each_run_is_rerun() {
    type Step = fn(&[Tensor<1>; 2], usize) -> Tensor<1>;
    let steps: [Step; 10] = [
        |[x, _], run| x.clone() * (run / 2) as f32,
        |[x, _], run| x.clone() * (run % 4).min(1) as f32,
        |[x, _], run| (run..4).fold(x.clone(), |it, _| it * 2.0),
        |[x, _], run| x.clone() * run as f32,
        |[x, _], run| x.clone() + floats([run as f32; 2], &x.device()),
        |[x, _], run| (x.clone() * 2.0).narrow(0, run % 2, 1),
        |[x, y], run| (x.clone() * 2.0).slice_assign(run % 2..run % 2 + 1, y.clone().sum()),
        |[x, _], run| Tensor::arange(run as i64..run as i64 + 2, &x.device()).float(),
        |pair, run| pair[run % 2].clone() * 2.0,
        |[x, _], _| thread::scope(|scope| scope.spawn(|| x.clone().exp()).join().unwrap()) + 1.0,
    ];
    for step in steps {
        agree_on(&private(|_| {}), |source| {
            let pair = [[1.0, 2.0], [3.0, 4.0]].map(|it| floats(it, &source.device));
            let mut runs = 0..;
            let mut graph = capture(&source.device, || step(&pair, runs.next().unwrap()));
            assert!(!graph.is_hardware());
            [(); 2].map(|()| replay(&mut graph).to_data()).into()
        });
    }
}

#[test]
fn a_result_of_another_thread_is_no_input_even_if_it_stays_alive() {
    let device = private(|_| {});
    let input = RefCell::new(floats([1.0, 2.0], &device));
    let mut graph = capture(&device, || {
        let x = input.borrow().clone();
        let doubled = thread::spawn(move || x * 2.0).join().unwrap();
        [doubled.clone() + 1.0, doubled]
    });
    refresh(&input, floats([3.0, 4.0], &device));
    assert_eq!(values(&replay(&mut graph)[0]), [7.0, 9.0]);
    assert_counted(&device, "graph capture", "another thread");
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn a_closure_that_another_thread_works_for_is_rerun() {
    type Step = fn(Tensor<1>, &Mutex<Tensor<1>>) -> Tensor<1>;
    let steps: [Step; 4] = [
        |x, _| elsewhere(|| x * 2.0),
        |x, _| {
            let doubled = x * 2.0;
            elsewhere(|| doubled + 1.0)
        },
        |x, _| x.clone() * elsewhere(|| values(&x)[0]),
        |x, state| {
            elsewhere(|| state.lock().unwrap().inplace(|old| assign(old.clone(), old + 1.0)));
            x + 1.0
        },
    ];
    for step in steps {
        agree_on(&private(|_| {}), |source| {
            let input = RefCell::new(floats([1.0, 2.0], &source.device));
            let state = Mutex::new(floats([0.0; 2], &source.device));
            let mut graph = capture(&source.device, || step(input.borrow().clone(), &state));
            refresh(&input, floats([3.0, 4.0], &source.device));
            vec![replay(&mut graph).to_data(), state.lock().unwrap().to_data()]
        });
    }

    let device = private(|_| {});
    let lazy = LinearConfig::new(8, 8).init(&device);
    let draw = || lazy.forward(Tensor::<2>::random([1, 8], Distribution::Default, &device));
    let mut graph = capture(&device, || elsewhere(draw));
    assert_ne!(values(replay(&mut graph)), values(replay(&mut graph)));
    assert_counted(&device, "graph capture", "another thread");
}

#[test]
fn a_step_that_replaces_its_parameters_is_rerun_and_keeps_learning() {
    agree(|source| {
        let mut trainer = Trainer::new(&source.device);
        let mut graph = capture(&source.device, || trainer.step(4));
        assert!(!graph.is_hardware());
        (0..2).map(|_| replay(&mut graph).to_data()).collect()
    });
}
