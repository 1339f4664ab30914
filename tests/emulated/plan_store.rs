//! Processes that start one after another, or at once, on one cache folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, thread};

use burn::tensor::DType::F32;
use burn::tensor::activation::relu;
use burn_miopen::stats;
use burn_miopen_backend::core::Winner;
use burn_miopen_backend::core::store::{Archive, Store};

use crate::child::{is_child, rerun};
use crate::harness::{agree, agree_with_gradients, miopen};
use crate::layers::{CONV, inference_norm};
use crate::miopen_log::{LOGGING, calls, functions};
use crate::warnings::warnings;

const FIND: (&str, &str) = ("BURN_MIOPEN_SEARCH", "find");

/// What a child did.
#[derive(Debug, PartialEq)]
struct Start {
    checks: u64,
    compiled: bool,
    hits: u64,
    fusion_plans: u64,
    warnings: u64,
}

const COLD: Start = Start { checks: 1, compiled: true, hits: 0, fusion_plans: 1, warnings: 0 };
const WARM: Start = Start { checks: 0, compiled: false, hits: 1, ..COLD };

fn fused_norm() {
    agree(|it| vec![relu(inference_norm(it.float([2, 3, 4, 4], F32), it, F32)).into_data()]);
}

/// The child's side: `work` compares its values, and the counters go to the parent.
fn report(work: fn()) {
    let (warnings, it) = (warnings(work), stats(&miopen()));
    let counts = [it.fusion_checks, it.kernels_compiled, it.plan_store_hits, it.fusion_plans];
    let counts = counts.map(|count| count.to_string()).join(" ");
    println!("\n{warnings:?}\ncounts: {counts} {}", warnings.len());
}

#[track_caller]
fn start(cache: &Path, variables: &[(&str, &str)]) -> (Start, String) {
    let store = [
        ("BURN_MIOPEN_PLAN_STORE", "on"),
        ("BURN_MIOPEN_SEARCH", "immediate"),
        ("BURN_MIOPEN_CACHE_DIR", cache.to_str().unwrap()),
    ];
    let log = rerun(&[&store, variables].concat());
    let counts = log.lines().find_map(|line| line.strip_prefix("counts: ")).unwrap();
    let counts: Vec<u64> = counts.split(' ').map(|count| count.parse().unwrap()).collect();
    let [checks, compiled, hits, fusion_plans, warnings] = counts.try_into().unwrap();
    (Start { checks, compiled: compiled > 0, hits, fusion_plans, warnings }, log)
}

fn searches(log: &str) -> u64 {
    functions(log).iter().filter(|(name, _)| name.starts_with("miopenFind")).map(|it| it.1).sum()
}

fn files(cache: &Path) -> Vec<PathBuf> {
    let folders = ["plans", "kernels"].map(|name| cache.join(name).read_dir().unwrap());
    folders.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn exported(cache: &Path) -> Archive {
    let (archive, unreadable) = Store::at(cache).archive().unwrap();
    assert_eq!(unreadable, 0);
    archive
}

#[test]
fn a_second_start_runs_the_found_solvers_without_a_search() {
    if is_child() {
        return report(|| {
            agree_with_gradients(|source| {
                let [x, weight] = [[2, 2, 6, 6], [3, 2, 3, 3]].map(|it| source.variable(it, F32));
                let options = burn::tensor::ops::ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
                burn::tensor::module::conv2d(x, weight, None, options)
            });
        });
    }
    let [cache, forgetful] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (first, log) = start(cache.path(), &[LOGGING, FIND]);
    assert_eq!((searches(&log), first.compiled, first.hits), (3, true, 0));

    // MIOpen's own record of the search is not needed.
    let no_record = ("MIOPEN_USER_DB_PATH", forgetful.path().to_str().unwrap());
    let (second, log) = start(cache.path(), &[LOGGING, FIND, no_record]);
    assert_eq!((searches(&log), second.compiled, second.hits), (0, false, 3));
    let plans = exported(cache.path()).targets.remove(0).plans;
    let forward = plans.iter().find(|it| it.problem.starts_with("convolution forward")).unwrap();
    let ran = calls(&log, "miopenConvolutionForwardImmediate").pop().unwrap();
    assert_eq!(ran.argument("solution_id"), forward.choice.as_ref().unwrap().id.to_string());
}

#[test]
fn an_import_saves_the_search_but_not_the_check_and_a_wrong_solver_never_runs() {
    if is_child() {
        return report(|| {
            agree(|source| {
                vec![crate::layers::Conv { bias: false, ..CONV }.of(source).into_data()]
            });
            fused_norm();
        });
    }
    let [origin, honest, edited] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    start(origin.path(), &[FIND]);
    let mut archive = exported(origin.path());
    // Winners are imported too, and the emulator's timings are chance.
    let winners = archive.targets[0].plans.iter_mut().filter_map(|it| it.winner.as_mut());
    winners.for_each(|winner| *winner = Winner::Vendor);
    // Each of the two problems, and its check.
    assert_eq!(archive.records(), 4);
    let mut wrong = archive.clone();
    // ConvOclDirectFwd1x1, which would read this 3 by 3 filter as 1 by 1.
    wrong.targets[0].plans.iter_mut().find_map(|it| it.choice.as_mut()).unwrap().id = 13;
    for (cache, file, expected) in [(honest, archive.clone(), (0, 1)), (edited, wrong, (1, 0))] {
        Store::at(cache.path()).import(file).unwrap();
        std::os::unix::fs::symlink(origin.path().join("kernels"), cache.path().join("kernels"))
            .unwrap();
        let (started, log) = start(cache.path(), &[LOGGING, FIND]);
        assert_eq!((searches(&log), started.hits), expected);
        assert_eq!((started.checks, started.fusion_plans), (1, 1));
        let plans = exported(cache.path()).targets.remove(0).plans;
        let solvers: Vec<_> = plans.iter().filter_map(|it| it.choice.as_ref()).collect();
        assert!(matches!(solvers[..], [it] if it.id != 13 && !it.imported), "{plans:?}");
        // A new search may have another winner.
        assert!(searches(&log) > 0 || plans == archive.targets[0].plans, "{plans:?}");
    }
}

#[test]
fn a_plan_that_disagreed_is_not_built_again() {
    if is_child() {
        return report(fused_norm);
    }
    let [cache, records] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let sabotage = [
        ("BURN_MIOPEN_EMULATOR_CORRUPT", "BatchNormActiv"),
        ("MIOPEN_USER_DB_PATH", records.path().to_str().unwrap()),
        LOGGING,
    ];
    for (usual, builds) in [(COLD, 1), (WARM, 0)] {
        let (started, log) = start(cache.path(), &sabotage);
        assert_eq!(started, Start { fusion_plans: 0, warnings: 1, ..usual });
        // Opening the device compiles one plan, which MIOpen declines.
        assert_eq!(calls(&log, "miopenCompileFusionPlan").len(), 1 + builds);
        assert!(log.contains("disagreed with an independent result"), "{log}");
    }
}

/// Root may write anywhere, until its thread gives that right up.
fn obey_permissions() {
    let (header, none) = ([0x2008_0522u32, 0], [0u32; 6]);
    // SAFETY: these are the header and the two sets of version 3 of `capset`, for this thread.
    assert_eq!(unsafe { libc::syscall(libc::SYS_capset, &header, &none) }, 0);
}

#[test]
fn a_shared_truncated_or_read_only_folder_gives_right_values_and_at_most_a_warning() {
    if is_child() {
        if env::var_os("READ_ONLY").is_some() {
            obey_permissions();
        }
        return report(fused_norm);
    }
    let (folder, test) = (tempfile::tempdir().unwrap(), thread::current());
    let cache = &folder.path().join("new");
    thread::scope(|scope| {
        for _ in 0..3 {
            // A child is told its test by the name of the thread.
            let racer = thread::Builder::new().name(test.name().unwrap().to_owned());
            racer.spawn_scoped(scope, || assert_eq!(start(cache, &[]).0.warnings, 0)).unwrap();
        }
    });
    let read_only = || {
        let set = |mode| {
            for name in ["plans", "kernels"] {
                fs::set_permissions(cache.join(name), Permissions::from_mode(mode)).unwrap();
            }
        };
        set(0o500);
        let started = start(cache, &[("READ_ONLY", "1")]).0;
        set(0o700);
        started
    };
    assert_eq!(read_only(), WARM);

    for path in files(cache) {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    }
    assert_eq!(Store::at(cache).archive().unwrap().1, 1);
    assert_eq!(read_only(), Start { warnings: 1, ..COLD });
    assert_eq!(start(cache, &[]).0, COLD);
    assert_eq!(start(cache, &[]).0, WARM);
}
