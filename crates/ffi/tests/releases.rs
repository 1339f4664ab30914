//! Behaviour of particular releases of ROCm, against stand-ins. Needs no ROCm.

mod stand_in;

use burn_miopen_ffi::DataType;
use burn_miopen_ffi::hip::{Device, Runtime, Stream};
use burn_miopen_ffi::miopen::{Convolution, ConvolutionShape, Handle, Layout, Library, Tensor};
use stand_in::{library, search};

/// As in HIP 7, only reading the last error clears it.
const HIP: &str = r#"
    int last_error;
    int hipGetLastError(void) { int error = last_error; last_error = 0; return error; }
    int hipGetDeviceCount(int *count) { *count = 1; return 0; }
"#;

/// A handle of MIOpen 3.5.1 with these functions, on HIP of this version.
fn miopen(hip_version: u32, functions: &str) -> Handle {
    let version =
        format!("int hipRuntimeGetVersion(int *out) {{ *out = {hip_version}; return 0; }}");
    let hip = library("libamdhip64.so.7", "hip", &format!("{HIP}{version}"), &[]);
    let version =
        "int miopenGetVersion(long *a, long *b, long *c) { *a = 3, *b = 5, *c = 1; return 0; }";
    let linked = hip.path().join("libamdhip64.so.7");
    let miopen = library("libMIOpen.so.1", "miopen", &format!("{version}{functions}"), &[&linked]);
    let search = search(&[&hip, &miopen]);
    let runtime = Runtime::load(&search).unwrap();
    let stream = Stream::new(&Device::new(&runtime, 0).unwrap()).unwrap();
    Handle::new(&Library::load(&search, &runtime).unwrap(), &stream).unwrap()
}

#[test]
fn an_error_that_a_successful_call_leaves_in_hip_fails_no_other() {
    let handle = miopen(
        70_253_211,
        "extern int last_error;
         int miopenCreateTensorDescriptor(void) { if (last_error) return 7; last_error = 500; return 0; }",
    );
    for _ in 0..2 {
        Tensor::new(&handle, DataType::F32, Layout::ChannelsFirst, &[1; 4]).unwrap();
    }
}

#[test]
fn the_math_type_is_set_only_where_it_exists_and_is_pedantic_when_deterministic() {
    // The status tells the test what was asked for.
    let report = "int miopenSetConvolutionAttribute(void *conv, int attribute, int value) {
        return attribute == 3 ? 100 + value : 0;
    }";
    let math_type = |hip_version, tf32, deterministic| {
        let (ones, dtype, layout) = (&[1, 1], DataType::F32, Layout::ChannelsFirst);
        let shape = ConvolutionShape {
            dtype,
            layout,
            input: &[1; 4],
            weight: &[1; 4],
            stride: ones,
            padding: ones,
            dilation: ones,
            groups: 1,
            deterministic,
            tf32,
        };
        match Convolution::new(&miopen(hip_version, report), &shape) {
            Ok(_) => None,
            Err(burn_miopen_ffi::Error::Call { status, .. }) => Some(status - 100),
            Err(error) => panic!("{error}"),
        }
    };
    assert_eq!(math_type(70_253_211, true, false), None);
    assert_eq!(math_type(71_260_610, true, false), Some(0));
    assert_eq!(math_type(71_260_610, false, false), Some(1));
    assert_eq!(math_type(71_260_610, true, true), Some(1));
}
