//! Starting, stopping, and who is let in.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use burn_remote::{ConnectError, HostSpec, RemoteBackend as Remote};

use crate::layer::{read, seeded};
use crate::server::{Process, command, connect, serve};

#[test]
fn only_a_client_with_the_token_is_let_in() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "open sesame\r\n").unwrap();
    let (_server, url) = serve(&["--token-file", file.path().to_str().unwrap()]);
    let presenting = |token: &str| HostSpec::websocket(&url).with_credential(token);
    for wrong in ["", "open sesam", "open sesame\r\n"] {
        assert!(matches!(presenting(wrong).connect(0), Err(ConnectError::Unauthorized)), "{wrong}");
    }
    let device = presenting("open sesame").connect(0).unwrap();
    assert_eq!(read::<Remote>(seeded::<Remote>(&[3], &device)).len(), 3);
    assert!(matches!(
        presenting("open sesame").connect(99),
        Err(ConnectError::NoSuchDevice { .. })
    ));
}

#[test]
fn with_no_option_it_makes_a_private_token_and_prints_how_to_present_it() {
    let (mut server, url) = serve(&[]);
    let line = server.after("a client needs: ");
    let file = line.split('"').nth(3).unwrap();
    assert_eq!(std::fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    let token = std::fs::read_to_string(file).unwrap();
    assert!(line.contains(&url) && !line.contains(token.trim()), "{line}");
    assert!(matches!(HostSpec::websocket(&url).connect(0), Err(ConnectError::Unauthorized)));
    let device = HostSpec::websocket(&url).with_credential(token.trim()).connect(0).unwrap();
    assert_eq!(read::<Remote>(seeded::<Remote>(&[3], &device)).len(), 3);
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let (_server, url) = serve(&[]);
    let taken = url.strip_prefix("ws://").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let absent = format!("--token-file={}/absent", folder.path().display());
    for (listen, options, cause) in [
        (taken, &[][..], "cannot listen on 127.0.0.1"),
        ("127.0.0.1:0", &["--device=99"], "there is no device 99"),
        ("127.0.0.1:0", &[&*absent], "no token in"),
    ] {
        let mut server = Process::start(&mut command(listen, options));
        assert!(server.after("error: ").contains(cause), "{cause}");
        assert_eq!(server.child.wait().unwrap().code(), Some(1));
    }
}

#[test]
fn it_stops_cleanly_on_a_signal_while_a_client_is_connected() {
    let (mut server, url) = serve(&[]);
    let held = seeded::<Remote>(&[3], &connect(&url, 0));
    read::<Remote>(held.clone());
    let signal = format!("kill -TERM {}", server.child.id());
    assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
}
