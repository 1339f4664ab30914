//! A process ends cleanly, whatever is still going on.

use std::cell::RefCell;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{mem, thread};

use burn::tensor::{Tensor, capture};
use burn_miopen_backend::core::{DType, Device, Layout, Settings};

use crate::child::{is_child, rerun};
use crate::harness::{Source, miopen, private};
use crate::layers::{CONV, Conv};
use crate::model::Trainer;

/// The process's exit code is checked by `rerun`.
fn assert_quiet(output: &str) {
    assert!(!output.contains("emulator:") && !output.contains("panicked"), "{output}");
}

#[test]
fn with_work_pending_and_queued_and_a_graph_alive() {
    thread_local! {
        static KEPT: RefCell<Vec<Tensor<1>>> = const { RefCell::new(Vec::new()) };
    }
    if is_child() {
        let device = miopen();
        // Touched first, so that it is destroyed after the thread's hold on the device.
        KEPT.with_borrow_mut(|kept| kept.push(Trainer::new(&device).step(4)));
        let mut graph = capture(&device, || Tensor::<1>::ones([4], &device).exp());
        // SAFETY: the graph owns all that it uses.
        let pending = unsafe { graph.replay() }.clone() + 1.0;
        KEPT.with_borrow_mut(|kept| kept.push(pending.clone().sin()));
        return mem::forget((graph, pending));
    }
    assert_quiet(&rerun(&[]));
}

#[test]
fn while_another_thread_is_inside_miopen() {
    if is_child() {
        let (started, start) = mpsc::channel();
        thread::spawn(move || {
            // Planning everything anew keeps it in the library for most of its time.
            let device = private(|settings| settings.plan_capacity = 1.try_into().unwrap());
            let mut source = Source::new(device);
            for kernel in [1, 3].into_iter().cycle() {
                drop(started.send(Conv { kernel, ..CONV }.of(&mut source).into_data()));
            }
        });
        return assert_eq!(start.iter().take(4).count(), 4);
    }
    // Unguarded, about one such exit in twenty crashes.
    (0..40).for_each(|_| assert_quiet(&rerun(&[])));
}

#[test]
fn a_thread_that_it_stops_leaves_the_allocator_to_later_handlers() {
    static DEVICE: LazyLock<Device> =
        LazyLock::new(|| Device::open(0, Settings::from_env().unwrap()).unwrap());
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    extern "C" fn use_the_allocator() {
        // By then the other thread has come to its next call.
        thread::sleep(Duration::from_millis(200));
        let (answer, answers) = mpsc::channel();
        thread::spawn(move || answer.send(DEVICE.allocator().usage()).is_ok());
        eprintln!("answered: {}", answers.recv_timeout(Duration::from_secs(20)).is_ok());
    }
    if is_child() {
        // Registered before the backend's handler, so it runs after that.
        assert_eq!(atexit(use_the_allocator), 0);
        let (started, start) = mpsc::channel();
        thread::spawn(move || {
            loop {
                drop(DEVICE.allocate(Layout::contiguous(&[1]), DType::F32).unwrap());
                DEVICE.allocator().release_cache().unwrap();
                _ = started.send(());
            }
        });
        return start.recv().unwrap();
    }
    let output = rerun(&[]);
    assert!(output.contains("answered: true"), "{output}");
}
