//! Gives MIOpen and the backend the variables that suit this process: one that executes kernels, or
//! one that acts as a real card. A child of either kind inherits them from a parent of either kind.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::config::Config;

const CACHES: [&str; 3] =
    ["BURN_MIOPEN_CACHE_DIR", "MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH"];
/// Stubs, and times of kernels that never ran, go into this subfolder of each cache.
const REAL_CARD: &str = "real-card";

/// These solvers use buffer instructions and inline assembly, which the CPU cannot execute.
const IMPLICIT_GEMM: &str = "MIOPEN_DEBUG_CONV_IMPLICIT_GEMM";
/// MIOpen's rarest spelling of "off", which tells a parent's setting from the user's.
const OFF: &str = "disabled";

/// # Safety
/// No other thread may be running.
pub unsafe fn adapt(config: &Config, acts_as_real_card: bool) {
    for (name, value) in variables(config, acts_as_real_card) {
        // SAFETY: the caller's promise.
        unsafe {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
}

fn variables(config: &Config, acts_as_real_card: bool) -> Vec<(&'static str, Option<OsString>)> {
    let cache = |name| {
        let Some(value) = env::var_os(name) else { return (name, None) };
        let mut folder = PathBuf::from(value);
        match (acts_as_real_card, folder.ends_with(REAL_CARD)) {
            // An empty value means the default folder, which may be the user's own.
            (true, false) if folder.as_os_str().is_empty() => {
                folder = config.scratch().join(REAL_CARD)
            }
            (true, false) => folder.push(REAL_CARD),
            (false, true) => _ = folder.pop(),
            _ => {}
        }
        (name, Some(folder.into()))
    };
    let chosen = env::var_os(IMPLICIT_GEMM).filter(|value| value != OFF);
    let implicit_gemm = chosen.or((!acts_as_real_card).then(|| OFF.into()));
    // AMD's records name solvers that cannot execute here, so such a run gets an absent folder.
    let databases =
        if acts_as_real_card { config.databases.clone() } else { config.databases.join("none") };
    let others =
        [(IMPLICIT_GEMM, implicit_gemm), ("MIOPEN_SYSTEM_DB_PATH", Some(databases.into()))];
    CACHES.map(cache).into_iter().chain(others).collect()
}
