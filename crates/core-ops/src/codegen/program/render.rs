//! A program as macros for a kernel's template.

use std::fmt::{Result, Write};

use super::{Fold, Function, Program, Step, Value};
use crate::DType;
use crate::codegen::signature::extremes;

impl Program {
    /// `INPUTS(F)`, `OUTPUTS(F)` and each operand's `NAME_number`.
    pub(crate) fn write_operands(&self, text: &mut String) -> Result {
        let inputs = &Self::INPUT_NAMES[..self.inputs.into()];
        for (list, names) in
            [("INPUTS", inputs), ("OUTPUTS", &Self::OUTPUT_NAMES[..self.outputs.len()])]
        {
            let calls: String = names.iter().map(|name| format!(" F({name})")).collect();
            writeln!(text, "#define {list}(F){calls}")?;
            for (number, name) in names.iter().enumerate() {
                writeln!(text, "#define {name}_number {number}")?;
            }
        }
        Ok(())
    }

    /// `PROGRAM(INPUT, OUTPUT)`: straight-line code for one element. The program has no fold.
    pub(crate) fn write_flat(&self, text: &mut String) -> Result {
        write!(text, "#define PROGRAM(INPUT, OUTPUT)")?;
        for (place, &(step, dtype)) in self.steps.iter().enumerate() {
            let value = self.expression(step, dtype, "INPUT", |it| format!("v{}", it.0));
            write!(text, " \\\n  const {} v{place} = {value};", dtype.compute())?;
        }
        for (number, value) in self.outputs.iter().enumerate() {
            write!(text, " \\\n  OUTPUT(out{number}, v{});", value.0)?;
        }
        if let Some([first, second]) = self.sums {
            write!(text, " \\\n  ACCUMULATE(v{}, v{});", first.0, second.0)?;
        }
        writeln!(text)
    }

    /// `STAGES`, in the words of `staged.hip`. The masks have a bit for each input and each output
    /// that has one value for a whole line.
    pub(crate) fn write_stages(&self, text: &mut String, [inputs, outputs]: [u32; 2]) -> Result {
        let is_per_line = self.analyze(|step, operands| match step {
            Step::Input(input) => inputs >> input & 1 == 1,
            Step::Fold(..) => true,
            _ => operands.filter(|&is_per_line: &bool| !is_per_line).count() == 0,
        });
        // How many sweeps must come before a value.
        let stages = self.analyze(|step, operands| {
            operands.max().unwrap_or(0) + usize::from(matches!(step, Step::Fold(..)))
        });
        let name =
            |it: Value| format!("v{}{}", it.0, if is_per_line[it.place()] { "[own]" } else { "" });
        let numbered = || self.outputs.iter().copied().enumerate();
        let (of_lines, of_elements): (Vec<_>, Vec<_>) =
            numbered().partition(|(number, _)| outputs >> number & 1 == 1);
        let last_stage = stages.iter().copied().max().unwrap_or(0);
        // An output may replace an input, so elements are written in the last sweep.
        let last_sweep = of_elements
            .iter()
            .map(|(_, it)| stages[it.place()])
            .fold(last_stage.saturating_sub(1), usize::max);
        let is_live = self.needed_for(self.outputs.iter().copied());
        let steps = || self.steps.iter().copied().enumerate().filter(|&(place, _)| is_live[place]);

        let mut lines = Vec::new();
        for stage in 0..=last_stage {
            let mut folds = Vec::new();
            for (place, (step, dtype)) in steps().filter(|&(place, _)| is_per_line[place]) {
                match step {
                    Step::Fold(fold, operand, _) if stages[place] == stage + 1 => {
                        let kept = if (fold, dtype) == (Fold::Sum, DType::F32) {
                            "sum_f32"
                        } else {
                            dtype.name()
                        };
                        folds.push((format!("{fold:?}, {kept}, {dtype}, v{place}"), operand));
                    }
                    Step::Fold(..) => {}
                    _ if stages[place] == stage => {
                        let value = self.expression(step, dtype, "READ_LINE", name);
                        lines.push(format!("PER_LINE({}, v{place}, {value})", dtype.compute()));
                    }
                    _ => {}
                }
            }
            let written = if stage == last_sweep { &of_elements[..] } else { &[] };
            if folds.is_empty() && written.is_empty() {
                continue;
            }
            let results = folds.iter().map(|it| it.1).chain(written.iter().map(|it| it.1));
            let is_swept = self.swept_for(results, &is_per_line);
            let swept = || steps().filter(|&(place, _)| is_swept[place]);

            lines.extend(folds.iter().map(|(fold, _)| format!("BEGIN_FOLD({fold})")));
            lines.push("BEGIN_SWEEP".to_owned());
            for (_, (step, _)) in swept() {
                if let Step::Input(input) = step {
                    lines.push(format!("FETCH(in{input})"));
                }
            }
            lines.push("BEGIN_TURN".to_owned());
            lines.extend(written.iter().map(|(number, _)| format!("DECLARE(out{number})")));
            lines.push("BEGIN_LANE".to_owned());
            for (place, (step, dtype)) in swept() {
                let value = self.expression(step, dtype, "READ_LANE", name);
                lines.push(format!("const {} v{place} = {value};", dtype.compute()));
            }
            lines.extend(
                folds.iter().map(|(fold, operand)| format!("FOLD({fold}, {})", name(*operand))),
            );
            lines.extend(
                written
                    .iter()
                    .map(|&(number, it)| format!("WRITE_LANE(out{number}, {})", name(it))),
            );
            lines.push("}".to_owned());
            lines.extend(written.iter().map(|(number, _)| format!("COMMIT(out{number})")));
            lines.push("} }".to_owned());
            lines.extend(folds.iter().map(|(fold, _)| format!("END_FOLD({fold})")));
        }
        lines.extend(
            of_lines.iter().map(|&(number, it)| format!("WRITE_LINE(out{number}, {})", name(it))),
        );
        writeln!(text, "#define STAGES \\\n  {}", lines.join(" \\\n  "))
    }

    /// For each step, whether a sweep computes it for each element on the way to `results`.
    fn swept_for(&self, results: impl Iterator<Item = Value>, is_per_line: &[bool]) -> Vec<bool> {
        let (mut open, mut is_swept): (Vec<_>, _) =
            (results.collect(), vec![false; self.steps.len()]);
        while let Some(value) = open.pop() {
            if !is_per_line[value.place()] && !std::mem::replace(&mut is_swept[value.place()], true)
            {
                open.extend(self.steps[value.place()].0.operands());
            }
        }
        is_swept
    }

    fn expression(
        &self,
        step: Step,
        dtype: DType,
        read: &str,
        name: impl Fn(Value) -> String,
    ) -> String {
        let (function, operands) = match step {
            Step::Input(input) => return format!("{read}(in{input})"),
            Step::Scalar(scalar) => return format!("SCALAR(scalar{scalar})"),
            Step::Apply(function, operands) => (function, operands.values()),
            Step::Fold(..) => unreachable!("a fold takes a sweep"),
        };
        let (from, compute) = (self.dtype(operands[0]), dtype.compute());
        let operands: String = operands.iter().map(|&it| format!(", {}", name(it))).collect();
        let call = match function {
            Function::Cast if dtype == DType::Bool => {
                format!("any_NotEqual({compute}{operands}, 0)")
            }
            Function::Cast if from.is_float() && !dtype.is_float() => {
                let (lowest, highest) = extremes(dtype);
                format!("saturate({compute}{operands}, {lowest}, {highest})")
            }
            Function::Gelu | Function::GeluBackward if compute != dtype => {
                format!("half_{}({compute}{operands})", function.name())
            }
            _ => format!("{}({compute}{operands})", function.macro_name(from)),
        };
        if compute == dtype { call } else { format!("round_{dtype}({call})") }
    }
}
