//! `version_1.json` is what users have. Never change it: a release must read it as it is.

use super::*;

const JSON: &str = include_str!("version_1.json");

fn sample() -> Explanation {
    Explanation::from_bytes(JSON.as_bytes()).unwrap()
}

#[test]
fn version_1_is_read_and_shown_as_text() {
    let expected = r#"input %0 f32[1, 2, 6, 6]
input %1 f32[3, 2, 1, 1]
0. conv, Exp
   vendor call: convolution forward
   %2 f32[1, 3, 6, 6] <- %0 %1
   why: the engine "a\N &lt;" declines: no
1. conv, Exp
   kernel: elementwise
   %3 f32[1, 3, 6, 6] <- %2
"#;
    assert_eq!(sample().to_string(), expected);
}

#[test]
fn graphviz_gets_each_edge_and_users_text_as_text() {
    let dot = sample().to_dot();
    let edges: Vec<_> = dot.lines().filter_map(|line| line.split_once(" [label=\"f32")).collect();
    let edges: Vec<_> = edges.iter().map(|(edge, _)| edge.trim()).collect();
    assert_eq!(edges, ["input0 -> node0", "input1 -> node0", "node0 -> node1"]);
    assert!(dot.contains(r#"\lthe engine \"a\\N &amp;lt;\" declines: no\l", fillcolor"#), "{dot}");
}

#[test]
fn its_plans_can_be_imported_from_either_form() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph");
    for bytes in [sample().to_json().into_bytes(), sample().to_binary()] {
        std::fs::write(&path, bytes).unwrap();
        let archive = Archive::read(&path).unwrap();
        assert_eq!(archive.targets[0].plans[0].choice.as_ref().unwrap().id, 85);
    }
}

#[test]
fn a_file_that_is_no_graph_is_refused_with_its_cause() {
    for (from, to, cause) in [
        ("\"inputs\": [2]", "\"inputs\": [4]", "value 4 of node 1 does not exist"),
        ("\"inputs\": [0, 1]", "\"inputs\": [3]", "value 3 of node 1 was read or written before"),
        ("\"outputs\": [3]", "\"outputs\": [2]", "value 2 of node 1 was read or written before"),
        ("elementwise", "a\\nb", "node 1 has a control character"),
        ("hip gfx1030", "", "target 1 has a text of 0 bytes"),
        ("\"kernel\"", "\"magic\"", "unknown variant `magic`"),
        ("\"version\": 1,\n    ", "\"version\": 2,\n    ", "version 2"),
        ("burn-miopen graph", "burn-miopen plans", "\"burn-miopen graph\" is needed"),
    ] {
        let error = Explanation::from_bytes(JSON.replace(from, to).as_bytes()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
