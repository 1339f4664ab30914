use crate::*;

#[test]
fn a_wrong_weights_file_is_named() {
    let safetensors = |name: &str| {
        let header = format!(r#"{{"{name}":{{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}}}"#);
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 4]].concat()
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    for (contents, cause) in [
        (b"<html>Not found</html>".to_vec(), "as safetensors"),
        (safetensors("fc.bias"), "Shape mismatch for 'fc.bias'"),
        (safetensors("other"), "it lacks"),
    ] {
        std::fs::write(&path, contents).unwrap();
        let (_, err) = fails(example("classify").arg("--weights").arg(&path).arg(data(PICTURE)));
        assert!(err.contains(path.to_str().unwrap()) && err.contains(cause), "{err}");
    }
}
