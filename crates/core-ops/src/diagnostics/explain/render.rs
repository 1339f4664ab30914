//! An explanation as text, and for Graphviz.

use std::fmt;

use super::{Explanation, Node, Route, Value};

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FusionPlan => "fusion plan",
            Self::Vendor => "vendor call",
            Self::Engine => "engine",
            Self::Kernel => "kernel",
            Self::Replay => "replay",
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |&value: &usize| format!("%{value} {}", self.values()[value]);
        self.sources().iter().try_for_each(|value| writeln!(f, "input {}", typed(value)))?;
        for (number, node) in self.nodes().iter().enumerate() {
            writeln!(f, "{number}. {}", node.operations.join(", "))?;
            writeln!(f, "   {}: {}", node.route, node.name)?;
            if !node.outputs.is_empty() {
                let outputs: Vec<_> = node.outputs.iter().map(typed).collect();
                let inputs: String = node.inputs.iter().map(|it| format!(" %{it}")).collect();
                writeln!(f, "   {} <-{inputs}", outputs.join(", "))?;
            }
            node.reasons.iter().try_for_each(|reason| writeln!(f, "   why: {reason}"))?;
        }
        Ok(())
    }
}

impl Explanation {
    /// The graph in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        let values = self.values();
        let mut tails: Vec<_> = (0..values.len()).map(|value| format!("input{value}")).collect();
        let mut lines = vec!["node [shape=box, style=filled];".to_owned()];
        for value in self.sources() {
            lines.push(format!("input{value} [label=\"%{value}\", shape=oval, style=solid];"));
        }
        for (number, node) in self.nodes().iter().enumerate() {
            let (label, color) = (label(node), color(node.route));
            lines.push(format!("node{number} [label=\"{label}\", fillcolor={color}];"));
            for &value in &node.inputs {
                let label = escape(&values[value].to_string());
                lines.push(format!("{} -> node{number} [label=\"{label}\"];", tails[value]));
            }
            node.outputs.iter().for_each(|&value| tails[value] = format!("node{number}"));
        }
        format!("digraph {{\n  {}\n}}\n", lines.join("\n  "))
    }

    /// The values that no node writes.
    fn sources(&self) -> Vec<usize> {
        let mut is_written = vec![false; self.values().len()];
        self.nodes().iter().flat_map(|node| &node.outputs).for_each(|&it| is_written[it] = true);
        (0..is_written.len()).filter(|&value| !is_written[value]).collect()
    }
}

fn label(node: &Node) -> String {
    let head = [node.operations.join(", "), format!("{}: {}", node.route, node.name)];
    head.iter().chain(&node.reasons).map(|line| escape(line) + "\\l").collect()
}

fn color(route: Route) -> &'static str {
    match route {
        Route::FusionPlan => "palegreen",
        Route::Vendor => "lightblue",
        Route::Engine => "plum",
        Route::Kernel => "wheat",
        Route::Replay => "lightgray",
    }
}

/// Graphviz reads backslashes and HTML's entities in any label.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
