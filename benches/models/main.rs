//! Times whole networks, one JSON line per case, by the method of `torch_peer.py`.

mod check;
#[path = "../device.rs"]
mod device;
mod endurance;
mod networks;
mod workload;

use std::time::{Duration, Instant};

use burn::tensor::{DType, Device, capture};
use clap::{Arg, ArgAction, ArgMatches, Command};
use workload::{MODELS, Model, Task, Workload};

const DTYPES: [(&str, DType); 3] =
    [("f32", DType::F32), ("f16", DType::F16), ("bf16", DType::BF16)];
const BATCHES: [&str; 5] = ["1", "4", "8", "16", "64"];
const WARM_UP_STEPS: usize = 7;
const ROUNDS: usize = 7;
const LONGEST_TUNING: Duration = Duration::from_secs(3600);

fn main() {
    let list = |name: &'static str, all: &[&'static str], default: &[&'static str]| {
        let arg = Arg::new(name).long(name).value_delimiter(',');
        arg.value_parser(all.to_vec()).default_values(default)
    };
    let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let (models, tasks) = (MODELS.map(|it| it.name), Task::NAMES);
    let arguments = Command::new("models")
        .arg(list("models", &models, &models))
        .arg(list("tasks", &tasks, &tasks))
        .arg(list("batches", &BATCHES, &BATCHES))
        .arg(list("modes", &["eager", "graph"], &["eager", "graph"]))
        .arg(list("dtypes", &DTYPES.map(|it| it.0), &["f32", "bf16"]))
        .arg(switch("unchecked").help("Skip the comparison with fusion off"))
        .arg(switch("endure").help("Time nothing, and check that memory is flat over 10,000 steps"))
        .arg(switch("explain").help("Print the launches of one more step"))
        .arg(switch("profile").help("Print the device's time by kernel in one more step"))
        .arg(switch("floor").help("Also time Burn alone, over a device that does nothing"))
        .arg(switch("bench").hide(true))
        .get_matches();

    let info = burn_miopen::info(&burn_miopen::device(0));
    println!(r#"{{"device": {:?}, "libraries": {:?}}}"#, info.name, info.libraries);
    let has = |name, value: &str| chosen(&arguments, name).any(|it| it == value);
    for model in MODELS.iter().filter(|model| has("models", model.name)) {
        for &case @ (task, batch) in model.tasks {
            let task_name = tasks[task as usize];
            if !has("tasks", task_name) || !has("batches", &batch.to_string()) {
                continue;
            }
            for (dtype_name, dtype) in DTYPES.into_iter().filter(|it| has("dtypes", it.0)) {
                let keys = format!(
                    r#""model": "{}", "task": "{task_name}", "batch": {batch}, "dtype": "{dtype_name}""#,
                    model.name
                );
                if arguments.get_flag("endure") {
                    endurance::endure(model, case, dtype, &keys);
                    continue;
                }
                // A captured optimizer would have to update its weights in place, and Burn's does not.
                for mode in
                    chosen(&arguments, "modes").filter(|&it| it == "eager" || task == Task::Infer)
                {
                    let Figures {
                        ms,
                        host_ms,
                        untuned_ms,
                        first_s,
                        settle_s,
                        peak_mib,
                        reserved_mib,
                        launches,
                        graphs,
                    } = measure(model, case, dtype, mode, &arguments);
                    println!(
                        r#"{{{keys}, "mode": "{mode}", "ms": {ms:.3}, "host_ms": {host_ms:.3}, "untuned_ms": {untuned_ms:.3}, "first_s": {first_s:.1}, "settle_s": {settle_s:.1}, "peak_mib": {peak_mib}, "reserved_mib": {reserved_mib}, "launches": {launches}, "graphs": {graphs:.1}}}"#
                    );
                }
                if arguments.get_flag("floor") {
                    println!(
                        r#"{{{keys}, "mode": "floor", "ms": {:.3}}}"#,
                        floor(model, case, dtype)
                    );
                }
                if !arguments.get_flag("unchecked") && matches!(task, Task::Train | Task::Infer) {
                    check::check(model, case, dtype);
                }
            }
        }
    }
}

fn chosen<'a>(arguments: &'a ArgMatches, name: &str) -> impl Iterator<Item = &'a str> {
    arguments.get_many::<String>(name).into_iter().flatten().map(String::as_str)
}

struct Figures {
    ms: f64,
    /// Until the step returns to its caller, who may have waited for the driver's queue.
    host_ms: f64,
    /// Of the last steps that warm up, before `auto` has timed anything.
    untuned_ms: f64,
    first_s: f64,
    /// From the first step until every problem has had its search.
    settle_s: f64,
    peak_mib: usize,
    reserved_mib: u64,
    /// Of a step that is not captured: generated kernels and vendor calls together.
    launches: u64,
    /// The driver's graphs that a timed step launched, on average.
    graphs: f64,
}

fn measure(
    model: &Model,
    case: (Task, usize),
    dtype: DType,
    mode: &str,
    arguments: &ArgMatches,
) -> Figures {
    let (device, handle) = device::open(dtype, |_| {});
    let mut workload = Workload::new(model, case, &device);
    device.sync().expect("the weights are drawn");
    let (start, steps) = (Instant::now(), case.0.steps_per_round());
    let first_s = round(&device, 1, || workload.step()).ms / 1e3;
    round(&device, WARM_UP_STEPS - 1, || workload.step());
    let untuned_ms = round(&device, steps, || workload.step()).ms;
    let mut untuned_runs = 0;
    while untuned_runs < handle.core().untuned_runs() {
        untuned_runs = handle.core().untuned_runs();
        assert!(start.elapsed() < LONGEST_TUNING, "{} did not settle", model.name);
        round(&device, steps, || workload.step());
    }
    let settle_s = start.elapsed().as_secs_f64();
    // The last search has discarded the launch templates, and their graphs come later still.
    (0..ROUNDS).for_each(|_| _ = round(&device, steps, || workload.step()));
    let before = handle.stats().dispatches();
    round(&device, 1, || workload.step());
    let launches = handle.stats().dispatches() - before;

    burn_miopen::reset_peak_memory(&device);
    let graphs_before = handle.stats().graph_replays;
    let Round { ms, host_ms } = if mode == "graph" {
        let mut graph = capture(&device, || workload.step());
        // SAFETY: this backend keeps a graph's memory alive, and has one stream.
        let median = median_round(&device, steps, || _ = unsafe { graph.replay() });
        assert!(graph.is_hardware(), "{} was not captured: {}", model.name, handle.stats());
        median
    } else {
        median_round(&device, steps, || workload.step())
    };
    let graphs = handle.stats().graph_replays - graphs_before;
    let peak_mib = burn_miopen::peak_memory(&device) >> 20;
    let reserved_mib = device.memory_pool_usage().expect("it has a pool").bytes_reserved >> 20;
    for fallback in handle.stats().fallbacks {
        eprintln!("{} x {}: {}", fallback.count, fallback.op, fallback.reason);
    }
    if arguments.get_flag("profile") {
        let profile = burn_miopen::profile(&device, || workload.step());
        eprintln!("{}", profile.expect("the step succeeds").1);
    }
    if arguments.get_flag("explain") {
        eprintln!(
            "{}",
            burn_miopen::explain(&device, || workload.step()).expect("the step succeeds").1
        );
    }
    drop(workload);
    device.memory_cleanup();
    Figures {
        ms,
        host_ms,
        untuned_ms,
        first_s,
        settle_s,
        peak_mib,
        reserved_mib,
        launches,
        graphs: graphs as f64 / (ROUNDS * steps) as f64,
    }
}

/// The milliseconds of a step in Burn's dispatch and autodiff, and in our checks of shapes.
fn floor(model: &Model, case: (Task, usize), dtype: DType) -> f64 {
    let (device, _) = device::open(dtype, |it| it.does_nothing = true);
    let mut workload = Workload::new(model, case, &device);
    round(&device, WARM_UP_STEPS, || workload.step());
    median_round(&device, case.0.steps_per_round(), || workload.step()).ms
}

/// Milliseconds for each step.
#[derive(Clone, Copy)]
struct Round {
    ms: f64,
    host_ms: f64,
}

fn median_round<T>(device: &Device, steps: usize, mut step: impl FnMut() -> T) -> Round {
    let mut rounds = [(); ROUNDS].map(|()| round(device, steps, &mut step));
    rounds.sort_by(|one, other| one.ms.total_cmp(&other.ms));
    rounds[ROUNDS / 2]
}

/// The steps' results are held until the device has finished.
fn round<T>(device: &Device, steps: usize, mut step: impl FnMut() -> T) -> Round {
    let start = Instant::now();
    let per_step = || start.elapsed().as_secs_f64() * 1e3 / steps as f64;
    let _results: Vec<_> = (0..steps).map(|_| step()).collect();
    let host_ms = per_step();
    device.sync().expect("the steps succeed");
    Round { ms: per_step(), host_ms }
}
