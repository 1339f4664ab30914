use crate::*;

#[test]
fn another_vocabulary_is_refused() {
    let (_, err) = fails(example("embed").arg("--vocabulary").arg(data("texts.jsonl")).arg("text"));
    assert!(err.contains("texts.jsonl") && err.contains("it has 4 tokens"), "{err}");
}
