//! The backend against Flex, through Burn's public API, on whichever platform is selected.

mod harness;
#[allow(dead_code, reason = "the emulated tests use the rest")]
mod layers;

mod attention;
mod batch_norm;
mod capture;
mod compact;
mod convolution;
mod decomposed;
mod derived_weights;
mod device;
mod elementwise;
mod endurance;
mod engines;
mod epilogues;
mod example;
mod explain;
mod field_cases;
mod fusion;
mod graph_cases;
mod index;
mod index_faults;
mod matmul;
mod non_finite;
mod number_types;
mod peers;
mod plan_store;
mod programs;
mod quantized;
mod random;
mod reduce;
mod repeated;
mod scan;
mod settings;
mod shared_launches;
mod softmax;
mod sort;
mod spatial;
mod steady_state;
mod sweeps;
mod traffic;
mod tuning;
mod vendor_plans;
mod views;
mod workspace;
