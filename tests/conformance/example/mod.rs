//! The training example's model and data reader.

#[path = "../../../examples/train/dataset.rs"]
mod dataset;
#[path = "../../../examples/train/model.rs"]
mod model;

use std::path::{Path, PathBuf};

use burn::module::Module;
use burn::optim::GradientsParams;
use burn::tensor::{Device, TensorData};
use dataset::Dataset;
use model::Model;

use crate::harness::*;

/// The shipped sample, or its copy where this binary was carried to another machine.
fn sample() -> PathBuf {
    let here = Path::new("examples/train/data");
    if here.exists() { here.into() } else { Path::new(env!("CARGO_MANIFEST_DIR")).join(here) }
}

/// The losses of three steps from `start`, and then the logits of the trained model.
fn trajectory(start: &Model, device: &Device) -> (Vec<f64>, TensorData) {
    let (set, training) = (Dataset::read(&sample(), "train").unwrap(), device.clone().autodiff());
    let mut model = Model::new(&training).load_record(start.clone().into_record());
    let (mut optimizer, mut losses) = (model::optimizer(), Vec::new());
    let indices: Vec<_> = (0..set.len()).collect();
    for indices in indices.chunks(16).take(3) {
        let (images, labels) = set.batch(indices, &training);
        let loss = model.loss(images, labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(model::LEARNING_RATE, model, gradients);
        losses.push(loss.inner());
    }
    let logits = model.valid().forward(set.batch(&indices[100..116], device).0);
    (losses.into_iter().map(|loss| loss.into_scalar()).collect(), logits.into_data())
}

fn assert_follows_flex(device: &Device) {
    let flex = Device::flex();
    flex.seed(1);
    let start = Model::new(&flex);
    let (expected, expected_logits) = trajectory(&start, &flex);
    let (losses, logits) = trajectory(&start, device);
    let pairs = losses.iter().copied().zip(expected.iter().copied());
    assert!(
        expected[0] != expected[2]
            && pairs.into_iter().all(|(got, want)| (got - want).abs() < 1e-3),
        "{losses:?}, Flex {expected:?}"
    );
    // A bias before a batch norm has a gradient of pure rounding noise, which Adam scales up to
    // whole steps. Training cancels such a bias; evaluation does not.
    let pairs = numbers(&logits).into_iter().zip(numbers(&expected_logits));
    assert!(
        pairs.into_iter().all(|(got, want)| (got - want).abs() < 2e-2),
        "{logits}, Flex {expected_logits}"
    );
}

#[test]
fn default_settings_give_the_losses_of_flex_from_the_same_weights() {
    assert_follows_flex(&miopen());
}

#[test]
fn training_runs_on_the_vendor_and_follows_flex() {
    let device = private(untuned);
    assert_follows_flex(&device);
    let stats = burn_miopen::stats(&device);
    let calls = &stats.vendor_calls;
    assert!(calls.matmul >= 20, "{stats}");
    if platform() != Platform::Host {
        assert_eq!(
            (calls.convolution_backward_data, calls.convolution_backward_weight),
            (3, 6),
            "{stats}"
        );

        // Two layers: three steps with a norm in each direction, and one evaluation.
        let norms =
            calls.batch_norm_training + calls.batch_norm_backward + calls.batch_norm_inference;
        assert!(calls.convolution_forward + stats.fusion_plans >= 8, "{stats}");
        assert!(calls.convolution_forward >= 6 && norms + stats.fusion_plans >= 12, "{stats}");
    }
    if burn_miopen::info(&device).architecture == "gfx1030" {
        // MIOpen's fused gradient is wrong on the first layer's 28×28 planes.
        let refused: Vec<_> = stats.fallbacks.iter().map(|it| (it.op, it.count)).collect();
        assert_eq!(refused, [("fused batch norm backward", 3)], "{stats}");
        assert_eq!((stats.fusion_plans, calls.batch_norm_backward), (6 + 3 + 2, 3), "{stats}");
    }
}

#[test]
fn deterministic_training_repeats_its_bits() {
    let start = Model::new(&Device::flex());
    let run = || trajectory(&start, &private(|settings| settings.plans.deterministic = true));
    let ((losses, logits), (losses_again, logits_again)) = (run(), run());
    assert!(losses[0] != losses[2] && losses == losses_again, "{losses:?}, then {losses_again:?}");
    assert_eq!(logits.as_bytes(), logits_again.as_bytes());
}

#[test]
fn a_missing_or_damaged_data_file_is_named() {
    const IMAGES: &str = "t10k-images-idx3-ubyte.gz";
    const LABELS: &str = "t10k-labels-idx1-ubyte.gz";
    let folder = tempfile::tempdir().unwrap();
    let read_with = |name: &str, contents: Option<&[u8]>| {
        for file in [IMAGES, LABELS] {
            std::fs::write(folder.path().join(file), std::fs::read(sample().join(file)).unwrap())
                .unwrap();
        }
        let path = folder.path().join(name);
        contents
            .map_or_else(|| std::fs::remove_file(&path), |bytes| std::fs::write(&path, bytes))
            .unwrap();
        Dataset::read(folder.path(), "t10k")
    };
    let labels =
        |count: u32, labels: &[u8]| [&[0, 0, 8, 1], &count.to_be_bytes()[..], labels].concat();
    assert_eq!(read_with(LABELS, Some(&labels(1000, &[9; 1000]))).unwrap().len(), 1000, "unpacked");

    let images = std::fs::read(sample().join(IMAGES)).unwrap();
    let mut bad_checksum = images.clone();
    bad_checksum[images.len() - 6] ^= 1;
    let damages: [(&str, Option<&[u8]>, &str); 10] = [
        (IMAGES, None, "cannot find"),
        (IMAGES, Some(&[]), "no IDX header"),
        (IMAGES, Some(b"<html>Not found</html>"), "not an IDX file"),
        (IMAGES, Some(&images[..images.len() / 2]), "cannot read"),
        (IMAGES, Some(&bad_checksum), "checksum"),
        (LABELS, Some(&labels(u32::MAX, &[])), "claims 4294967295 items"),
        (LABELS, Some(&labels(1000, &[0; 999])), "ends after 999 of 1000"),
        (LABELS, Some(&labels(1000, &[0; 1001])), "more than the 1000"),
        (LABELS, Some(&labels(5, &[0; 5])), "has 5 labels"),
        (LABELS, Some(&labels(1000, &[10; 1000])), "label 0 is 10"),
    ];
    for (name, contents, cause) in damages {
        let error = read_with(name, contents).err().expect(cause);
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}
