//! The settings in force, under the names and in the words of their variables.

use std::collections::BTreeMap;

use burn_miopen_core::Settings;
use bytesize::ByteSize;

pub fn list(settings: &Settings) -> BTreeMap<&'static str, String> {
    let switch = |is_on| String::from(if is_on { "on" } else { "off" });
    let word = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
    BTreeMap::from([
        (
            "platform",
            settings.platform.map_or("the first with a device".into(), |it| it.to_string()),
        ),
        (
            "cache_dir",
            settings.cache_dir.as_ref().map_or("none".into(), |it| it.display().to_string()),
        ),
        ("plan_store", switch(settings.plan_store)),
        ("search", word(&settings.plans.search)),
        ("workspace_limit", ByteSize(settings.plans.workspace_limit as u64).to_string()),
        ("deterministic", switch(settings.plans.deterministic)),
        ("tf32", switch(settings.plans.tf32)),
        ("fusion", switch(settings.fusion)),
        ("verify_fusion", switch(settings.verify_fusion)),
        ("launch_thread", switch(settings.launch_thread)),
        ("driver_graphs", settings.driver_graphs.map_or("where they are sound".into(), switch)),
        ("layout", settings.format.map_or("by type".into(), |it| it.to_string())),
        ("allocator", word(&settings.allocator)),
        ("guards", word(&settings.guards)),
    ])
}

/// The variables that bear on which GPU and libraries are used, and how.
pub fn environment() -> BTreeMap<String, String> {
    const STARTS: [&str; 10] = [
        "BURN_MIOPEN_",
        "MIOPEN_",
        "ROCBLAS_",
        "HSA_",
        "HIP_",
        "ROCM_PATH",
        "ROCR_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "LD_LIBRARY_PATH",
        "LD_PRELOAD",
    ];
    let all = std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    all.filter(|(name, _)| STARTS.iter().any(|start| name.starts_with(start))).collect()
}
