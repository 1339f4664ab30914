//! `burn-miopen serve`: hosts devices for Burn's remote clients, over WebSocket.

#[cfg(feature = "serve")]
mod access;
#[cfg(feature = "serve")]
mod server;
#[cfg(feature = "serve")]
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, value_parser};
#[cfg(feature = "serve")]
pub use server::run;

pub fn command() -> Command {
    Command::new("serve").about("Host this machine's devices for Burn's remote clients").args([
        Arg::new("listen")
            .long("listen")
            .value_name("IP:PORT")
            .value_parser(address)
            .default_value("127.0.0.1:3000")
            .help("Where to listen. Port 0 takes a free one"),
        Arg::new("token-file")
            .long("token-file")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help(
                "The token that clients must present [default: one made in ~/.config/burn-miopen]",
            ),
        crate::device_option()
            .action(ArgAction::Append)
            .help("A device to host; repeatable [default: all]"),
    ])
}

#[cfg(not(feature = "serve"))]
pub fn run(_: &clap::ArgMatches) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this build has no server: install it again, with `--features serve`")
}

/// No other name is looked up, so that what was typed shows who can connect.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    let parsed = numeric.as_deref().unwrap_or(text).parse();
    parsed.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:3000 or [::1]:3000")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_listens_on_loopback_unless_told_otherwise() {
        let listens = |words: &[&str]| {
            let arguments = command().try_get_matches_from([&["serve"], words].concat());
            Some(arguments.ok()?.get_one::<SocketAddr>("listen")?.to_string())
        };
        assert_eq!(listens(&[]).unwrap(), "127.0.0.1:3000");
        assert_eq!(listens(&["--listen", "localhost:9"]).unwrap(), "127.0.0.1:9");
        for bad in ["3000", "gpu:3000", "127.0.0.1", "localhost:70000"] {
            assert_eq!(listens(&["--listen", bad]), None, "{bad}");
        }
    }
}
