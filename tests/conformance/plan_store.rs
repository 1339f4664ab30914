//! A device that is opened on the cache folder of an earlier one.

use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, TensorData};
use burn_miopen::{Search, stats};

use crate::harness::*;

fn layers(source: &mut Source, dtype: DType) -> Vec<TensorData> {
    let mut layer = |has_bias: bool| {
        let [x, weight] = [[2, 8, 9, 9], [8, 8, 3, 3]].map(|shape| source.float(shape, dtype));
        let bias = has_bias.then(|| source.float([8], dtype));
        conv2d(x, weight, bias, ConvOptions::new([1; 2], [1; 2], [1; 2], 1))
    };
    vec![layer(false).into_data(), relu(layer(true)).into_data()]
}

#[test]
fn a_second_start_checks_and_compiles_nothing() {
    // The emulator's own tests search, in processes of their own.
    let cases = match platform() {
        Platform::Cuda => [Search::Immediate, Search::Find]
            .into_iter()
            .flat_map(|search| [DType::F32, DType::F16, DType::BF16].map(|it| (search, it)))
            .collect(),
        _ => vec![(Search::Immediate, DType::F32)],
    };
    for (search, dtype) in cases {
        let cache = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| {
            let device = private(|settings| {
                (settings.cache_dir, settings.plan_store) = (Some(cache.path().into()), true);
                settings.plans.search = search;
            });
            agree_with_f64(&device, |source| layers(source, dtype));
            stats(&device)
        });
        let both = format!("{search} {dtype:?}\n{first}\n{second}");
        assert_eq!(first.plan_store_hits, 0, "{both}");
        assert_eq!(
            (second.kernels_compiled, second.fusion_checks, second.plan_checks),
            (0, 0, 0),
            "{both}"
        );
        assert_eq!(second.fusion_plans, first.fusion_plans, "{both}");
        let engines = u64::from(platform() == Platform::Cuda);
        assert_eq!(second.plan_store_hits, first.fusion_plans + engines, "{both}");
    }
}
