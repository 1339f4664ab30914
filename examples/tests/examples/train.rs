use std::net::TcpListener;

use burn_miopen::Platform;

use crate::*;

fn train(batches: usize) -> Command {
    let mut command = example("train");
    command.args(["--epochs=1".to_owned(), format!("--batches={batches}")]);
    command
}

fn first_loss(out: &str) -> f64 {
    out.split_once("loss ").expect(out).1.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn mixed_precision_starts_from_the_loss_of_f32() {
    let plain = first_loss(&succeeds(&mut train(1)).0);
    for half in ["bf16", "f16"] {
        let (out, _) = succeeds(train(1).args(["--mixed", half]));
        assert!((first_loss(&out) - plain).abs() < 0.02, "{plain}, and in {half}:\n{out}");
        assert!(!out.contains("on host") || out.contains("fallbacks: 0"), "{out}");
    }
    let (_, err) = fails(train(1).args(["--mixed=bf16", "--device=flex"]));
    assert!(err.contains("--mixed needs --device miopen"), "{err}");
}

#[test]
fn a_launcher_starts_it_on_two_gpus_and_only_rank_0_reports_and_saves() {
    let (folder, free) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = free.local_addr().unwrap().port();
    drop(free);
    let rank = |rank: &str| {
        let mut command = train(2);
        command.arg("--save").arg(folder.path().join(format!("{rank}.bpk")));
        command.envs([("WORLD_SIZE", "2"), ("RANK", rank), ("LOCAL_RANK", rank)]);
        command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", (port - 1).to_string());
        // NCCL takes two ranks on one GPU only if they seem to be on two machines.
        command.env("NCCL_HOSTID", rank);
        command
    };
    if burn_miopen::info(&burn_miopen::device(0)).platform == Platform::Host {
        let (_, err) = fails(&mut rank("0"));
        return assert!(err.contains("a world of 2 ranks needs GPUs"), "{err}");
    }
    let [first, second] = std::thread::scope(|scope| {
        let ranks = ["0", "1"].map(|it| scope.spawn(move || succeeds(&mut rank(it)).0));
        ranks.map(|it| it.join().unwrap())
    });
    assert!(first.contains("device: 2 of") && first.contains("batch 1/1: loss"), "{first}");
    assert_eq!(second, "");
    assert_eq!(["0.bpk", "1.bpk"].map(|it| folder.path().join(it).exists()), [true, false]);
}
