//! The `auto` search, on a scripted clock. `host` has no vendor, so nothing competes there.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use burn::tensor::DType::F32;
use burn::tensor::activation::{relu, tanh};
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Device, TensorData};
use burn_miopen::{Search, Stats, stats};
use burn_miopen_backend::core::tune::{Clock, Timed};
use burn_miopen_backend::core::{Settings, Winner};

use crate::harness::*;
use crate::layers::{CONV, Conv, training_norm};
use crate::read;

type Case = fn(&mut Source) -> Vec<TensorData>;

const MILLISECOND: Duration = Duration::from_millis(1);
/// Enough runs of ten milliseconds to pay for a search.
const ENOUGH: usize = 70;

fn on_a_gpu() -> u64 {
    u64::from(platform() != Platform::Host)
}

fn scripted(winner: Winner) -> impl Fn(&mut Settings) {
    move |settings| {
        (settings.plans.search, settings.clock) = (Search::Auto, Some(favouring(winner)))
    }
}

/// Runs `case` so often, and gives the counters. The last run is compared with Flex.
fn repeat(device: &Device, times: usize, case: Case) -> Stats {
    (1..times).for_each(|_| drop(case(&mut Source::new(device.clone()))));
    agree_with_f64(device, case);
    stats(device)
}

fn activation(source: &mut Source) -> Vec<TensorData> {
    read![tanh(source.float([96], F32))]
}

fn layer(source: &mut Source) -> Vec<TensorData> {
    read![relu(CONV.of(source))]
}

#[test]
fn a_small_product_needs_no_plan_until_the_library_wins_it() {
    let product: Case =
        |source| read![source.float([9, 24], F32).matmul(source.float([24, 40], F32))];
    for (winner, launches) in [(Winner::Vendor, 0), (Winner::Kernel, 3 * on_a_gpu())] {
        let device = private(scripted(winner));
        let early = repeat(&device, 3, product);
        assert_eq!(
            (early.launches, early.plan_misses),
            (3 * on_a_gpu(), 1 - on_a_gpu()),
            "{early}"
        );
        let (tuned, later) = (repeat(&device, ENOUGH, product), repeat(&device, 3, product));
        let calls = later.vendor_calls.matmul - tuned.vendor_calls.matmul;
        assert_eq!((later.launches - tuned.launches, calls), (launches, 3 - launches), "{later}");
    }
}

#[test]
fn a_problem_is_timed_once_it_has_cost_more_than_trying_would() {
    // A quarter of a second pays for the first search, and timing takes 64 runs.
    for (run, before, after) in [(10 * MILLISECOND, 64, ENOUGH), (2 * MILLISECOND, 120, 130)] {
        let device = private(|settings| {
            settings.plans.search = Search::Auto;
            settings.clock = Some(Clock::scripted(move |_, timed| match timed {
                Timed::Contender(it) if it.winner == Winner::Kernel => run / 2,
                _ => run,
            }));
        });
        let early = repeat(&device, before, activation);
        assert_eq!((early.searches, early.plan_checks), (0, on_a_gpu()), "{early}");
        assert_eq!(early.vendor_calls.activation_forward, before as u64 * on_a_gpu(), "{early}");

        let tuned = repeat(&device, after - before, activation);
        let later = repeat(&device, 3, activation);
        assert_eq!((later.searches, later.launches - tuned.launches), (on_a_gpu(), 3), "{later}");
        assert_eq!(later.vendor_calls, tuned.vendor_calls);
        assert!(platform() == Platform::Host || later.fallbacks.is_empty(), "{later}");
    }
}

#[test]
fn immediate_and_deterministic_devices_time_nothing() {
    let changes: [fn(&mut Settings); 2] =
        [|it| it.plans.search = Search::Immediate, |it| it.plans.deterministic = true];
    for change in changes {
        let device = private(|settings| {
            settings.plans.search = Search::Auto;
            settings.clock = Some(Clock::scripted(|problem, _| panic!("{problem} was timed")));
            change(settings);
        });
        let stats = repeat(&device, ENOUGH, activation);
        assert_eq!(stats.vendor_calls.activation_forward, ENOUGH as u64 * on_a_gpu(), "{stats}");
        assert_eq!(stats.searches, 0);
    }
}

#[test]
fn a_winner_is_stored_and_serves_from_the_first_run_of_the_next_start() {
    let cache = tempfile::tempdir().unwrap();
    let [first, second] = [ENOUGH, 1].map(|runs| {
        let device = private(|settings| {
            scripted(Winner::Kernel)(settings);
            (settings.cache_dir, settings.plan_store) = (Some(cache.path().into()), true);
        });
        repeat(&device, runs, activation)
    });
    assert_eq!((first.searches, second.searches), (on_a_gpu(), 0));
    assert_eq!((second.launches, second.vendor_calls.activation_forward), (1, 0), "{second}");
}

#[test]
fn a_shape_met_in_one_pass_gets_no_fusion_plan_and_a_repeated_one_keeps_it_unless_it_loses() {
    let is_fused = |search| repeat(&private(|it| it.plans.search = search), 1, layer).fusion_plans;
    let has_plan = is_fused(Search::Immediate);
    let architecture = burn_miopen::info(&miopen()).architecture;
    assert!(has_plan == 1 || !["gfx1030", "sm_90"].contains(&&*architecture));

    for winner in [Winner::Vendor, Winner::Kernel] {
        let device = private(scripted(winner));
        let blocks: Case = |it| read![relu(CONV.of(it)), relu(CONV.of(it)), relu(CONV.of(it))];
        let once = repeat(&device, 1, blocks);
        assert_eq!((once.fusion_plans, once.fusion_checks), (0, 0), "{once}");
        assert!(once.fallbacks.iter().all(|it| !it.op.starts_with("fused")), "{once}");
        assert_eq!(repeat(&device, 1, layer).fusion_plans, has_plan);

        let tuned = repeat(&device, ENOUGH, layer);
        let kept = repeat(&device, 1, layer).fusion_plans - tuned.fusion_plans;
        assert_eq!(kept, has_plan * u64::from(winner == Winner::Vendor), "{tuned}");
    }
}

#[test]
fn the_vendor_has_a_norm_first_and_our_kernels_a_depthwise_layer_until_a_timing_says_otherwise() {
    let norm: Case =
        |it| with_gradients(it, |it| training_norm(it.float([4, 3, 4, 4], F32), it, F32));
    let depthwise: Case = |it| read![Conv { groups: 8, bias: false, ..CONV }.of(it)];
    let calls =
        |it: &Stats| it.vendor_calls.batch_norm_training + it.vendor_calls.convolution_forward;
    for (case, winner, expected) in
        [(norm, Winner::Kernel, [1, 0]), (depthwise, Winner::Vendor, [0, 1])]
    {
        let device = private(scripted(winner));
        let [first, tuned, last] = [1, ENOUGH, 1].map(|runs| calls(&repeat(&device, runs, case)));
        assert_eq!([first, last - tuned], expected.map(|it| it * on_a_gpu()), "{}", stats(&device));
    }
}

#[test]
fn a_search_starts_on_no_contender_once_its_time_is_up() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    let device = private(|settings| {
        settings.plans.search = Search::Auto;
        settings.clock = Some(Clock::scripted(move |_, timed| {
            if let Timed::Contender(contender) = timed {
                noted.lock().unwrap().push(contender.winner);
            }
            3000 * MILLISECOND
        }));
    });
    repeat(&device, ENOUGH, activation);
    assert_eq!(*asked.lock().unwrap(), vec![Winner::Vendor; on_a_gpu() as usize]);
}

#[test]
fn another_thread_works_while_one_searches() {
    let ((searching, hears_of_search), (done, hears_of_work)) = (channel(), channel());
    let hears_of_work = Mutex::new(hears_of_work);
    let ended = searching.clone();
    let device = private(|settings| {
        settings.plans.search = Search::Auto;
        settings.clock = Some(Clock::scripted(move |_, timed| {
            if matches!(timed, Timed::Contender(it) if it.winner == Winner::Kernel) {
                searching.send(true).unwrap();
                let waited = hears_of_work.lock().unwrap().recv_timeout(Duration::from_secs(600));
                waited.expect("the search held up the other thread");
            }
            10 * MILLISECOND
        }));
    });
    thread::scope(|scope| {
        scope.spawn(|| {
            repeat(&device, ENOUGH, activation);
            ended.send(false).unwrap();
        });
        assert_eq!(hears_of_search.recv().unwrap(), platform() != Platform::Host);
        agree_on(&device, |source| {
            let [x, weight] = [[1, 2, 5, 5], [2, 2, 3, 3]].map(|it| source.float(it, F32));
            read![conv2d(x, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1)).sin()]
        });
        done.send(()).unwrap();
    });
}
