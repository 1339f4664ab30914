//! A client that is killed leaves no memory behind, and one that stalls keeps no server alive.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use burn_backend::ops::{ConvOptions, FloatTensorOps, ModuleOps};
use burn_remote::RemoteBackend as Remote;

use crate::client::{self, wait_to_be_killed};
use crate::layer::{read, seeded};
use crate::server::{connect, serve};

const EMPTY: &str = "0 bytes in use, 0 reserved";

#[test]
fn its_tensors_and_its_pending_work_go_back_to_the_driver() {
    if let Some(url) = client::url() {
        let held = seeded::<Remote>(&[1 << 19], &connect(&url, 0));
        read::<Remote>(Remote::float_sum(held.clone()));
        let _pending = (0..50).fold(held.clone(), |sum, _| Remote::float_add(sum, held.clone()));
        wait_to_be_killed("");
    }
    let (mut server, url) = serve(&["--device=0"]);
    for _ in 0..2 {
        drop(client::start(&url).0);
        assert_eq!(server.after("is idle: "), EMPTY);
    }
}

#[test]
fn so_do_those_of_a_session_that_waits_for_a_move() {
    if let Some(url) = client::url() {
        let [from, to] = [0, 1].map(|index| connect(&url, index));
        let held = seeded::<Remote>(&[1 << 19], &to);
        read::<Remote>(Remote::float_sum(held.clone()));
        // These channels end the sending session before it offers the tensor, as a death can.
        let [x, weight] = [2, 3].map(|channels| seeded::<Remote>(&[1, channels, 1, 1], &from));
        let never = Remote::conv2d(x, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
        let awaited = Remote::float_to_device(never, &to);
        // So much work behind it that the server stops reading, and never sees the connection end.
        let _behind = (0..500).fold(awaited, |it, _| Remote::float_neg(it));
        let _last = Remote::float_to_device(held, &from);
        wait_to_be_killed("");
    }
    let (mut server, url) = serve(&["--device=0", "--device=0"]);
    let client = client::start(&url).0;
    server.after("a task panicked");
    drop(client);
    server.after("restarting to free its memory");
    assert!(server.after("listening on ").starts_with(&url));
    assert_eq!(read::<Remote>(seeded::<Remote>(&[3], &connect(&url, 1))).len(), 3);
}

#[test]
fn another_client_that_only_rests_keeps_its_tensors() {
    if let Some(url) = client::url() {
        read::<Remote>(seeded::<Remote>(&[3], &connect(&url, 0)));
        wait_to_be_killed("");
    }
    let (_server, url) = serve(&["--device=0"]);
    let kept = seeded::<Remote>(&[5], &connect(&url, 0));
    let before = read::<Remote>(kept.clone());
    drop(client::start(&url));
    // Longer than the server bears with a session that has no client.
    std::thread::sleep(std::time::Duration::from_secs(12));
    assert_eq!(read::<Remote>(kept), before);
}

#[test]
fn the_server_stops_although_a_request_is_half_sent() {
    let (mut server, url) = serve(&["--device=0"]);
    let mut stalled = TcpStream::connect(url.trim_start_matches("ws://")).unwrap();
    stalled.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n").unwrap();
    // Connections are accepted in order, so the server has the stalled one after this.
    read::<Remote>(seeded::<Remote>(&[3], &connect(&url, 0)));
    let kill = format!("kill -TERM {}", server.child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    server.after("stopped without waiting");
    assert!(server.child.wait().unwrap().success());
}
