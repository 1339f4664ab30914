//! `driver` on MIOpen.

use crate::doctor::SOUND_GRAPHS;
use crate::program::{assert_says, feed, run};

const CONV: &str = "conv -n 2 -c 8 -H 12 -W 12 -k 16 -p 1 -q 1 -i 1";
const LOG_COMMANDS: (&str, &str) = ("MIOPEN_ENABLE_LOGGING_CMD", "1");

#[test]
fn each_kind_is_verified_on_miopen_and_its_log_runs_again() {
    let file = format!(
        "{CONV} -S 0\n\
         bnorm -n 4 -c 8 -H 12 -W 12 -m 1 -F 2 -r 1\n\
         activfp16 -n 2 -c 8 -H 12 -W 12 -F 1 -i 1\n\
         CBAInfer -F 2 -M 1 -n 4 -c 8 -H 12 -W 12"
    );
    let output = feed("driver --file -", &[LOG_COMMANDS], file.as_bytes()).ending(0);
    for pass in ["backward data", "backward weight", "forward"] {
        assert_says(&output.stdout, &format!("  {pass}: 1 MIOpen call; verified"));
    }
    // The kernel makes a checked copy of the variance, which is kept.
    for route in ["call", "fusion plan"] {
        assert_says(
            &output.stdout,
            &format!("  inference: 1 MIOpen {route} + 1 generated kernel; verified"),
        );
    }
    assert!(!output.stdout.contains("fallback"), "{}", output.stdout);

    let logged = feed("driver --dry-run --file -", &[], output.stderr.as_bytes()).ending(0).json();
    for kind in ["conv", "bnorm", "activ", "CBAInfer"] {
        assert!(logged.iter().any(|it| it["kind"] == kind), "no {kind} in {}", output.stderr);
    }
    let first = output.stderr.lines().find(|line| line.contains(" -S ")).unwrap();
    let again = feed("driver --file - -i 1", &[], first.as_bytes()).ending(0);
    assert_says(again.stdout, "forward: 1 MIOpen call; verified");
}

#[test]
fn a_fused_convolution_says_which_route_ran() {
    let line = "driver CBAInfer -F 4 -n 2 -c 8 -H 12 -W 12 -k 16 -p 1 -q 1";
    let fuses =
        ["gfx1030", "gfx90a"].contains(&&*std::env::var("BURN_MIOPEN_EMULATOR_ARCH").unwrap());
    let unfused = "inference: 1 MIOpen call + 1 generated kernel; verified";
    let route = if fuses { "inference: 1 MIOpen fusion plan; verified" } else { unfused };
    assert_says(run(line, &[]).ending(0).stdout, route);
    let grouped = run(&format!("{line} -g 2"), &[]).ending(0);
    assert_says(&grouped.stdout, unfused);
    assert_says(&grouped.stdout, "fallback in fused convolution: ");
}

#[test]
fn the_search_flags_reach_miopen() {
    // What MIOpen finds would change its choices in other tests.
    let database = tempfile::tempdir().unwrap();
    let variables = [
        ("MIOPEN_ENABLE_LOGGING", "1"),
        ("BURN_MIOPEN_PLAN_STORE", "off"),
        ("MIOPEN_USER_DB_PATH", database.path().to_str().unwrap()),
    ];
    let log = |flags| run(&format!("driver {CONV} -F 1 {flags}"), &variables).ending(0).stderr;
    let tuning = |flags| {
        let log = log(flags);
        let (_, arguments) = log.split_once("miopenSetFindOptionTuning")?;
        Some(arguments.split_once("value = ")?.1.starts_with('1'))
    };
    assert_eq!(["-S 0", "", "-s 1"].map(tuning), [None, Some(false), Some(true)]);
}

#[test]
fn a_named_solver_runs_or_the_line_fails() {
    let with = |id| run(&format!("driver {CONV} -F 1 -S {id}"), &[("MIOPEN_ENABLE_LOGGING", "1")]);
    let refusal = with(9999).ending(1).stderr;
    let (_, offered) = refusal.split_once("on this GPU, only ").expect(&refusal);
    let offered: Vec<u32> = serde_json::from_str(offered.trim()).unwrap();
    assert!(offered.len() > 1, "{offered:?}");
    for &id in &offered {
        let log = with(id).ending(0).stderr;
        let ran = offered.iter().filter(|it| log.contains(&format!("solution_id = {it}\n")));
        assert_eq!(ran.collect::<Vec<_>>(), [&id]);
    }
    let no_workspace = [("BURN_MIOPEN_WORKSPACE_LIMIT", "0")];
    let limited =
        offered.iter().map(|id| run(&format!("driver {CONV} -F 1 -S {id}"), &no_workspace));
    let (ran, failed): (Vec<_>, Vec<_>) = limited.partition(|it| it.code == Some(0));
    for output in ran {
        // The naive solver skips padding, so a kernel follows it to write that NaN.
        let repair = if output.stdout.contains("naive") { " + 1 generated kernel" } else { "" };
        assert_says(&output.stdout, &format!("forward: 1 MIOpen call{repair}; verified"));
    }
    assert_says(&failed[0].stderr, "is over the limit of 0");
}

#[test]
fn wrong_numbers_fail_verification() {
    let corrupt = [("BURN_MIOPEN_EMULATOR_CORRUPT", "MIOpenActiveFwd")];
    let output = run("driver activ -n 1 -m 1 -i 1", &corrupt).ending(1);
    assert_says(&output.stdout, "forward: 1 MIOpen call; FAILED");
    assert_says(&output.stdout, "backward: 1 MIOpen call; verified");
    assert_says(output.stderr, "error: forward: wrong values in the output");
}

#[test]
fn each_buffer_check_guards_its_own_side() {
    for (fault, guarded, other) in [("UNDERRUN", 1, 2), ("OVERRUN", 2, 1)] {
        let variable = format!("BURN_MIOPEN_EMULATOR_{fault}");
        let check = |side| {
            let line =
                format!("driver activ -n 1 -H 5 -W 5 -m 1 -F 1 -i 1 -V 0 --gpubuffer_check {side}");
            run(&line, &[(&variable, "MIOpenActiveFwd")])
        };
        assert_says(check(guarded).ending(1).stderr, "a guard buffer is broken");
        assert!(!check(other).stderr.contains("a guard buffer is broken"));
    }
}

#[test]
fn a_graph_is_replayed_without_calling_miopen_again() {
    let calls = |flags| {
        let output =
            run(&format!("driver {CONV} -F 1 -S 0 -t 1 {flags}"), &[LOG_COMMANDS, SOUND_GRAPHS])
                .ending(0);
        assert_eq!(output.stdout.contains("replayed as a graph; verified"), flags != "-i 9");
        output.stderr.matches(" -S ").count()
    };
    let few = calls("-J 1 -i 1");
    assert_eq!(calls("-J 1 -i 9"), few);
    assert!(calls("-i 9") > few);
}
