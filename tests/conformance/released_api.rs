//! A program written against the API of release `9ecbb4f`. It must keep compiling as it is.

use burn::tensor::Tensor;
use burn_miopen::engine::{Answer, Convolution, Direction, Engine, Failure, Planner};
use burn_miopen::explain::{Explanation, Route};
use burn_miopen::{
    AllocatorMode, DeviceBuilder, DeviceInfo, Error, Fallback, Guards, Layout, Platform, Search,
    Stats, VendorCalls,
};

struct Declining;

impl Engine for Declining {
    fn name(&self) -> &str {
        "declining"
    }

    fn plan(&self, conv: &Convolution, planner: &mut Planner) -> Result<Answer, Failure> {
        let is_forward = matches!(conv.direction, Direction::Forward);
        let known = (planner.info(), planner.deterministic(), planner.stream());
        Ok(Answer::decline(format!("{is_forward} {:?} {known:?}", conv.input)))
    }
}

#[test]
fn a_program_of_the_release_runs() -> Result<(), Error> {
    let device = burn_miopen::try_device(0)?;
    assert_eq!([&device; 2], [&burn_miopen::device(0), &burn_miopen::devices()[0]]);
    let DeviceInfo { platform, name, architecture, engines, libraries: _, .. } =
        burn_miopen::info(&device);
    assert!(!name.is_empty() && !architecture.is_empty() && !engines.is_empty());
    let is_gpu = matches!(platform, Platform::Hip | Platform::Cuda);
    assert_eq!(burn_miopen::stream(&device).is_some(), is_gpu);

    let other = DeviceBuilder::new()
        .search(Search::Exhaustive)
        .workspace_limit(1)
        .deterministic(false)
        .tf32(true)
        .fusion(false)
        .verify_fusion(false)
        .layout(Layout::ChannelsLast)
        .allocator(AllocatorMode::Exact)
        .guards(Guards::Both)
        .engine(Declining);
    assert!(matches!(other.open(0), Err(Error::AlreadyOpen { .. })));

    let x = Tensor::<1>::from_floats([0.0], &device);
    let (y, explanation) = burn_miopen::explain(&device, || x.exp())?;
    assert_eq!((y.into_scalar::<f32>(), explanation.nodes()[0].route), (1.0, Route::Kernel));
    assert!(explanation.to_dot().contains("digraph") && explanation.values().len() == 2);
    for saved in [explanation.to_json().into_bytes(), explanation.to_binary()] {
        assert_eq!(Explanation::from_bytes(&saved)?, explanation);
    }

    let stats: Stats = burn_miopen::stats(&device);
    let VendorCalls { convolution_forward, matmul, .. } = stats.vendor_calls;
    let others = convolution_forward + matmul + stats.fusion_plans + stats.engine_calls;
    assert!(stats.dispatches() >= stats.launches + others && stats.launches > 0);
    assert!(stats.host_synchronizations > 0 && stats.driver_allocations > 0);
    assert!(
        stats.fallbacks.iter().all(|Fallback { op, reason, count, .. }| *count > 0 && op != reason)
    );
    Ok(())
}
