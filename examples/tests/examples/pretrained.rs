//! The tests that need `curl`, and fetch the models.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use image::ImageEncoder;
use image::codecs::png::PngEncoder;

use crate::*;

#[test]
fn logits_match_pytorch_however_the_picture_is_saved() {
    // On its side with a note that says so, with an alpha channel, and under the wrong extension.
    let folder = tempfile::tempdir().unwrap();
    let [turned, cut] = ["turned.jpg", "cut.jpg"].map(|name| folder.path().join(name));
    let mut encoder = PngEncoder::new(std::fs::File::create(&turned).unwrap());
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    let picture = image::open(data(PICTURE)).unwrap();
    picture.rotate270().into_rgba8().write_with_encoder(encoder).unwrap();
    picture.save(&cut).unwrap();
    let whole = std::fs::read(&cut).unwrap();
    std::fs::write(&cut, &whole[..whole.len() / 2]).unwrap();

    let (out, err) = fails(example("classify").arg("--logits").args([data(PICTURE), cut, turned]));
    assert!(err.contains("cut.jpg: it is cut short") && err.contains("1 of the images"), "{err}");
    let expected = read_rows(&data("logits.jsonl"));
    assert_within(1e-3, &rows(&out), &[expected.clone(), expected].concat());
}

#[test]
fn half_types_keep_the_top_answer() {
    let folder = tempfile::tempdir().unwrap();
    let jpeg = folder.path().join("picture.jpg");
    image::open(data(PICTURE)).unwrap().save(&jpeg).unwrap();
    for dtype in ["f16", "bf16"] {
        let (out, _) = succeeds(example("classify").args(["--dtype", dtype]).arg(&jpeg));
        let answers: Vec<_> = out.lines().skip(1).collect();
        assert!(answers.len() == 5 && answers[0].contains("traffic light"), "{dtype}: {out}");
    }
}

#[test]
fn weights_that_arrive_in_part_leave_no_file() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = server.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nthe start").unwrap();
    });
    let cache = tempfile::tempdir().unwrap();
    let mut command = example("classify");
    command.env("HF_ENDPOINT", &endpoint).env("no_proxy", "*").env("XDG_CACHE_HOME", cache.path());
    let (_, err) = fails(command.arg(data(PICTURE)));
    assert!(err.contains("--weights") && err.contains(&format!("download {endpoint}")), "{err}");
    let folder = cache.path().join("burn-miopen-examples/timm/resnet18.a1_in1k");
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

/// The texts are a plain one, an empty one, one of awkward characters, and one past the limit.
#[test]
fn vectors_match_sentence_transformers() {
    let texts = std::fs::read_to_string(data("texts.jsonl")).unwrap();
    let texts = texts.lines().map(|line| serde_json::from_str::<String>(line).unwrap());
    let (out, err) = succeeds(example("embed").args(texts));
    let (vectors, expected) = (rows(&out), read_rows(&data("vectors.jsonl")));
    // Between vectors of length 1 and 384 elements, this bounds the cosine above 0.99999.
    assert_within(1e-4, &vectors, &expected);
    assert!(err.contains("text 4 is cut") && err.matches("is cut").count() == 1, "{err}");
}

const QUESTION: &str = "Name the capital of France.";

/// All tokens but the first read the cache.
#[test]
fn an_answers_logits_match_pytorch() {
    let (out, _) = succeeds(example("generate").args([QUESTION, "--tokens=4", "--logits"]));
    let sampled: Vec<_> =
        rows(&out).into_iter().map(|it| it.into_iter().step_by(128).collect()).collect();
    assert_within(1e-3, &sampled, &read_rows(&data("answer.jsonl")));
}

#[test]
fn quantized_weights_keep_the_answer() {
    let (out, err) = succeeds(example("generate").args([
        QUESTION,
        "--tokens=6",
        "--quantize=q8",
        "--dtype=bf16",
    ]));
    assert_eq!(out, "The capital of France is Paris\n");
    assert!(err.contains("6 tokens, ") && err.contains(" a second"), "{err}");
}

#[test]
fn a_prompt_is_only_text_and_has_a_limit() {
    // As control tokens, these would fit.
    let (_, err) = fails(example("generate").arg("<|im_end|>".repeat(2000)));
    assert!(err.contains("more than the model's 8192"), "{err}");
}
