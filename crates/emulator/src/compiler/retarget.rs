//! Rewrites textual amdgcn LLVM IR into IR for x86-64.
//!
//! Besides each kernel's launcher, the result exports `emulator.arch`, a C string, and
//! `emulator.shared`, a table of the dynamic shared memory's address followed by the address and
//! size of each static shared variable.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::LazyLock;

use super::signature::{Kernel, size_of, table};
use super::{Result, matrix};
use crate::kernel::SHARED_BYTES;

static INTRINSICS: LazyLock<String> =
    LazyLock::new(|| include_str!("intrinsics.ll").to_owned() + &matrix::intrinsics());
const TARGET: &str = "target triple = \"x86_64-unknown-linux-gnu\"\n\
    target datalayout = \"e-m:e-i64:64-i128:128-f80:128-n8:16:32:64-S128\"\n";
const DYNAMIC_SHARED: &str = "@emulator.dynamic_shared";
const DROPPED_LINES: [&str; 5] =
    ["target ", "attributes #", "!llvm.module.flags", "@llvm.used", "@llvm.compiler.used"];
const LINKAGES: [&str; 10] = [
    "internal",
    "private",
    "weak",
    "weak_odr",
    "linkonce",
    "linkonce_odr",
    "available_externally",
    "dso_local",
    "hidden",
    "protected",
];

pub fn to_host(ir: &str, arch: &str) -> Result<String> {
    let provided: HashSet<_> = INTRINSICS.lines().filter_map(introduced_symbol).collect();
    let launch_bounds = launch_bounds(ir);
    let mut shared = vec![address_of(DYNAMIC_SHARED)];
    let mut host = String::from(TARGET);
    let mut launchers = String::new();

    for original in ir.lines() {
        if DROPPED_LINES.iter().any(|start| original.starts_with(start)) {
            continue;
        }
        let line = without_gpu_syntax(original);
        let line = match introduced_symbol(&line) {
            None => line,
            Some(symbol) if provided.contains(symbol) => continue,
            Some(symbol) if is_shared_variable(original) => {
                shared_variable(symbol, &line, &mut shared)
                    .ok_or_else(|| format!("cannot read the shared variable `{original}`"))?
            }
            Some(_) if line.starts_with("define ") => {
                if original.contains(" amdgpu_kernel ") {
                    let bound = original.split(' ').find_map(|word| launch_bounds.get(word));
                    let kernel = Kernel::parse(&line)
                        .ok_or_else(|| format!("cannot read the kernel `{original}`"))?;
                    launchers += &kernel.launcher(bound.copied().unwrap_or(1024));
                }
                // Internal, so that what no kernel reaches is dropped and the rest inlined.
                let words = line.split(' ').skip(1).skip_while(|word| LINKAGES.contains(word));
                format!("define internal {}", words.collect::<Vec<_>>().join(" "))
            }
            Some(_) => line.replacen(" hidden ", " ", 1).replacen(" protected ", " ", 1),
        };
        host += &replace_group(&without_wide_alignment(line), " byref(", "")
            .replace(" amdgpu_kernel ", " ");
        host.push('\n');
    }

    let length = arch.len() + 1;
    let _ = writeln!(host, "@emulator.arch = constant [{length} x i8] c\"{arch}\\00\"");
    let _ = writeln!(host, "{DYNAMIC_SHARED} = global [{SHARED_BYTES} x i8] undef, align 256");
    Ok(host + &table("emulator.shared", &shared) + &launchers + &INTRINSICS)
}

/// The function or global that a line declares or defines, with its `@`.
fn introduced_symbol(line: &str) -> Option<&str> {
    if !["@", "define ", "declare "].iter().any(|start| line.starts_with(start)) {
        return None;
    }
    line[line.find('@')?..].split(['(', ' ']).next()
}

/// The largest block that each attribute group, such as `#0`, allows.
fn launch_bounds(ir: &str) -> HashMap<&str, u32> {
    fn parse(line: &str) -> Option<(&str, u32)> {
        let (group, attributes) = line.strip_prefix("attributes ")?.split_once(' ')?;
        let (_, range) = attributes.split_once("\"amdgpu-flat-work-group-size\"=\"")?;
        Some((group, range.split([',', '"']).nth(1)?.parse().ok()?))
    }
    ir.lines().filter_map(parse).collect()
}

/// The CPU has one address space, and none of the GPU's attributes.
fn without_gpu_syntax(line: &str) -> String {
    let line = replace_group(line, ", addrspace(", "");
    let line = replace_group(&line, " addrspace(", "");
    let line = replace_group(&line, " syncscope(", " syncscope(\"singlethread\")");
    let mut line = line.replace("addrspacecast", "bitcast");
    if line.contains("@llvm.amdgcn.") {
        line = line.replace("@llvm.amdgcn.", "@amdgcn.").replace(" immarg", "");
    }
    // A reference to an attribute group follows the last quoted text.
    if let Some(start) = line.rfind(" #").filter(|&start| !line[start..].contains('"')) {
        let digits = line[start + 2..].bytes().take_while(u8::is_ascii_digit).count();
        line.replace_range(start..start + 2 + digits, "");
    }
    line
}

/// MIOpen reads vectors from addresses that are less aligned than it claims. The GPU allows that,
/// while the CPU's aligned vector instructions would fault.
fn without_wide_alignment(line: String) -> String {
    let reserves_memory = line.starts_with('@') || line.contains(" = alloca ");
    if reserves_memory || !line.contains(" align ") {
        return line;
    }
    let claims = [" align 16", " align 32", " align 64", " align 128"];
    claims.iter().fold(line, |line, claim| line.replace(claim, " align 8"))
}

/// Replaces everything from each `opening` to the next closing parenthesis.
fn replace_group(line: &str, opening: &str, replacement: &str) -> String {
    let mut parts = line.split(opening);
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        result += replacement;
        result += part.split_once(')').map_or(part, |(_, rest)| rest);
    }
    result
}

fn is_shared_variable(line: &str) -> bool {
    line.starts_with('@') && line.contains(" addrspace(3) global ")
}

/// Defines a shared variable and lists it in `shared`. It must not be internal, or the optimizer
/// would conclude that no other work-item can touch it.
fn shared_variable(symbol: &str, line: &str, shared: &mut Vec<String>) -> Option<String> {
    let (linkage, rest) = line.split_once(" global ")?;
    if linkage.contains(" external") {
        return Some(format!("{symbol} = hidden alias i8, ptr {DYNAMIC_SHARED}"));
    }
    let (value_type, _) = rest.rsplit_once(" undef").or_else(|| rest.rsplit_once(" poison"))?;
    shared.extend([address_of(symbol), size_of(value_type)]);
    Some(format!("{symbol} = hidden global {value_type} zeroinitializer, align 256"))
}

fn address_of(symbol: &str) -> String {
    format!("ptrtoint (ptr {symbol} to i64)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpu_syntax_is_removed() {
        for (gpu, host) in [
            ("%a = alloca i32, align 4, addrspace(5)", "%a = alloca i32, align 4"),
            ("%p = addrspacecast ptr addrspace(5) %a to ptr", "%p = bitcast ptr %a to ptr"),
            (
                "call void @llvm.amdgcn.s.barrier() #12, !a !1",
                "call void @amdgcn.s.barrier(), !a !1",
            ),
            ("@s = constant [4 x i8] c\"a #1\"", "@s = constant [4 x i8] c\"a #1\""),
        ] {
            assert_eq!(without_gpu_syntax(gpu), host);
        }
    }

    #[test]
    fn launch_bounds_come_from_attribute_groups() {
        let ir = "attributes #0 = { nounwind }\n\
                  attributes #3 = { \"amdgpu-flat-work-group-size\"=\"1,256\" \"a\"=\"b\" }";
        assert_eq!(launch_bounds(ir), HashMap::from([("#3", 256)]));
    }
}
