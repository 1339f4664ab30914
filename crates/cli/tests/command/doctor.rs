//! `doctor`, where all is well and where it is not.

use crate::program::{assert_says, doctor, named, run};

#[test]
fn a_sound_machine_passes_every_check() {
    let report = doctor("--timeout 600", &[("BURN_MIOPEN_WORKSPACE_LIMIT", "64MiB")], 0);
    assert_eq!(report["settings"]["workspace_limit"], "64.0 MiB");
    assert_eq!(report["environment"]["BURN_MIOPEN_WORKSPACE_LIMIT"], "64MiB");
    assert!(report["devices"][0]["memory"].as_u64().unwrap() > 0);
    for name in [
        "generated kernels, sort",
        "matmul, product",
        "convolution, backward weight",
        "batch norm, backward",
        "activation, forward",
        "fused convolution, inference",
        "graph replay, forward",
        "graph replay, changing inputs",
    ] {
        let check = named(&report["checks"], name);
        assert!(check["error"].as_f64().unwrap() < 1e-4 && check["route"] != "", "{check}");
    }
}

#[test]
fn a_bad_setting_or_a_missing_compiler_comes_with_its_fix() {
    let output = run("doctor", &[("BURN_MIOPEN_SEARCH", "fast")]).ending(1);
    assert_says(&output.stdout, "BURN_MIOPEN_SEARCH=\"fast\" is not valid");
    assert_says(&output.stdout, "Fix: Correct or unset the variable.");

    let report = doctor("", &[("BURN_MIOPEN_PLATFORM", "host"), ("CC", "no-such-compiler")], 1);
    assert_says(&report["devices"][0]["error"], "no-such-compiler");
    assert_says(&report["problems"][0]["fix"], "Install gcc or clang");
}

#[test]
fn a_warm_cache_does_not_hide_a_broken_compiler() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("cc.sh");
    let (compiler, cache) = (format!("sh {}", script.display()), folder.path().to_str().unwrap());
    let variables =
        [("BURN_MIOPEN_PLATFORM", "host"), ("CC", &compiler), ("BURN_MIOPEN_CACHE_DIR", cache)];
    std::fs::write(&script, r#"exec cc "$@""#).unwrap();
    assert_eq!(doctor("--timeout 600", &variables, 0)["notes"], serde_json::json!([]));
    std::fs::write(&script, r#"case "$*" in *-shared*) exit 1;; esac; exec cc "$@""#).unwrap();
    assert_says(&doctor("", &variables, 1)["problems"][0]["fix"], "builds shared libraries");
}

#[test]
fn a_cache_folder_that_cannot_be_used_is_noted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cache = [("BURN_MIOPEN_CACHE_DIR", file.path().to_str().unwrap())];
    let note = &doctor("--device 99", &cache, 1)["notes"][0];
    assert_says(&note["cause"], &format!("cannot write to {}", cache[0].1));
    assert_says(&note["fix"], "BURN_MIOPEN_CACHE_DIR");
}

#[test]
fn a_device_that_is_not_there_is_a_problem() {
    assert_says(&doctor("--device 99", &[], 1)["problems"][0]["cause"], "there is no device 99");
}

#[test]
fn a_library_that_does_not_load_lists_the_places_tried() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libMIOpen.so.1"), "no library").unwrap();
    let folder = folder.path().to_str().unwrap();
    // The bad setting ends the examination early.
    let report = doctor("", &[("BURN_MIOPEN_LIBRARY_PATH", folder), ("BURN_MIOPEN_TF32", "?")], 1);
    let miopen = named(&report["libraries"], "MIOpen");
    // Where ROCm is installed, the search goes on to a good copy.
    match miopen["path"].as_str() {
        Some(path) => assert!(!path.starts_with(folder) && miopen["version"].is_string()),
        None => {
            assert_says(&miopen["tried"][0], &format!("{folder}/libMIOpen.so.1: file too short"))
        }
    }
}

#[test]
fn a_misspelt_variable_gets_one_warning() {
    let stderr = run("doctor", &[("BURN_MIOPEN_SERACH", "find")]).ending(0).stderr;
    assert_eq!(stderr.matches("the nearest is BURN_MIOPEN_SEARCH").count(), 1, "{stderr}");
}
