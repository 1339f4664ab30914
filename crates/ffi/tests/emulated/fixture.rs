//! A stream with its handles, seeded data, and comparisons.

use burn_miopen_ffi::hip::{Buffer, Device, Runtime, Stream};
use burn_miopen_ffi::miopen::{self, Convolution, ConvolutionShape, Layout, Tensor};
use burn_miopen_ffi::{DataType, Error, Result, SearchPath, Support, rocblas};

pub struct Gpu {
    pub stream: Stream,
    pub miopen: miopen::Handle,
    pub rocblas: rocblas::Handle,
}

/// Seeded values on the host and on the device.
pub struct Data {
    pub host: Vec<f64>,
    pub device: Buffer<f32>,
}

pub fn search() -> SearchPath {
    SearchPath::from_environment(&[])
}

impl Gpu {
    /// The runtime, libraries and device are dropped here, and live on through their children.
    pub fn open() -> Self {
        let runtime = Runtime::load(&search()).unwrap();
        let stream = Stream::new(&Device::new(&runtime, 0).unwrap()).unwrap();
        let rocblas = rocblas::Library::load(&search(), &runtime).unwrap();
        let miopen = miopen::Library::load(&search(), &runtime).unwrap();
        Self {
            miopen: miopen::Handle::new(&miopen, &stream).unwrap(),
            rocblas: rocblas::Handle::new(&rocblas, &stream).unwrap(),
            stream,
        }
    }

    pub fn architecture(&self) -> String {
        self.stream.device().properties().unwrap().architecture().into()
    }

    pub fn upload(&self, values: &[f64]) -> Data {
        let values: Vec<f32> = values.iter().map(|&value| value as f32).collect();
        let device = Buffer::from_slice(&self.stream, &values).unwrap();
        Data { host: values.into_iter().map(f64::from).collect(), device }
    }

    /// Values between -1 and 1.
    pub fn random(&self, len: usize, seed: u64) -> Data {
        let mut state = seed;
        let mut next = || {
            state = (state ^ state >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1);
            (state >> 40) as f64 / f64::from(1 << 23) - 1.0
        };
        self.upload(&(0..len).map(|_| next()).collect::<Vec<_>>())
    }

    /// An output in which anything left unwritten shows.
    pub fn poisoned(&self, len: usize) -> Buffer<f32> {
        Buffer::from_slice(&self.stream, &vec![f32::NAN; len]).unwrap()
    }

    pub fn workspace(&self, bytes: usize) -> Buffer<u8> {
        Buffer::from_slice(&self.stream, &vec![0xff; bytes]).unwrap()
    }

    pub fn tensor(&self, shape: &[usize]) -> Tensor {
        Tensor::new(&self.miopen, DataType::F32, Layout::ChannelsFirst, shape).unwrap()
    }

    pub fn convolution(&self, shape: &ConvolutionShape) -> Convolution {
        Convolution::new(&self.miopen, shape).unwrap()
    }
}

pub const CONVOLUTION: ConvolutionShape = ConvolutionShape {
    dtype: DataType::F32,
    layout: Layout::ChannelsFirst,
    input: &[2, 4, 9, 8],
    weight: &[8, 4, 3, 3],
    stride: &[1, 1],
    padding: &[1, 1],
    dilation: &[1, 1],
    groups: 1,
    deterministic: false,
    tf32: false,
};

#[track_caller]
pub fn supported<T>(outcome: Result<Support<T>>) -> T {
    match outcome.unwrap() {
        Support::Yes(value) => value,
        Support::No(reason) => panic!("refused: {reason}"),
    }
}

#[track_caller]
pub fn refusal<T>(outcome: Result<Support<T>>) -> String {
    match outcome.unwrap() {
        Support::Yes(_) => panic!("accepted"),
        Support::No(reason) => reason,
    }
}

#[track_caller]
pub fn assert_invalid<T>(result: Result<T>, part: &str) {
    let Err(Error::Invalid(message)) = result else { panic!("not rejected for {part:?}") };
    assert!(message.contains(part), "no {part:?} in {message:?}");
}

#[track_caller]
pub fn assert_close(actual: &Buffer<f32>, expected: &[f64]) {
    let actual = actual.to_vec().unwrap();
    assert_eq!(actual.len(), expected.len());
    let scale = expected.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    assert!(scale > 0.0, "the reference is all zero");
    for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = (f64::from(actual) - expected).abs();
        assert!(error <= 1e-5 * scale, "element {index} is {actual}, not {expected}");
    }
}
