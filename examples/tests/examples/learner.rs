use std::process::Stdio;
use std::time::Duration;

use burn_miopen::Platform;

use crate::*;

/// Every test has batches of one size, so MIOpen compiles for one set of shapes.
const BATCH: usize = 4;

/// With one batch an epoch, neither the shuffle nor the workers' order changes a step.
fn learner(run: &Path, device: &str, batches: usize, epochs: usize) -> Command {
    let mut command = example("learner");
    command.arg("--run").arg(run).arg("--logits").arg(run.join("logits"));
    command.args([format!("--device={device}"), format!("--epochs={epochs}")]);
    command.args([format!("--batch-size={BATCH}"), format!("--images={}", batches * BATCH)]);
    command
}

fn logits(run: &Path) -> Vec<Vec<f64>> {
    read_rows(&run.join("logits"))
}

#[test]
fn a_killed_run_resumes_to_the_result_of_an_unbroken_one() {
    let [killed, unbroken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let file =
        |name: &str, epoch: usize| killed.path().join(format!("checkpoint/{name}-{epoch}.bpk"));
    let whole = |epoch| ["model", "optim", "scheduler"].iter().all(|it| file(it, epoch).exists());
    let last = || (1..1000).rfind(|&epoch| whole(epoch));
    let mut run = learner(killed.path(), "miopen", 1, 999).stdout(Stdio::null()).spawn().unwrap();
    while last().is_none() {
        assert_eq!(run.try_wait().unwrap(), None, "it ended by itself");
        std::thread::sleep(Duration::from_millis(5));
    }
    run.kill().unwrap();
    run.wait().unwrap();

    // As if the kill had come between the files of the next checkpoint.
    let epoch = last().unwrap();
    std::fs::copy(file("model", epoch), file("model", epoch + 1)).unwrap();
    let _ = std::fs::remove_file(file("optim", epoch + 1));
    let (out, _) = succeeds(&mut learner(killed.path(), "miopen", 1, epoch + 2));
    assert!(out.contains(&format!("resuming after epoch {epoch},")), "{out}");
    succeeds(&mut learner(unbroken.path(), "miopen", 1, epoch + 2));
    assert_within(1e-4, &logits(killed.path()), &logits(unbroken.path()));

    std::fs::write(file("optim", epoch + 2), "damaged").unwrap();
    let (_, err) = fails(&mut learner(killed.path(), "miopen", 1, epoch + 3));
    assert!(err.contains(&format!("optim-{}.bpk", epoch + 2)), "{err}");
}

#[test]
fn a_checkpoint_opens_on_flex_and_the_other_way_round() {
    let run = tempfile::tempdir().unwrap();
    let mut trained = Vec::new();
    for (epoch, trainer, reader) in [(1, "miopen", "flex"), (2, "flex", "miopen")] {
        succeeds(&mut learner(run.path(), trainer, 1, epoch));
        trained.push(logits(run.path()));
        std::fs::remove_file(run.path().join("logits")).unwrap();
        succeeds(&mut learner(run.path(), reader, 1, epoch));
        assert_within(1e-4, &logits(run.path()), &trained[epoch - 1]);
    }
    assert!((trained[0][0][0] - trained[1][0][0]).abs() > 1e-3, "Flex did not train: {trained:?}");
}

#[test]
fn evaluation_fuses_and_later_epochs_build_nothing() {
    const BATCHES: u64 = 3;
    let run = tempfile::tempdir().unwrap();
    let mut command = learner(run.path(), "miopen", BATCHES as usize, 3);
    let (out, _) = succeeds(command.env("BURN_MIOPEN_CACHE_DIR", run.path().join("cache")));
    let row = |name: &str| -> [u64; 5] {
        let line = out.lines().find_map(|line| line.strip_prefix(name)).expect(&out);
        let counts: Vec<_> = line.split_whitespace().map(|it| it.parse().unwrap()).collect();
        counts.try_into().unwrap()
    };
    let [plans, kernels, ..] = row("epoch 1");
    assert!(plans > 0 && kernels > 0, "{out}");
    // A pattern that the first epoch met only once gets its fusion plan in the second.
    for stretch in ["epoch 3", "evaluation"] {
        assert_eq!(row(stretch)[..2], [0, 0], "{out}");
    }

    let [.., fusion_plans, launches, fallbacks] = row("evaluation");
    let info = burn_miopen::info(&burn_miopen::device(0));
    if info.platform == Platform::Host {
        // Each of six convolutions is unfolded, and all that follows it is one kernel.
        assert!(launches <= BATCHES * (6 * 3 + 1), "{out}");
    } else {
        // At most one kernel follows each convolution, and one adds the last bias.
        assert!(launches + fusion_plans <= BATCHES * (6 + 1), "{out}");
    }
    if info.architecture == "gfx1030" {
        // The four layers without a residual are plans. So are their norms in training, both ways.
        assert_eq!((fusion_plans, fallbacks), (BATCHES * 4, 0), "{out}");
        let [.., fusion_plans, _, fallbacks] = row("epoch 2");
        assert_eq!((fusion_plans, fallbacks), (BATCHES * (4 + 2 * 4), 0), "{out}");
    }
}
