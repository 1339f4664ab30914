//! The `burn-miopen` command. It needs no seat in Burn, which an installed program could not get.

mod doctor;
mod driver;
mod logging;
mod plans;
mod serve;
mod trial;

use std::io;
use std::process::ExitCode;

use clap::{Arg, Command, value_parser};

fn main() -> ExitCode {
    logging::start();
    if let Some(folder) = option_env!("BURN_MIOPEN_ROCM_HINT") {
        burn_miopen_core::hal::hip::add_search_hint(folder.into());
    }
    let command = Command::new("burn-miopen")
        .about("Tools for burn-miopen, the Burn backend for AMD GPUs")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(doctor::command())
        .subcommand(driver::command())
        .subcommand(plans::command())
        .subcommand(serve::command());
    let outcome = match command.get_matches().subcommand() {
        Some(("doctor", arguments)) => doctor::run(arguments),
        Some(("driver", arguments)) => driver::run(arguments),
        Some(("plans", arguments)) => plans::run(arguments),
        Some(("serve", arguments)) => serve::run(arguments),
        _ => unreachable!("clap requires one of the above"),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has simply seen enough.
        if error.downcast_ref::<io::Error>().is_none_or(|it| it.kind() != io::ErrorKind::BrokenPipe)
        {
            eprintln!("error: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn device_option() -> Arg {
    Arg::new("device")
        .long("device")
        .value_name("INDEX")
        .value_parser(value_parser!(usize))
        .help("The device to run on [default: 0]")
}
