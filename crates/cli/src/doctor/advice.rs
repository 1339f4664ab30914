//! What to do about a failure, by the words that the backend and the libraries use for it.

pub const NO_GPU: &str = "If this machine has an AMD GPU, load the amdgpu driver and install ROCm. \
    A container needs --device /dev/kfd --device /dev/dri. WSL needs librocdxg, and before ROCm \
    7.13 HSA_ENABLE_DXG_DETECTION=1. BURN_MIOPEN_PLATFORM=hip makes this an error.";

pub const OTHER_DEVICE: &str = "Do not use that device, or hide it with HIP_VISIBLE_DEVICES or \
    CUDA_VISIBLE_DEVICES. `doctor --device N` says what it needs.";

pub const NO_CACHE: &str = "Each start will search and compile again, which can take minutes. Set \
    BURN_MIOPEN_CACHE_DIR to a folder that you, and only you, can write to.";

const ROCBLAS: &str = "Install a rocBLAS that has kernels for this GPU, or name their folder in \
    ROCBLAS_TENSILE_LIBPATH. A close relative's may do: HSA_OVERRIDE_GFX_VERSION=10.3.0 for gfx103x, \
    11.0.0 for gfx110x.";

pub const MIOPEN: &str = "MIOpen probably cannot build its kernels. From ROCm 7 on it needs the C++ \
    library's headers, and in 7.1 its batch norm does not build for gfx1151. Run again with \
    MIOPEN_LOG_LEVEL=5 for its reason, check that ~/.cache/miopen and ~/.config/miopen are writable, \
    and that this release of ROCm supports the GPU.";

/// What MIOpen's compiler prints for two common faults of an install.
const MISSING_HEADER: &str = "' file not found";
const WRONG_ASSEMBLY: &str = "error: not a valid operand";

/// The first rule with a phrase that occurs in the cause applies.
const RULES: &[(&[&str], &str)] = &[
    (&["is not valid: expected", "deterministic mode needs"], "Correct or unset the variable."),
    (
        &["no answer within"],
        "On a slow machine, raise --timeout. Otherwise the GPU hangs: look for a \
        reset in `dmesg`, and unset HSA_OVERRIDE_GFX_VERSION if it is set.",
    ),
    (
        &["`render` group"],
        "Run `sudo usermod -aG render,video $USER`, and log in again. A container \
        needs those groups too.",
    ),
    (
        &["Under WSL"],
        "Install those, and check that `rocminfo` lists the GPU. A container needs --device /dev/dxg. \
        To do without an AMD GPU, set BURN_MIOPEN_PLATFORM to cuda or host.",
    ),
    (
        &["NVIDIA"],
        "Install a driver for CUDA 12.8 or later, NVRTC, cuBLAS and cuDNN 9, and name their \
        folders in BURN_MIOPEN_LIBRARY_PATH. BURN_MIOPEN_PLATFORM=host runs on the CPU.",
    ),
    (
        &["could not load"],
        "Install HIP, hiprtc, rocBLAS and MIOpen from one release of ROCm. If they \
        are installed, name their folder in BURN_MIOPEN_LIBRARY_PATH.",
    ),
    (
        &["has no device"],
        "Check that the driver is loaded, that the libraries above load, and that no \
        *_VISIBLE_DEVICES variable hides the GPU. A container needs --device /dev/kfd --device /dev/dri.",
    ),
    (&["there is no device"], "Give --device one of the indices listed above."),
    (&["needs a C compiler"], "Install gcc or clang, or name a C compiler in CC."),
    (&["rocBLAS has no kernels", "rocBLAS error", "Tensile"], ROCBLAS),
    (
        &["out of device memory", "OutOfMemory"],
        "End the other programs that hold this device's memory.",
    ),
    (
        &["hiprtc could not compile"],
        "hiprtc needs comgr and the device libraries of its own release, and \
        that release must know this GPU. Reinstall or update ROCm.",
    ),
    (
        &["compiling the kernel", "from TMPDIR"],
        "Check that the C compiler builds shared libraries, and \
        that TMPDIR is writable and not mounted noexec.",
    ),
    (&["over the limit of"], "Raise or unset BURN_MIOPEN_WORKSPACE_LIMIT."),
    (
        &["in a replay, wrong values"],
        "If the other checks pass, the driver's graphs are faulty: set BURN_MIOPEN_DRIVER_GRAPHS=off, \
        which replays launch by launch. Please report it with the output of `doctor --json`.",
    ),
    (
        &["wrong values", "guard buffer"],
        "Do not train on this setup. Unset HSA_OVERRIDE_GFX_VERSION if it \
        is set, delete ~/.cache/miopen and the cache_dir above, and try another release of the GPU's \
        libraries. If it remains, report it with the output of `doctor --json`.",
    ),
    (
        &[MISSING_HEADER],
        "MIOpen compiles kernels that include headers, and that one is missing. Install the C++ \
        library's (the package g++ or gcc-c++), and HIP's development package.",
    ),
    (
        &[WRONG_ASSEMBLY],
        "This MIOpen's batch norm has assembly that the GPU lacks, as that of ROCm 7.1 has for \
        gfx1151. Update ROCm: 7.13 has the fix.",
    ),
    (&["MIOpen", "miopen"], MIOPEN),
];

pub fn is_clue(line: &str) -> bool {
    [MISSING_HEADER, WRONG_ASSEMBLY].iter().any(|phrase| line.contains(phrase))
}

pub fn fix(cause: &str) -> &'static str {
    let rule =
        RULES.iter().find(|(phrases, _)| phrases.iter().any(|phrase| cause.contains(phrase)));
    rule.map_or(
        "Check that the driver and the libraries are of one release, and that it supports this GPU. \
         Run again with RUST_LOG=debug and AMD_LOG_LEVEL=1, and report both outputs if it remains.",
        |(_, fix)| fix,
    )
}
