//! A user's kernel becomes a device function, which a generated entry point calls with the fields of
//! its struct. So the compiler checks the tensors' types against the parameters.

use std::fmt::{Result, Write};

use super::Parameter;
use crate::codegen::signature::{THREADS, write_prelude};
use crate::hal::PlatformKind;

pub(super) fn write_source(
    text: &mut String,
    [name, source]: [&str; 2],
    platform: PlatformKind,
) -> Result {
    write_prelude(text, platform, false, 4, THREADS)?;
    // Its types and conversions stay, and its macros must not catch the user's names.
    let macros =
        text.lines().filter_map(|it| it.strip_prefix("#define ")?.split(['(', ' ']).next());
    let undefinitions: String = macros.map(|name| format!("#undef {name}\n")).collect();
    text.push_str(&undefinitions);

    // Each line and column stays where the user has it.
    let mut source = source
        .replace("__global__", "__device__")
        .replace("__launch_bounds__", "without_bounds___");
    if platform == PlatformKind::Host {
        text.push_str(include_str!("host.hip"));
        source = source.replace("extern \"C\"", "          ");
    }
    writeln!(text, "#define without_bounds___(...)\n#line 1 \"{name}\"")?;
    source.trim_start_matches('\u{feff}').lines().try_for_each(|line| {
        let is_built_in =
            line.trim_start().starts_with("#include") && line.contains("hip/hip_runtime.h");
        writeln!(text, "{}", if is_built_in { "" } else { line })
    })
}

pub(super) fn write_entry(
    text: &mut String,
    [name, entry]: [&str; 2],
    parameters: &[Parameter],
    threads: u32,
    platform: PlatformKind,
) -> Result {
    writeln!(text, "\n#line 1 \"the arguments of {name}\"\ntypedef struct {{")?;
    for (at, parameter) in parameters.iter().enumerate() {
        match parameter {
            Parameter::Input(dtype) => writeln!(text, "  const {dtype} *a{at};"),
            Parameter::Output { dtype, .. } => writeln!(text, "  {dtype} *a{at};"),
            Parameter::Scalar(dtype) => writeln!(text, "  {dtype} a{at};"),
        }?;
    }
    writeln!(text, "  u64 end;\n}} Arguments_;")?;
    let fields: Vec<_> = (0..parameters.len()).map(|at| format!("given_.a{at}")).collect();
    let call = format!("{name}({});", fields.join(", "));
    if platform != PlatformKind::Host {
        let head = format!("extern \"C\" __global__ void __launch_bounds__({threads}) {entry}");
        return writeln!(text, "{head}(const Arguments_ given_) {{ {call} }}");
    }
    writeln!(text, "static void call_(const void *all_) {{")?;
    writeln!(text, "  const Arguments_ given_ = *(const Arguments_ *)all_;\n  {call}\n}}")?;
    let has_barriers = text
        .rsplit_once("#define without_bounds___")
        .is_some_and(|it| it.1.contains("__syncthreads"));
    writeln!(text, "void {entry}(const void *all_, u32 block, u32 blocks) {{")?;
    writeln!(text, "  run_block_(call_, all_, block, blocks, {threads}, {has_barriers});\n}}")
}
