//! Writes `crates/ffi/src/bindings` from ROCm's headers and `crates/ffi/allowlist.txt`.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

struct Library {
    /// Its section of the allow-list, and its output file.
    module: &'static str,
    header: &'static str,
    /// Some headers parse only as C++.
    language: &'static str,
    /// HIP's are left out: its device properties alone would take hundreds of lines.
    layout_assertions: bool,
}

const LIBRARIES: [Library; 6] = [
    Library {
        module: "hip",
        header: "hip/hip_runtime_api.h",
        language: "c",
        layout_assertions: false,
    },
    Library { module: "hiprtc", header: "hip/hiprtc.h", language: "c", layout_assertions: true },
    Library {
        module: "rocblas",
        header: "rocblas/rocblas.h",
        language: "c",
        layout_assertions: true,
    },
    Library {
        module: "hipblaslt",
        header: "hipblaslt/hipblaslt.h",
        language: "c++",
        layout_assertions: true,
    },
    Library {
        module: "miopen",
        header: "miopen/miopen.h",
        language: "c++",
        layout_assertions: true,
    },
    Library { module: "rccl", header: "rccl/rccl.h", language: "c++", layout_assertions: true },
];

fn main() -> ExitCode {
    let includes: Vec<String> = std::env::args().skip(1).collect();
    if includes.is_empty() {
        eprintln!("usage: bindings INCLUDE_FOLDER...");
        return ExitCode::FAILURE;
    }
    for library in &LIBRARIES {
        if let Err(error) = generate(library, &includes) {
            eprintln!("{}: {error}", library.header);
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn generate(library: &Library, includes: &[String]) -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let allowlist = std::fs::read_to_string(root.join("crates/ffi/allowlist.txt"))?;
    let section = format!("[{}]", library.module);
    let names: Vec<&str> = allowlist
        .lines()
        .skip_while(|line| *line != section)
        .skip(1)
        .take_while(|line| !line.is_empty())
        .collect();

    let code = bindgen::builder()
        .header_contents(
            "wrapper.h",
            &format!("#include <stdbool.h>\n#include <{}>", library.header),
        )
        .clang_args(["-x", library.language, "-D__HIP_PLATFORM_AMD__"])
        // After the system's folders, so that a whole sysroot does not replace the C library.
        .clang_args(includes.iter().flat_map(|folder| ["-idirafter", folder]))
        .allowlist_item(names.join("|"))
        .dynamic_library_name("Api")
        .dynamic_link_require_all(true)
        .wrap_unsafe_ops(true)
        .generate_comments(false)
        .prepend_enum_name(false)
        .layout_tests(library.layout_assertions)
        .derive_debug(false)
        .derive_default(true)
        .use_core()
        .rustfmt_configuration_file(Some(root.join("rustfmt.toml")))
        .generate()?
        .to_string();

    let declares =
        |name: &str| [":", " ="].iter().any(|end| code.contains(&format!(" {name}{end}")));
    if let Some(missing) = names.iter().find(|name| !declares(name)) {
        return Err(format!("{missing} is in the allow-list but not in the header").into());
    }
    // Calls go through the function pointers, so the method that wraps each one is cut off.
    let wrappers = names.iter().filter_map(|name| code.find(&format!("    pub unsafe fn {name}(")));
    let code = format!("{}}}\n", &code[..wrappers.min().ok_or("no function was bound")?]);

    let output = root.join(format!("crates/ffi/src/bindings/{}.rs", library.module));
    std::fs::write(&output, code)?;
    println!("wrote {}", output.display());
    Ok(())
}
