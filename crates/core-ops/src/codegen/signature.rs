//! Everything that decides a kernel's text, and the rendering of that text.

use std::fmt::Write;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::{Program, Source};
use crate::DType;
use crate::hal::PlatformKind;

/// The threads in a block on a GPU, unless a launch asks for another number.
pub(crate) const THREADS: usize = 256;

/// A field of the argument struct, or a compile-time constant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Declaration {
    Tensor { dtype: DType, access: Access },
    Tensors { dtype: DType, access: Access, len: usize },
    Walk,
    Index,
    Indices { suffix: Name, len: usize },
    Number(DType),
    Numbers { dtype: DType, len: usize },
    Fault,
    Text(&'static str),
    Constant(usize),
}

/// What a kernel does with a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Reads -0.0 as 0.0.
    ReadUnsigned,
    Write,
}

impl Declaration {
    /// A number that tells most declarations of one name apart.
    fn digest(self) -> usize {
        match self {
            Self::Tensor { dtype, .. } | Self::Tensors { dtype, .. } | Self::Number(dtype) => {
                dtype as usize
            }
            Self::Indices { len: number, .. }
            | Self::Numbers { len: number, .. }
            | Self::Constant(number) => number,
            Self::Text(text) => text.len(),
            Self::Walk | Self::Index | Self::Fault => 0,
        }
    }
}

/// A name in a kernel. Every launch looks up dozens, so it is compared by its address first.
#[derive(Clone, Copy, Eq)]
pub(crate) struct Name(pub(crate) &'static str);

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.0 == other.0
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) name: &'static str,
    pub(crate) declarations: SmallVec<[(Name, Declaration); 40]>,
    pub(crate) program: Option<Program>,
    /// For a program in stages, the inputs and the outputs that have one value for each line.
    pub(crate) per_line: Option<[u32; 2]>,
    pub(crate) walk_rank: usize,
    pub(crate) wide_indices: bool,
    pub(crate) threads: usize,
}

impl Hash for Signature {
    /// Every launch pays for this, so the declarations go in as one word.
    fn hash<H: Hasher>(&self, state: &mut H) {
        let digests = self.declarations.iter().map(|(_, declaration)| declaration.digest());
        state.write_usize(digests.fold(1, |sum, it| sum.wrapping_mul(131).wrapping_add(it)));
        (self.name, &self.program).hash(state);
    }
}

impl Signature {
    /// A translation unit that needs no header, but for its last line, `ENTRY(NAME)`.
    pub(crate) fn render(&self, source: Source, platform: PlatformKind) -> String {
        let mut text = String::new();
        self.write(&mut text, source, platform).expect("a string takes any text");
        text
    }

    fn write(&self, text: &mut String, source: Source, platform: PlatformKind) -> std::fmt::Result {
        write_prelude(text, platform, self.wide_indices, self.walk_rank, self.threads)?;
        let qualifier = |access| if access == Access::Write { "" } else { "const " };
        let mut fields = String::new();
        for &(Name(name), declaration) in &self.declarations {
            match declaration {
                Declaration::Tensor { dtype, access } => {
                    write_type(text, name, dtype, access)?;
                    writeln!(fields, "  {}{dtype} *{name};", qualifier(access))
                }
                Declaration::Tensors { dtype, access, len } => {
                    write_type(text, name, dtype, access)?;
                    writeln!(fields, "  {}{dtype} *{name}[{len}];", qualifier(access))
                }
                Declaration::Numbers { dtype, len } => writeln!(fields, "  {dtype} {name}[{len}];"),
                Declaration::Walk => writeln!(fields, "  Walk {name}_walk;"),
                Declaration::Index => writeln!(fields, "  idx {name};"),
                Declaration::Indices { suffix: Name(suffix), len } => {
                    writeln!(fields, "  idx {name}{suffix}[{len}];")
                }
                Declaration::Number(dtype) => writeln!(fields, "  {dtype} {name};"),
                Declaration::Fault => writeln!(fields, "  Faults *faults;\n  u64 fault_site;"),

                Declaration::Text(value) => writeln!(text, "#define {name} {value}"),
                Declaration::Constant(value) => writeln!(text, "#define {name} {value}"),
            }?;
        }
        // The last field rounds the struct up to the whole words that a launch passes.
        writeln!(text, "typedef struct {{\n{fields}  u64 end;\n}} Args;")?;
        if let Some(program) = &self.program {
            program.write_operands(text)?;
            match self.per_line {
                Some(masks) => program.write_stages(text, masks),
                None => program.write_flat(text),
            }?;
        }
        source.parts.iter().for_each(|part| text.push_str(part));
        text.write_str("#ifndef RESIDENT_BLOCKS\n#define RESIDENT_BLOCKS 0\n#endif\n")
    }
}

/// The types and the vocabulary that every kernel has.
pub(crate) fn write_prelude(
    text: &mut String,
    platform: PlatformKind,
    wide_indices: bool,
    walk_rank: usize,
    threads: usize,
) -> std::fmt::Result {
    text.push_str(include_str!("prelude/types.hip"));
    let bits = if wide_indices { 64 } else { 32 };
    writeln!(text, "typedef i{bits} idx;\ntypedef u{bits} uidx;")?;
    writeln!(text, "#define WALK_RANK {walk_rank}")?;
    text.push_str(match platform {
        PlatformKind::Host => include_str!("prelude/host.hip"),
        PlatformKind::Hip => include_str!("prelude/hip.hip"),
        PlatformKind::Cuda => include_str!("prelude/cuda.hip"),
    });
    if platform != PlatformKind::Host {
        writeln!(text, "#define THREAD_COUNT {threads}")?;
        text.push_str(include_str!("prelude/gpu.hip"));
    }
    text.push_str(include_str!("prelude/common.hip"));
    Ok(())
}

/// Declares `NAME_stored`, `NAME_t` for arithmetic, `NAME_sum_t` for long sums, the conversions
/// between the first two, the extreme values, and `NAME_is_float`.
fn write_type(text: &mut String, name: &str, dtype: DType, access: Access) -> std::fmt::Result {
    let compute = dtype.compute();
    let sum = match compute {
        DType::F32 => "sum_f32",
        DType::F64 => "f64",
        _ if dtype.is_signed_int() => "i64",
        _ => "u64",
    };
    writeln!(text, "typedef {dtype} {name}_stored;\ntypedef {compute} {name}_t;")?;
    writeln!(text, "typedef {sum} {name}_sum_t;")?;
    for conversion in ["decode", "encode"] {
        let function =
            if compute == dtype { format!("({dtype})") } else { format!("{conversion}_{dtype}") };
        let unsigned =
            if access == Access::ReadUnsigned && conversion == "decode" { " + 0" } else { "" };
        writeln!(text, "#define {name}_{conversion}(x) ({function}(x){unsigned})")?;
    }
    let (lowest, highest) = extremes(dtype);
    writeln!(text, "#define {name}_lowest {lowest}\n#define {name}_highest {highest}")?;
    writeln!(text, "#define {name}_is_float {}", u8::from(dtype.is_float()))
}

/// The lowest and the highest value of a type, as C expressions.
pub(crate) fn extremes(dtype: DType) -> (String, String) {
    let unsigned_max = u64::MAX >> (64 - 8 * dtype.size());
    let (lowest, highest) = match dtype {
        DType::Bool => ("0".to_owned(), "1".to_owned()),
        _ if dtype.is_float() => ("-INFINITE".to_owned(), "INFINITE".to_owned()),
        _ if dtype.is_signed_int() => {
            (format!("(-{}ll - 1)", unsigned_max / 2), format!("{}ll", unsigned_max / 2))
        }
        _ => ("0".to_owned(), format!("{unsigned_max}ull")),
    };
    let compute = dtype.compute();
    (format!("(({compute}){lowest})"), format!("(({compute}){highest})"))
}

/// The family, and the functions of its program.
impl std::fmt::Display for Signature {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name.trim_end_matches("_kernel"))?;
        match self.program.as_ref().map(Program::function_names) {
            Some(names) if !names.is_empty() => write!(f, " ({})", names.join(", ")),
            Some(_) if self.program.as_ref().and_then(Program::sum_dtype).is_none() => {
                f.write_str(" (copy)")
            }
            _ => Ok(()),
        }
    }
}
