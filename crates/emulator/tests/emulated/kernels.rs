//! Kernels compiled through hiprtc run as whole blocks.

use std::ffi::CStr;
use std::ptr;
use std::sync::LazyLock;
use std::thread;

use crate::hip::{self, Buffer, compile, exclusive};

const NO_POINTER: *const usize = ptr::null();

pub fn function(name: &CStr) -> usize {
    static MODULE: LazyLock<usize> = LazyLock::new(|| {
        let code = compile(include_str!("kernels.hip"), &hip::arch());
        let code = code.unwrap_or_else(|log| panic!("{log}"));
        create!(hipModuleLoadData(code.as_ptr()))
    });
    create!(hipModuleGetFunction(*MODULE, name.as_ptr()))
}

pub fn argument<T>(value: &T) -> *const u8 {
    ptr::from_ref(value).cast()
}

pub fn try_launch(name: &CStr, grid: [u32; 3], block: [u32; 3], arguments: &[*const u8]) -> i32 {
    let ([gx, gy, gz], [bx, by, bz], shared_bytes) = (grid, block, 1024u32);
    let (function, arguments) = (function(name), arguments.as_ptr());
    status!(hipModuleLaunchKernel(
        function,
        gx,
        gy,
        gz,
        bx,
        by,
        bz,
        shared_bytes,
        0usize,
        arguments,
        NO_POINTER
    ))
}

fn launch(name: &CStr, blocks: u32, threads: u32, arguments: &[*const u8]) {
    assert_eq!(try_launch(name, [blocks, 1, 1], [threads, 1, 1], arguments), 0);
}

fn wave_width() -> usize {
    if hip::arch().starts_with("gfx9") { 64 } else { 32 }
}

fn reversed_blocks() -> Vec<i32> {
    (0..256).rev().chain((256..512).rev()).collect()
}

#[test]
fn every_work_item_of_a_three_dimensional_grid_runs() {
    let _turn = exclusive();
    let out = Buffer::<u32>::fresh(24 * 105);
    assert_eq!(try_launch(c"identify", [2, 3, 4], [7, 5, 3], &[argument(&out.address)]), 0);
    assert_eq!(out.peek()[0], u32::MAX, "the launch is deferred");
    assert_eq!(out.read(), (0..24 * 105).collect::<Vec<_>>());
}

#[test]
fn a_barrier_orders_shared_memory_and_a_missing_one_reads_poison() {
    let _turn = exclusive();
    let out = Buffer::<i32>::fresh(512);
    launch(c"reverse", 2, 256, &[argument(&out.address), argument(&true)]);
    assert_eq!(out.read(), reversed_blocks());
    launch(c"reverse", 2, 256, &[argument(&out.address), argument(&false)]);
    assert_eq!([out.read()[0], out.read()[256]], [-1, -1]);
}

#[test]
fn dynamic_shared_memory_is_shared() {
    let _turn = exclusive();
    let out = Buffer::<i32>::fresh(512);
    launch(c"reverse_dynamic", 2, 256, &[argument(&out.address)]);
    assert_eq!(out.read(), reversed_blocks());
}

#[test]
fn cross_lane_operations_span_the_architectures_wave() {
    let _turn = exclusive();
    let (out, width) = (Buffer::<[i64; 7]>::fresh(128), wave_width() as i64);
    launch(c"cross_lane", 1, 128, &[argument(&out.address)]);
    for (item, row) in (0..).zip(out.read()) {
        let lane = item % width;
        let down = if lane + 3 < width { item + 3 } else { item };
        let up = if lane >= 2 { item - 2 } else { item };
        let votes = (0..width).filter(|other| (item - lane + other) % 3 == 0);
        let ballot = votes.fold(0, |mask, other| mask | 1 << other);
        // Lane 3 reads a lane that takes no part, and later lanes write nothing.
        let divergent = if lane < 3 { item + 1 } else { -1 };
        assert_eq!(row, [width, item ^ 1, down, up, item / 8 * 8 + 5, ballot, divergent], "{item}");
    }
}

#[test]
fn many_host_threads_reduce_at_once() {
    let _turn = exclusive();
    let reduce = |threads: u32| {
        for _ in 0..50 {
            let total = Buffer::from(&[0f32]);
            launch(c"sum", 3, threads, &[argument(&total.address)]);
            assert_eq!(total.read(), [(0..3 * threads).sum::<u32>() as f32]);
            ok!(hipFree(total.address));
        }
    };
    thread::scope(|scope| {
        for threads in [64, 128, 192, 256] {
            scope.spawn(move || reduce(threads));
        }
    });
}

#[test]
fn atomics_lose_no_update() {
    let _turn = exclusive();
    let out = Buffer::from(&[0u32; 4]);
    launch(c"atomics", 3, 100, &[argument(&out.address)]);
    assert_eq!(out.read(), [299, 600, 299, 1]);
}

#[test]
fn arguments_arrive_one_by_one_or_packed() {
    #[repr(C, align(16))]
    struct Large(usize, [i32; 1000]);
    #[repr(C)]
    struct Packed(i8, Large, i16);

    let _turn = exclusive();
    let out = Buffer::<i32>::fresh(4);
    let mut packed = Packed(-3, Large(out.address, std::array::from_fn(|i| i as i32)), 10_000);
    launch(
        c"change_struct",
        1,
        4,
        &[argument(&packed.0), argument(&packed.1), argument(&packed.2)],
    );
    packed.2 = 20_000;
    assert_eq!(out.read(), [10_996, 10_999, 10_996, 10_999]);

    let size = size_of::<Packed>();
    let extra = [1, argument(&packed) as usize, 2, argument(&size) as usize, 3];
    let (kernel, one) = (function(c"change_struct"), 1u32);
    ok!(hipModuleLaunchKernel(
        kernel,
        one,
        one,
        one,
        4u32,
        one,
        one,
        0u32,
        0usize,
        NO_POINTER,
        extra.as_ptr()
    ));
    assert_eq!(out.read(), [20_996, 20_999, 20_996, 20_999]);
}

#[test]
fn math_is_accurate_in_both_precisions() {
    const ERF: f64 = 0.711_155_633_653_515_1;
    let _turn = exclusive();
    let x = 0.75f64;
    #[rustfmt::skip]
    let expected = [
        x.exp(), x.ln(), x.ln_1p(), x.powf(x), x.sqrt(), 1.3125, 2.0,
        x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan(), x.hypot(x),
        x.sinh(), x.cosh(), x.tanh(), x.asinh(), x.atanh(), (x + 1.0).acosh(), 2.0, ERF,
    ];
    let (singles, doubles) = (Buffer::<f32>::fresh(22), Buffer::<f64>::fresh(22));
    launch(c"math", 1, 1, &[argument(&singles.address), argument(&doubles.address), argument(&x)]);
    for ((single, double), expected) in singles.read().into_iter().zip(doubles.read()).zip(expected)
    {
        assert!((f64::from(single) / expected - 1.0).abs() < 2.4e-7, "{single} for {expected}");
        assert!((double / expected - 1.0).abs() < 4.5e-16, "{double} for {expected}");
    }
}

#[test]
fn products_are_not_contracted_and_halves_round_once() {
    let _turn = exclusive();
    let near_one = 1.0 + f32::EPSILON;
    let values = Buffer::from(&[near_one, near_one * near_one, 2049.0, 2049.0]);
    launch(c"rounding", 1, 1, &[argument(&values.address)]);
    assert_eq!(values.read()[1..], [0.0, 2048.0, 2050.0]);
}

#[test]
fn a_vector_access_may_be_misaligned() {
    let _turn = exclusive();
    let values = Buffer::from(&[2f32; 6]);
    launch(c"square_quad", 1, 1, &[argument(&(values.address + 4))]);
    assert_eq!(values.read(), [2.0, 4.0, 4.0, 4.0, 4.0, 2.0]);
}

#[test]
fn impossible_launches_are_refused() {
    let _turn = exclusive();
    let arguments = [argument(&0usize)];
    assert_eq!(try_launch(c"identify", [0, 1, 1], [64, 1, 1], &arguments), 9);
    assert_eq!(try_launch(c"identify", [1 << 26, 1, 1], [64, 1, 1], &arguments), 9);
    assert_eq!(try_launch(c"identify", [1, 1, 1], [2048, 1, 1], &arguments), 9);
    assert_eq!(try_launch(c"identify", [1, 1, 1], [512, 1, 1], &arguments), 719);
    assert_eq!([status!(hipGetLastError()), status!(hipGetLastError())], [719, 0]);
}

#[test]
fn a_compile_error_comes_with_its_log() {
    let log = compile("__global__ void broken() { missing(); }", &hip::arch()).unwrap_err();
    assert!(log.contains("undeclared identifier 'missing'"), "{log}");
}

#[test]
fn gpu_assembly_fails_to_compile_and_the_process_lives() {
    let source = r#"__global__ void raw() { asm volatile("s_nop 0"); }"#;
    let log = compile(source, &hip::arch()).unwrap_err();
    assert!(log.contains("s_nop"), "{log}");
}

#[test]
fn only_code_for_this_device_loads() {
    let mut module = 0usize;
    let code = compile("extern \"C\" __global__ void empty() {}", "gfx906").unwrap();
    assert_eq!(status!(hipModuleLoadData(&raw mut module, code.as_ptr())), 209);
    assert_eq!(status!(hipModuleLoadData(&raw mut module, c"not code".as_ptr())), 200);
}
