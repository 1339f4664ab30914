//! Runs a case on a fresh device, compares it with Flex in `f64`, and says which route it took.

use std::cell::RefCell;

use burn::tensor::Tensor;
use burn_miopen::{Stats, stats};
use burn_miopen_backend::core::Settings;
use burn_miopen_backend::core::hal::Format;

use crate::harness::{Source, agree_with_f64, miopen, on_vendor, private, untuned, with_gradients};

pub const INTERNAL_ERROR: &str = "miopenStatusInternalError";
pub const NOT_IMPLEMENTED: &str = "miopenStatusNotImplemented";
pub const UNKNOWN_ERROR: &str = "miopenStatusUnknownError";
pub const UNSUPPORTED: &str = "miopenStatusUnsupportedOp";

/// Whether this is the MIOpen whose refusals the tests know: that of ROCm 6.4.
pub fn is_known_miopen() -> bool {
    burn_miopen::info(&miopen()).libraries.iter().any(|it| it == "MIOpen 3.4.0")
}

pub fn first(settings: &mut Settings) {
    untuned(settings);
    settings.format = Some(Format::ChannelsFirst);
}

/// The emulator can run only the naive solver for that, which the backend would avoid.
pub fn last(settings: &mut Settings) {
    on_vendor(settings);
    settings.format = Some(Format::ChannelsLast);
}

/// What ran for one case.
pub struct Route {
    stats: Stats,
    counts_kernels: bool,
}

/// The route to the result of `case`, without the reading of it.
#[track_caller]
pub fn forward<const D: usize>(
    settings: impl FnOnce(&mut Settings),
    case: impl Fn(&mut Source) -> Tensor<D>,
) -> Route {
    let (device, counted) = (private(settings), RefCell::default());
    agree_with_f64(&device, |source| {
        let result = case(source);
        device.sync().unwrap();
        counted.replace(stats(&device));
        vec![result.into_data()]
    });
    Route { stats: counted.take(), counts_kernels: true }
}

/// The route to the result of `case` and its gradients. The loss has kernels, so none is counted.
#[track_caller]
pub fn training<const D: usize>(
    settings: impl FnOnce(&mut Settings),
    case: impl Fn(&mut Source) -> Tensor<D>,
) -> Route {
    let device = private(settings);
    agree_with_f64(&device, |source| with_gradients(source, &case));
    Route { stats: stats(&device), counts_kernels: false }
}

impl Route {
    /// `ran` names each call and launch, in the order of [`Self::ran`]. `refusals` has a part of
    /// `op: reason` for each fallback, in the order of their first occurrence.
    ///
    /// Another MIOpen may accept or refuse other things. There, the refusals that are the backend's
    /// own must still happen, and work that MIOpen did here must run on it or be a counted fallback.
    #[track_caller]
    pub fn is(&self, ran: &str, refusals: &[&str]) {
        let Self { stats, .. } = self;
        let fallbacks =
            stats.fallbacks.iter().filter(|it| !it.reason.contains("naive solver fits"));
        let actual: Vec<_> = fallbacks.map(|it| format!("{}: {}", it.op, it.reason)).collect();
        let holds = if is_known_miopen() {
            self.ran() == ran
                && actual.len() == refusals.len()
                && actual.iter().zip(refusals).all(|(actual, part)| actual.contains(part))
        } else {
            let mut own = refusals.iter().filter(|part| !part.starts_with("miopenStatus"));
            let on_vendor = |ran: &str| ran.split(", ").any(|it| !["", "kernel"].contains(&it));
            own.all(|part| actual.iter().any(|actual| actual.contains(part)))
                && (!on_vendor(ran) || on_vendor(&self.ran()) || !actual.is_empty())
        };
        assert!(holds, "expected {ran:?} and {refusals:?}, got {:?} and {actual:?}", self.ran());
        assert!(actual.iter().all(|it| !it.contains("disagreed")), "{stats}");
    }

    fn ran(&self) -> String {
        let (stats, calls) = (&self.stats, &self.stats.vendor_calls);
        let counts = [
            ("plan", stats.fusion_plans),
            ("convolution", calls.convolution_forward),
            ("data gradient", calls.convolution_backward_data),
            ("weight gradient", calls.convolution_backward_weight),
            ("inference norm", calls.batch_norm_inference),
            ("training norm", calls.batch_norm_training),
            ("norm gradient", calls.batch_norm_backward),
            ("activation", calls.activation_forward),
            ("activation gradient", calls.activation_backward),
            ("product", calls.matmul),
            ("kernel", if self.counts_kernels { stats.launches } else { 0 }),
        ];
        let names = counts.into_iter().flat_map(|(name, count)| (0..count).map(move |_| name));
        names.collect::<Vec<_>>().join(", ")
    }
}
