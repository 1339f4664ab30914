//! Kernels generated at run time, from one source for hiprtc, NVRTC and the system's C compiler.
//!
//! A kernel is a `.hip` file in the common subset of C and C++, with one `KERNEL { .. }` body. It
//! reads its arguments through `a`, whose struct is generated from the names given to a launch,
//! so the two sides cannot disagree. `prelude/common.hip` and the dialects hold the vocabulary.
//!
//! On `host` a block is one thread. A kernel therefore works for any `THREAD_COUNT`, and any grid.

mod program;
pub(crate) mod signature;

pub use program::{Fold, Function, Program, Value};

/// The text of a family of kernels.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    /// Its name in profiles and in the cache, and the start of its entry points'. Unique.
    pub(crate) name: &'static str,
    /// Shared `.hip` files, then the family's own.
    pub(crate) parts: &'static [&'static str],
}

/// One C++ program of several kernels' translation units, none of which sees another's names.
pub(crate) fn amalgamate<'u>(units: impl Iterator<Item = &'u str>) -> String {
    let enclose = |(index, unit): (usize, &str)| {
        let definitions = unit.lines().filter_map(|it| it.trim_start().strip_prefix("#define "));
        let macros = definitions.filter_map(|it| it.split([' ', '(']).next());
        let ends: String = macros.map(|name| format!("#undef {name}\n")).collect();
        format!("namespace unit{index} {{\n{unit}}}\n{ends}")
    };
    units.enumerate().map(enclose).collect()
}

/// The [`Source`] in `NAME.hip` beside the calling file, after the shared files listed next.
macro_rules! source {
    ($name:literal $(, $shared:literal)*) => {
        $crate::codegen::Source {
            name: concat!($name, "_kernel"),
            parts: &[$(include_str!($shared),)* include_str!(concat!($name, ".hip"))],
        }
    };
}
pub(crate) use source;
