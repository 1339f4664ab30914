//! Checks that imports point one way.

use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&[&str]; 7] = [
    &["base"],
    &["hal"],
    &["codegen"],
    &["store"],
    &["diagnostics"],
    &["runtime"],
    &["select", "ops"],
];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// The layer of a folder, or of what the crate's root exports under this name.
fn layer_of(name: &str) -> Option<usize> {
    let of_folder = |name| LAYERS.iter().position(|folders| folders.contains(&name));
    let mut exports = include_str!("lib.rs").lines().filter_map(|it| it.strip_prefix("pub use "));
    of_folder(name).or_else(|| {
        of_folder(words(exports.find(|it| words(it).any(|word| word == name))?).next()?)
    })
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|it| it.unwrap().path());
    let files = entries.flat_map(|it| if it.is_dir() { sources(&it) } else { vec![it] });
    files.filter(|it| it.extension() == Some("rs".as_ref())).collect()
}

#[test]
fn no_folder_imports_from_a_layer_above_it() {
    assert_eq!([layer_of("Tensor"), layer_of("DType")], [layer_of("runtime"), Some(0)]);
    for folder in LAYERS.concat() {
        for file in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder)) {
            let text = std::fs::read_to_string(&file).unwrap();
            let code = text
                .lines()
                .take_while(|&it| it != "mod tests {")
                .filter(|it| !it.trim_start().starts_with("//"));
            for path in code.collect::<String>().split("crate::").skip(1) {
                let list = path.strip_prefix('{').and_then(|it| it.split('}').next());
                for name in words(list.unwrap_or_else(|| words(path).next().unwrap())) {
                    assert!(layer_of(name) <= layer_of(folder), "{file:?} imports {name}");
                }
            }
        }
    }
}
