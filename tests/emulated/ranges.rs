//! ROCTX ranges, on a stand-in that prints them.

use std::process::Command;

use burn::tensor::Tensor;

use crate::child::{is_child, rerun};
use crate::harness::miopen;

const STAND_IN: &str = r#"#include <stdio.h>
    int roctxRangePushA(const char *name) { return fprintf(stderr, "[%s", name); }
    int roctxRangePop(void) { return fprintf(stderr, "]"); }"#;

#[test]
fn each_traced_launch_is_a_range() {
    if is_child() {
        return drop(Tensor::<1>::from_floats([1.0], &miopen()).exp().into_data());
    }
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name).into_os_string().into_string().unwrap();
    std::fs::write(file("roctx.c"), STAND_IN).unwrap();
    let arguments = ["-shared", "-fPIC", &file("roctx.c"), "-o", &file("libroctx64.so.4")];
    assert!(Command::new("cc").args(arguments).status().unwrap().success());
    let ours = std::env::var("BURN_MIOPEN_LIBRARY_PATH").unwrap_or_default();
    let libraries = ("BURN_MIOPEN_LIBRARY_PATH", &*format!("{ours}:{}", folder.path().display()));
    let range = "[horizontal (Exp)]";
    assert!(rerun(&[libraries, ("BURN_MIOPEN_TRACE", &file("trace.json"))]).contains(range));
    assert!(!rerun(&[libraries]).contains(range));
}
