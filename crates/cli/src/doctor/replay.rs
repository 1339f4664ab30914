//! Checks a driver's graph of hundreds of launches.

use burn_miopen_core::Device;

use super::report::Pass;
use crate::trial::Route;

const LAUNCHES: usize = 256;

pub fn check(device: &Device) -> Pass {
    let before = device.stats();
    let mut route = Route::default();
    let checked = device.check_graph(LAUNCHES, || {
        route = Route::between(&before, &device.stats(), device.properties().platform);
    });
    route.replayed = device.stats().graph_replays > before.graph_replays;
    let outcome = checked.map_err(|error| error.to_string());
    Pass { name: "changing inputs".into(), route, outcome }
}
