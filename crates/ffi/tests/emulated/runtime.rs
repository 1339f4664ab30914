//! HIP, hiprtc and rocBLAS.

use burn_miopen_ffi::hip::{Buffer, Event, Kernel, Runtime};
use burn_miopen_ffi::hiprtc::Compiler;
use burn_miopen_ffi::rocblas::{Gemm, GemmShape, Matrix};
use burn_miopen_ffi::{DataType, Error, Result};

use crate::fixture::{Gpu, assert_close, assert_invalid, refusal, search, supported};

const SOURCE: &str = include_str!("scale.hip");

#[test]
fn a_kernel_is_compiled_and_launched_from_another_thread() -> Result<()> {
    let gpu = Gpu::open();
    let target = format!("--offload-arch={}", gpu.stream.device().properties()?.target);
    let image = Compiler::load(&search())?.compile("scale", SOURCE, &[&target, "-DFACTOR=3"])?;
    // SAFETY: the image is hiprtc's whole output.
    let load = |name| unsafe { Kernel::load(&gpu.stream, &image, name) };
    assert!(matches!(load("absent"), Err(Error::Call { function: "hipModuleGetFunction", .. })));

    let (kernel, mut data) = (load("scale")?, gpu.random(100, 1));
    let parameter = [data.device.span_mut().address(), 100];
    let [start, end] = [Event::timed(&gpu.stream)?, Event::timed(&gpu.stream)?];
    start.record()?;
    // SAFETY: the parameter is the kernel's struct, and names a live buffer with its length.
    std::thread::spawn(move || unsafe { kernel.launch(2, 64, &parameter) }).join().unwrap()?;
    end.record()?;
    end.elapsed_since(&start)?;
    assert!(start.passed()? && end.passed()?);
    assert_close(&data.device, &data.host.iter().map(|value| value * 3.0).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_compile_error_carries_the_log() -> Result<()> {
    let target = format!("--offload-arch={}", Gpu::open().architecture());
    let result = Compiler::load(&search())?.compile("scale", SOURCE, &[&target]);
    assert!(matches!(result, Err(Error::Compile { log, .. }) if log.contains("FACTOR")));
    Ok(())
}

#[test]
fn running_out_of_memory_is_no_error() -> Result<()> {
    let gpu = Gpu::open();
    assert_eq!(gpu.stream.allocate(1 << 50)?, None);
    assert_eq!(Buffer::from_slice(&gpu.stream, &[1_u8, 2, 3])?.to_vec()?, [1, 2, 3]);
    Ok(())
}

#[test]
fn a_product_takes_transposed_and_repeated_matrices() -> Result<()> {
    let gpu = Gpu::open();
    let lhs = Matrix { column_major: true, leading: 4, batch_stride: 30 };
    let rhs = Matrix { column_major: false, leading: 5, batch_stride: 0 };
    let shape = GemmShape {
        dtype: DataType::F32,
        batch: 2,
        m: 3,
        n: 5,
        k: 7,
        lhs,
        rhs,
        deterministic: true,
        tf32: false,
    };
    let (a, b, mut c) = (gpu.random(30 + 6 * 4 + 3, 1), gpu.random(35, 2), gpu.poisoned(30));
    supported(Gemm::new(&gpu.rocblas, shape)).run(
        a.device.span(),
        b.device.span(),
        c.span_mut(),
    )?;
    let element = |i: usize| {
        let (batch, row, column) = (i / 15, i / 5 % 3, i % 5);
        (0..7).map(|k| a.host[batch * 30 + k * 4 + row] * b.host[k * 5 + column]).sum()
    };
    assert_close(&c, &(0..30).map(element).collect::<Vec<f64>>());

    assert!(
        refusal(Gemm::new(&gpu.rocblas, GemmShape { batch: 1 << 31, ..shape })).contains("32-bit")
    );
    assert_invalid(Gemm::new(&gpu.rocblas, GemmShape { n: 6, ..shape }), "overlapping");
    Ok(())
}

#[test]
fn the_release_includes_its_patch_number() -> Result<()> {
    let release = Runtime::load(&search())?.release()?;
    match std::env::var("BURN_MIOPEN_EMULATOR_ROCM").as_deref() {
        Ok("6") => assert_eq!(release, [6, 4, 3]),
        Ok(_) => assert_eq!(release, [7, 2, 4]),
        Err(_) => assert!(release >= [6, 4, 0]),
    }
    Ok(())
}
