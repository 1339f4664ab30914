//! `explain` tells what the counters count, with the edges and the reasons.

use burn::tensor::DType::F32;
use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device, Tensor};
use burn_miopen::engine::{Answer, Convolution, Engine, Failure, Planner};
use burn_miopen::explain::{Explanation, Route};
use burn_miopen::{DeviceBuilder, Search, Stats, explain, stats};
use burn_miopen_backend::core::Winner;

use crate::harness::*;

fn layer(source: &mut Source, groups: usize) -> impl FnOnce() -> Tensor<4> + use<> {
    let [x, weight] = [[2, 8, 9, 9], [8, 8 / groups, 3, 3]].map(|it| source.float(it, F32));
    let (bias, options) =
        (source.float([8], F32), ConvOptions::new([1; 2], [1; 2], [1; 2], groups));
    move || relu(conv2d(x, weight, Some(bias), options))
}

fn counts(stats: &Stats) -> [u64; 3] {
    let it = &stats.vendor_calls;
    let calls = it.convolution_forward + it.activation_forward + it.matmul;
    [stats.fusion_plans, calls, stats.launches]
}

/// The explanation, once its routes have agreed with the counters and it has loaded again.
#[track_caller]
fn explained<T>(device: &Device, work: impl FnOnce() -> T) -> Explanation {
    device.flush().unwrap();
    let before = counts(&stats(device));
    let (_result, explanation) = explain(device, work).unwrap();
    let after = counts(&stats(device));
    let routes = [Route::FusionPlan, Route::Vendor, Route::Kernel]
        .map(|route| explanation.nodes().iter().filter(|it| it.route == route).count() as u64);
    assert_eq!(routes, [0, 1, 2].map(|at| after[at] - before[at]), "{explanation}");
    assert!(
        explanation.nodes().iter().all(|it| !it.reasons.is_empty() && !it.operations.is_empty())
    );
    for bytes in [explanation.to_json().into_bytes(), explanation.to_binary()] {
        assert_eq!(Explanation::from_bytes(&bytes).unwrap(), explanation);
    }
    explanation
}

#[test]
fn a_chain_is_one_node_and_edges_follow_the_data() {
    let device = private(untuned);
    let source = &mut Source::new(device.clone());
    let [x, y] = [[5, 7], [7, 3]].map(|shape| source.float(shape, F32));
    let _earlier = x.clone().cos();
    let explanation = explained(&device, || x.exp().sin().matmul(y).abs());
    let [chain, product, last] = explanation.nodes() else { panic!("{explanation}") };
    assert_eq!((chain.route, &*chain.operations.join(" ")), (Route::Kernel, "Exp Sin"));
    assert!(chain.name.ends_with(" (Exp, Sin)"), "{explanation}");
    assert_eq!(product.route, Route::Vendor);
    assert!(product.name.starts_with("matmul f32 batch=1 m=5 n=3 k=7"), "{explanation}");
    assert_eq!((product.inputs.len(), product.inputs[0]), (2, chain.outputs[0]));
    assert_eq!(last.inputs, product.outputs);
    assert_eq!(explanation.values()[last.outputs[0]].shape, [5, 3]);
}

#[test]
fn searches_timings_and_checks_are_no_nodes_and_a_refusal_is_told_each_time() {
    let device = private(|settings| {
        (settings.plans.search, settings.clock) = (Search::Find, Some(favouring(Winner::Vendor)));
    });
    let source = &mut Source::new(device.clone());
    for groups in [1, 2] {
        let [first, second] = [(); 2].map(|()| explained(&device, layer(source, groups)));
        assert_eq!(first, second);
        let (text, is_fused) = (first.to_string(), first.to_json().contains("\"agrees\""));
        assert!(is_fused || text.contains("fused convolution is refused: "), "{text}");
        assert!(!is_fused || text.contains("timed on this GPU: "), "{text}");
    }
    for fallback in stats(&device).fallbacks {
        let text = [1, 2].map(|groups| explained(&device, layer(source, groups)).to_string());
        assert!(text.concat().contains(fallback.reason.lines().next().unwrap()), "{fallback:?}");
    }
}

#[test]
fn chains_that_share_a_launch_keep_their_own_names_and_reasons() {
    let device = private(untuned);
    let source = &mut Source::new(device.clone());
    let inputs = [[4, 6], [3, 5]].map(|shape| source.float(shape, F32));
    let [x, y] = [[5, 7], [7, 3]].map(|shape| source.float(shape, F32));
    let explanation = explained(&device, || (inputs.map(|it| it.exp().sin()), x.matmul(y)));
    let shared = explanation.nodes().iter().find(|it| it.route == Route::Kernel).unwrap();
    assert_eq!((&*shared.operations.join(" "), shared.outputs.len()), ("Exp Sin", 2));
    assert!(shared.reasons.last().unwrap().starts_with("2 small groups"), "{explanation}");
}

struct Picky;

impl Engine for Picky {
    fn name(&self) -> &str {
        "picky"
    }

    fn plan(&self, convolution: &Convolution, _: &mut Planner) -> Result<Answer, Failure> {
        Ok(match convolution.groups {
            1 => Answer::accept(0, |_| Ok(())),
            _ => Answer::decline("it has\ngroups"),
        })
    }
}

#[test]
fn an_engines_answer_is_told() {
    let device = private(|settings| DeviceBuilder::new().engine(Picky).apply(settings));
    let source = &mut Source::new(device.clone());
    let taken = explained(&device, layer(source, 1));
    let node = taken.nodes().iter().find(|it| it.route == Route::Engine).unwrap();
    assert_eq!(node.reasons.last().unwrap(), "the engine \"picky\" accepts it");
    let declined = explained(&device, layer(source, 2)).to_string();
    assert!(declined.contains("the engine \"picky\" declines: it has groups\n"), "{declined}");
}

#[test]
fn it_nests_leaves_other_threads_out_and_outlives_a_panic() {
    let device = private(|_| {});
    let x = Source::new(device.clone()).float([6], F32);
    panic_text(|| explain(&device, || panic!("on purpose")));
    let names =
        |it: &Explanation| it.nodes().iter().map(|it| it.operations.join(" ")).collect::<Vec<_>>();
    let ((_, (_, inner)), outer) = explain(&device, || {
        let other = x.clone();
        std::thread::spawn(|| other.cos().into_data()).join().unwrap();
        (x.clone().exp(), explain(&device, || x.clone().sin()).unwrap())
    })
    .unwrap();
    assert_eq!(
        (names(&inner), names(&outer)),
        (vec!["Sin".into()], vec!["Exp".into(), "Sin".into()])
    );
}

#[test]
fn a_replay_is_one_node() {
    let device = private(|_| {});
    let x = Source::new(device.clone()).float([6], F32);
    let mut graph = burn::tensor::capture(&device, || x.clone().exp());
    // SAFETY: this backend keeps a graph's memory alive, and has one stream.
    let explanation = explained(&device, || unsafe { graph.replay() }.clone());
    assert_eq!(explanation.nodes().iter().map(|it| it.route).collect::<Vec<_>>(), [Route::Replay]);
}

#[test]
fn a_tensor_that_is_only_moved_keeps_its_type() {
    let device = private(untuned);
    let mut source = Source::new(device.clone());
    let (x, rows) = (source.float([4, 8], DType::BF16), source.int([2], DType::I32, 0..4));
    let (_, explanation) = explain(&device, || {
        let joined = Tensor::cat(vec![x.clone(); 4], 1).select(0, rows);
        joined.slice_assign([0..1, 0..8], x.narrow(0, 1, 1))
    })
    .unwrap();
    let types: Vec<_> = explanation.values().iter().map(|it| &it.dtype[..]).collect();
    assert!(
        types.len() > 3 && types.iter().all(|it| ["bf16", "i32"].contains(it)),
        "{explanation}"
    );
}
