//! Times whole networks, one JSON line per case, by the method of `torch_peer.py`.

mod check;
#[path = "../device.rs"]
mod device;
mod endurance;
mod networks;
mod timing;
mod workload;

use burn::tensor::{DType, capture};
use burn_miopen::Search;
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::json;
use timing::{Case, ROUNDS, Round, Settled};
use workload::{MODELS, Task};

const DTYPES: [(&str, DType); 3] =
    [("f32", DType::F32), ("f16", DType::F16), ("bf16", DType::BF16)];
const BATCHES: [&str; 5] = ["1", "4", "8", "16", "64"];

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
        .arg(switch("rivals").help("Also compare with `find`, and with driver graphs off"))
        .arg(switch("bench").hide(true))
        .get_matches();

    let info = burn_miopen::info(&burn_miopen::device(0));
    println!("{}", json!({"device": info.name, "libraries": info.libraries}));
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
                    let figures = measure((model, case, dtype), mode, &arguments);
                    let figures = figures.iter().map(|(name, it)| format!(r#", "{name}": {it}"#));
                    println!(r#"{{{keys}, "mode": "{mode}"{}}}"#, figures.collect::<String>());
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

fn measure(case: Case, mode: &str, arguments: &ArgMatches) -> Vec<(&'static str, f64)> {
    let mut ours = Settled::new(case, |_| {});
    let (device, handle, steps) = (ours.device.clone(), ours.handle, ours.steps);
    let before = handle.stats().dispatches();
    Round::of(&device, 1, || ours.workload.step());
    // Of a step that is not captured: generated kernels and vendor calls together.
    let launches = handle.stats().dispatches() - before;

    burn_miopen::reset_peak_memory(&device);
    let graphs_before = handle.stats().graph_replays;
    let Round { ms, host_ms } = if mode == "graph" {
        let mut graph = capture(&device, || ours.workload.step());
        // SAFETY: this backend keeps a graph's memory alive, and has one stream.
        let median = Round::median(|| Round::of(&device, steps, || _ = unsafe { graph.replay() }));
        assert!(graph.is_hardware(), "{} was not captured: {}", case.0.name, handle.stats());
        median
    } else {
        Round::median(|| ours.round())
    };
    let graphs = handle.stats().graph_replays - graphs_before;
    let reserved = device.memory_pool_usage().expect("it has a pool").bytes_reserved;
    let mut figures = vec![
        ("ms", ms),
        ("host_ms", host_ms),
        ("untuned_ms", ours.untuned_ms),
        ("first_s", ours.first_s),
        ("settle_s", ours.settle_s),
        ("peak_mib", (burn_miopen::peak_memory(&device) >> 20) as f64),
        ("reserved_mib", (reserved >> 20) as f64),
        ("launches", launches as f64),
        ("graphs", graphs as f64 / (ROUNDS * steps) as f64),
    ];
    if arguments.get_flag("floor") {
        // Burn's dispatch and autodiff, and our checks of shapes.
        let mut floor = Settled::new(case, |it| it.does_nothing = true);
        figures.push(("floor_ms", Round::median(|| floor.round()).ms));
    }
    if arguments.get_flag("rivals") && mode == "eager" {
        let finding =
            Settled::new(case, |it| (it.plans.search, it.plan_store) = (Search::Find, false));
        figures.push(("over_find", ours.over(finding)));
        figures.push(("graphless_ms", ms / ours.over(Settled::without_graphs(case))));
    }
    describe(&mut ours, arguments);
    ours.close();
    figures.into_iter().map(|(name, it)| (name, (it * 1e3).round() / 1e3)).collect()
}

fn describe(Settled { device, handle, workload, .. }: &mut Settled, arguments: &ArgMatches) {
    for fallback in handle.stats().fallbacks {
        eprintln!("{} x {}: {}", fallback.count, fallback.op, fallback.reason);
    }
    if arguments.get_flag("profile") {
        let profile = burn_miopen::profile(device, || workload.step());
        eprintln!("{}", profile.expect("the step succeeds").1);
    }
    if arguments.get_flag("explain") {
        let explanation = burn_miopen::explain(device, || workload.step());
        eprintln!("{}", explanation.expect("the step succeeds").1);
    }
}
