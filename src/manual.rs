//! Makes doctests of the Rust snippets in the README and the manual.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $path:literal,)*) => {
        $($(#[$condition])? #[doc = include_str!($path)] mod $name {})*
    };
}

pages! {
    readme: "../README.md",
    capture: "../docs/capture.md",
    devices: "../docs/devices.md",
    #[cfg(feature = "optim")]
    distributed: "../docs/distributed.md",
    engines: "../docs/engines.md",
    explain: "../docs/explain.md",
    fine_tuning: "../docs/fine-tuning.md",
    generation: "../docs/generation.md",
    kernels: "../docs/kernels.md",
    memory: "../docs/memory.md",
    #[cfg(feature = "optim")]
    mixed_precision: "../docs/mixed-precision.md",
    profiling: "../docs/profiling.md",
    settings: "../docs/settings.md",
    training: "../docs/training.md",
    troubleshooting: "../docs/troubleshooting.md",
}
