//! Starts Burn's server on this backend.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use burn_miopen_backend::{Miopen, MiopenDevice};
use burn_remote::server::{
    AuthorizationRequest, BackendServer, ClientId, PeerAuthorizer, TokenAuthorizer,
    WebSocketTransport,
};
use clap::ArgMatches;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::access;
use super::watch::{Watch, say};

const GRACE: Duration = Duration::from_secs(3);

pub fn run(arguments: &ArgMatches) -> Result<ExitCode> {
    let wanted: SocketAddr = *arguments.get_one("listen").expect("it has a default");
    let token_file = access::token_file(arguments.get_one("token-file"))?;
    let token = TokenAuthorizer::new(access::token(&token_file)?)?;
    let indices: Vec<usize> = match arguments.get_many("device") {
        Some(chosen) => chosen.copied().collect(),
        None => (0..MiopenDevice::count()?).collect(),
    };
    let devices = indices.iter().map(|&index| MiopenDevice::open(index));
    let devices = devices.collect::<Result<Vec<_>, _>>()?;
    let listener =
        TcpListener::bind(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
    let address = listener.local_addr()?;

    let mut again = process::Command::new(env::current_exe()?);
    again.args(["serve", "--listen", &address.to_string()]);
    again.arg("--token-file").arg(&token_file);
    again.args(indices.iter().map(|index| format!("--device={index}")));

    limit_shutdown()?;
    for (position, device) in devices.iter().enumerate() {
        let it = device.properties();
        say(format_args!(
            "device {position}: {} ({}) on {}",
            it.name, it.architecture, it.platform
        ));
    }
    say(format_args!("listening on ws://{address} for clients with the token in {token_file:?}"));
    say(format_args!(
        "a client needs: RemoteHost::websocket(\"ws://{address}\")\
         .with_credential(std::fs::read_to_string({token_file:?})?.trim())"
    ));

    let watch = Arc::new(Watch::new(devices.clone(), address));
    let authorizer = authorizer(token, watch.clone());
    thread::spawn(move || match watch.wait_for_a_stuck_session() {
        Ok(_doors_closed) => {
            log::warn!("a session has outlived its client: restarting to free its memory");
            let error = again.exec();
            log::error!("cannot restart, so that memory stays in use: {error}");
        }
        Err(error) => log::warn!("cannot list connections, so stuck sessions go unseen: {error}"),
    });
    let server = BackendServer::<Miopen>::new(devices).with_authorizer(authorizer);
    server.serve(WebSocketTransport::from_listener(listener))?;
    Ok(ExitCode::SUCCESS)
}

/// Told to stop, Burn's server waits for every connection, even one that never finishes its request.
fn limit_shutdown() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::spawn(move || {
        signals.forever().next();
        thread::sleep(GRACE);
        say("stopped without waiting for the last connections");
        process::exit(0);
    });
    Ok(())
}

fn authorizer(token: TokenAuthorizer, watch: Arc<Watch>) -> impl PeerAuthorizer {
    move |request: AuthorizationRequest<'_>| {
        let (client, device) = (request.client, request.device_index);
        token.authorize(request)?;
        #[allow(irrefutable_let_patterns, reason = "Burn's features decide what transports exist")]
        if let ClientId::WebSocket(address) = client {
            watch.admit(address);
        }
        say(format_args!("admitted {client} for device {device}"));
        Ok(())
    }
}
