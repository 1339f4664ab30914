//! Memory, copies, events and kernels.

use std::sync::LazyLock;
use std::time::Instant;

use burn_miopen_core::Error;
use burn_miopen_core::hal::{Grid, Kernel, Language};

use crate::device::{self, Buffer, DEVICE};
use crate::values::Random;

const NAME: &str = "multiply_add";

static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let compiled = DEVICE.runtime.compile(NAME, include_str!("multiply_add.hip"), Language::Whole);
    compiled.unwrap_or_else(|error| panic!("{error}"))
});

fn load() -> Box<dyn Kernel> {
    // SAFETY: this runtime compiled the image.
    unsafe { DEVICE.runtime.load(NAME, &IMAGE) }.unwrap()
}

/// Floats on the device.
struct Floats {
    buffer: Buffer,
    len: usize,
}

impl Floats {
    fn new(values: &[f32]) -> Self {
        Self { buffer: Buffer::new(bytemuck::cast_slice(values)), len: values.len() }
    }

    fn multiply_add(&self, kernel: &dyn Kernel, factor: f32, addend: f32) {
        let grid = Grid { blocks: 3, threads: 64 };
        let arguments = [self.buffer.ptr, self.len as u64, bytemuck::cast([factor, addend])];
        // SAFETY: these are the kernel's fields, and it stays within `len` floats.
        unsafe { kernel.launch(grid, &arguments) }.unwrap();
    }

    fn read(&self) -> Vec<f32> {
        self.buffer.read().chunks(4).map(bytemuck::pod_read_unaligned).collect()
    }
}

#[test]
fn properties_describe_the_device() {
    let properties = DEVICE.runtime.properties();
    println!("{properties:?}");
    assert!(!properties.name.is_empty() && !properties.architecture.is_empty());
    assert!(!properties.compiler_identity.is_empty());
    assert!(properties.processors > 0);
    assert!((1..=properties.memory).contains(&DEVICE.runtime.free_memory().unwrap()));
}

#[test]
fn copies_of_any_size_come_back_unchanged() {
    // The last is more than all the staging buffers together.
    for bytes in [1, 3, 4097, (72 << 20) + 5] {
        let contents = Random(2).bytes(bytes);
        let buffer = Buffer::new(&contents);
        assert_eq!(buffer.ptr % 256, 0);
        assert!(buffer.read() == contents, "{bytes} bytes");
    }
}

#[test]
fn uploads_keep_their_order_and_let_go_of_their_source() {
    let buffer = Buffer::new(&[0; 300]);
    let mut source = [0; 101];
    for offset in 0..200 {
        source.fill(offset);
        buffer.write(offset.into(), &source);
    }
    let expected: Vec<_> = (0..300).map(|at: usize| at.min(199) as u8).collect();
    assert_eq!(buffer.read(), expected);
}

#[test]
fn running_out_of_memory_gives_none_and_does_no_harm() {
    assert_eq!(DEVICE.runtime.allocate(1 << 50).unwrap(), None);
    let floats = Floats::new(&[2.0]);
    floats.multiply_add(&*load(), 3.0, 1.0);
    assert_eq!(floats.read(), [7.0]);
}

#[test]
fn a_kernel_rounds_its_product_before_it_adds() {
    let values: Vec<_> = Random(3).uniform(1000, -1.0, 1.0).iter().map(|&x| x as f32).collect();
    let (factor, addend) = (0.7, 0.3);
    let expected: Vec<_> = values.iter().map(|x| x * factor + addend).collect();
    assert!(values.iter().zip(&expected).any(|(x, &y)| x.mul_add(factor, addend) != y));
    let floats = Floats::new(&values);
    floats.multiply_add(&*load(), factor, addend);
    assert_eq!(floats.read(), expected);
}

#[test]
fn a_kernel_may_be_dropped_with_launches_queued() {
    let (floats, kernel) = (Floats::new(&[0.0; 500]), load());
    (0..20).for_each(|_| floats.multiply_add(&*kernel, 1.0, 1.0));
    drop(kernel);
    assert_eq!(floats.read(), [20.0; 500]);
}

#[test]
fn a_compile_error_carries_the_compilers_words() {
    let source = "int broken() { return not_declared; }";
    let compiled = DEVICE.runtime.compile("broken", source, Language::Minimal);
    assert!(matches!(&compiled, Err(Error::Call(text)) if text.contains("not_declared")));
}

#[test]
fn a_missing_entry_point_is_an_error() {
    // SAFETY: this runtime compiled the image.
    assert!(unsafe { DEVICE.runtime.load("absent", &IMAGE) }.is_err());
}

#[test]
fn events_measure_the_work_between_them() {
    let (floats, kernel) = (Floats::new(&[0.0; 5000]), load());
    let clock = Instant::now();
    let start = DEVICE.runtime.record_event().unwrap();
    floats.multiply_add(&*kernel, 1.0, 1.0);
    let elapsed = DEVICE.runtime.record_event().unwrap().elapsed_since(&*start).unwrap();
    assert!(!elapsed.is_zero() && elapsed <= clock.elapsed(), "{elapsed:?}");
}

#[test]
fn many_threads_share_the_stream() {
    let kernel = &*load();
    let made_here = [(); 8].map(|()| Floats::new(&[0.0; 100]));
    std::thread::scope(|scope| {
        for (thread, lent) in (0u8..).zip(&made_here) {
            scope.spawn(move || {
                // A launch comes first, so that nothing else has prepared this thread.
                lent.multiply_add(kernel, 1.0, 1.0);
                let own = Floats::new(&[thread.into(); 100]);
                for round in 1..=10 {
                    own.multiply_add(kernel, 1.0, 1.0);
                    assert_eq!(own.read(), [f32::from(thread + round); 100]);
                }
                DEVICE.runtime.synchronize().unwrap();
            });
        }
    });
    made_here.iter().for_each(|lent| assert_eq!(lent.read(), [1.0; 100]));
}

#[test]
fn closing_a_second_opening_leaves_the_first_alone() {
    let buffer = Buffer::new(b"kept");
    let second = device::open();
    assert_eq!(second.runtime.properties().name, DEVICE.runtime.properties().name);
    drop(second);
    assert_eq!(buffer.read(), b"kept");
}
