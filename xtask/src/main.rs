//! Development commands: `cargo xtask --help`.

mod bindings;
mod compile_kernels;
mod emulator;
mod package;
mod process;
mod release;
mod sysroot;
mod test_miopen;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use emulator::{DEFAULT_ARCH, Emulator};
use release::Release;
use sysroot::Sysroot;

fn cli() -> Command {
    let arch = Arg::new("arch")
        .long("arch")
        .value_name("ARCH")
        .value_parser(Release::NEWEST.architectures());
    let rocm = Arg::new("rocm").long("rocm").value_name("6|7").value_parser(Release::parse);
    let one_rocm = rocm.clone().default_value("6").help("The release of ROCm");
    let rest = |name| {
        Arg::new("rest").value_name(name).num_args(1..).value_parser(value_parser!(OsString))
    };
    let paths = Arg::new("paths").value_parser(value_parser!(PathBuf));
    Command::new("cargo xtask")
        .bin_name("cargo xtask")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(
            Command::new("bindings")
                .about(
                    "Regenerate the ROCm bindings, from Debian's headers unless others are named",
                )
                .arg(
                    Arg::new("check").long("check").action(ArgAction::SetTrue).help(
                        "Only compare their functions, layouts and constants with the headers",
                    ),
                )
                .arg(Arg::new("includes").value_name("INCLUDE FOLDER").num_args(1..)),
        )
        .subcommand(
            Command::new("emulate")
                .about("Run a program on the emulated AMD device, under the real MIOpen")
                .arg(one_rocm.clone())
                .arg(arch.clone().default_value(DEFAULT_ARCH).help("The GPU to report"))
                .arg(
                    rest("PROGRAM")
                        .required(true)
                        .trailing_var_arg(true)
                        .help("The program and its arguments"),
                ),
        )
        .subcommand(
            Command::new("test-miopen")
                .about("Run the test suite on the emulated device")
                .arg(rocm.clone().help("Run everything on this release of ROCm [default: 6]"))
                .arg(arch.action(ArgAction::Append).help("Run everything on this GPU; repeatable"))
                .arg(rest("TEST ARGS").last(true).help("Passed to each test binary")),
        )
        .subcommand(
            Command::new("compile-kernels")
                .about("Compile generated kernels for each AMD GPU with the real hiprtc")
                .arg(rocm.help("Use only this release of ROCm [default: both]"))
                .arg(
                    Arg::new("all")
                        .long("all")
                        .action(ArgAction::SetTrue)
                        .help("Every kernel, not just a few of each family"),
                )
                .arg(
                    paths
                        .clone()
                        .value_name("DIR")
                        .help("Holds FAMILY-HASH.hip files [default: the emulator's kernel cache]"),
                ),
        )
        .subcommand(
            Command::new(compile_kernels::WORKER)
                .hide(true)
                .arg(one_rocm.clone())
                .arg(Arg::new("arch").required(true))
                .arg(paths.num_args(1..)),
        )
        .subcommand(
            Command::new("package")
                .about("Build the last commit's packages, and install it from a git URL"),
        )
        .subcommand(
            Command::new("sysroot")
                .about("Unpack MIOpen and further Debian packages, and print the folder")
                .arg(one_rocm)
                .arg(Arg::new("packages").value_name("PACKAGE").num_args(1..)),
        )
}

fn values<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    matches.get_many(name).into_iter().flatten().cloned().collect()
}

fn run(name: &str, matches: &ArgMatches) -> Result<()> {
    let chosen_release = || matches.get_one::<Release>("rocm").copied();
    let release = || chosen_release().expect("has a default");
    match name {
        "bindings" if matches.get_flag("check") => bindings::check(&values(matches, "includes")),
        "bindings" => bindings::write(&values(matches, "includes")),
        "emulate" => {
            let arch = matches.get_one::<String>("arch").expect("has a default");
            let words: Vec<OsString> = values(matches, "rest");
            release().require(arch)?;
            let error =
                Emulator::prepare(release())?.command(arch, &words[0])?.args(&words[1..]).exec();
            Err(error).with_context(|| format!("cannot run {}", words[0].display()))
        }
        "test-miopen" => {
            test_miopen::run(chosen_release(), &values(matches, "arch"), &values(matches, "rest"))
        }
        "compile-kernels" => compile_kernels::run(
            chosen_release(),
            matches.get_one("paths"),
            matches.get_flag("all"),
        ),
        compile_kernels::WORKER => {
            let arch = matches.get_one::<String>("arch").expect("is required");
            compile_kernels::work(release(), arch, &values(matches, "paths"))
        }
        "package" => package::check(),
        "sysroot" => {
            println!("{}", Sysroot::of(release(), &values(matches, "packages"))?.root.display());
            Ok(())
        }
        _ => unreachable!("clap knows the commands"),
    }
}

fn main() -> ExitCode {
    let matches = cli().get_matches();
    let (name, matches) = matches.subcommand().expect("a command is required");
    match run(name, matches) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
