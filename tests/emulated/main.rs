//! What only the emulated device can show: MIOpen's own log, and failures on request.

#[path = "../conformance/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the conformance tests use the rest")]
mod harness;
#[path = "../conformance/layers.rs"]
mod layers;
#[path = "../conformance/endurance/model.rs"]
mod model;

#[path = "../../benches/models/networks/mod.rs"]
mod networks;
#[path = "../../benches/models/workload.rs"]
#[expect(dead_code, reason = "the benchmark uses the rest")]
mod workload;

mod child;
mod heap;
mod miopen_log;
mod route;
mod warnings;

mod architectures;
mod attention;
mod broken_plans;
mod capture;
mod changing_shapes;
mod compiling;
mod detours;
mod devices;
mod distributed;
mod faults;
mod graphs;
mod guards;
mod large;
mod plan_store;
mod products;
mod ranges;
mod real_card;
mod resnet;
mod routes;
mod search;
mod settings;
mod steady_state;
mod stream;
mod submission;
mod wrong_numbers;
