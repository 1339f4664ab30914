//! Times single operations, one JSON line each: `host` for the CPU's share of an operation,
//! `kernels` for each family of kernels against a copy, `depthwise` for those layers likewise,
//! `products` for small ones against the library, and `quantized` for those with packed weights.

mod depthwise;
#[path = "../device.rs"]
mod device;
mod host;
mod kernels;
mod products;
mod quantized;
mod timing;

use clap::{Arg, ArgAction, Command};

fn main() {
    let parts = ["host", "kernels", "depthwise", "products", "quantized"];
    let arguments = Command::new("operations")
        .arg(Arg::new("parts").num_args(1..).value_parser(parts).default_values(parts))
        .arg(Arg::new("bench").long("bench").action(ArgAction::SetTrue).hide(true))
        .get_matches();
    for part in arguments.get_many::<String>("parts").into_iter().flatten() {
        match part.as_str() {
            "host" => host::run(),
            "kernels" => kernels::run(),
            "products" => products::run(),
            "quantized" => quantized::run(),
            _ => depthwise::run(),
        }
    }
}
