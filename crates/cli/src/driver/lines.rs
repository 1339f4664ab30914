//! Finds the commands in a file of lines from scripts, logs and bug reports.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::job::Kind;

const MOST_FILE_BYTES: u64 = 256 << 20;
const MOST_LINE_BYTES: usize = 64 << 10;

/// The text of a file, or of stdin for `-`.
pub fn read(path: &Path) -> Result<String> {
    let too_large = || anyhow!("it is over the limit of {} MiB", MOST_FILE_BYTES >> 20);
    let read = || {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            let file = File::open(path)?;
            ensure!(file.metadata()?.len() <= MOST_FILE_BYTES, too_large());
            Box::new(file)
        };
        let mut bytes = Vec::new();
        source.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_FILE_BYTES, too_large());
        // A byte order mark overrides UTF-8. PowerShell redirects a log as UTF-16.
        Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Each command's first line, counted from 1, and its words from the kind on.
pub fn commands(text: &str) -> impl Iterator<Item = (usize, Result<Vec<String>>)> {
    let mut lines = text.lines().map(str::trim).zip(1..);
    let joined = std::iter::from_fn(move || {
        let (first, number) = lines.next()?;
        let (mut line, mut last) = (first.to_owned(), first);
        while is_continued(last) {
            last = lines.next().map_or("", |(next, _)| next);
            line.pop();
            line.push(' ');
            line.push_str(last);
        }
        Some((number, line))
    });
    joined.filter_map(|(number, line)| Some((number, words(&line).transpose()?)))
}

/// A comment or a line of the log must not swallow the command below it.
fn is_continued(line: &str) -> bool {
    line.ends_with('\\') && !parts(line).any(|part| is_comment(part) || is_logged(part))
}

/// Files that were joined keep their byte order marks, and web pages bring odd spaces.
fn parts(line: &str) -> impl Iterator<Item = &str> {
    line.split(|it: char| it.is_whitespace() || it == '\u{feff}').filter(|it| !it.is_empty())
}

fn is_comment(part: &str) -> bool {
    part.starts_with('#') || part.starts_with("//")
}

fn is_logged(part: &str) -> bool {
    part.starts_with("MIOpen(") || part == "MIOpen:"
}

/// `None` for a line that holds no command.
fn words(line: &str) -> Result<Option<Vec<String>>> {
    ensure!(line.len() <= MOST_LINE_BYTES, "it is over the limit of {} KiB", MOST_LINE_BYTES >> 10);
    let parts: Vec<_> = parts(line).take_while(|it| !is_comment(it)).collect();
    let program = parts.iter().position(|part| is_program(part));
    if parts.is_empty() || program.is_none() && parts.iter().copied().any(is_logged) {
        let is_cut = parts.windows(2).any(|it| it[0] == "Command" && it[1].starts_with("[LogCmd"));
        ensure!(!is_cut, "MIOpen logged a command here, but the word MIOpenDriver is missing");
        return Ok(None);
    }
    let start = match program {
        Some(program) => program + 1,
        None => parts.iter().take_while(|part| assignment(part).is_some()).count(),
    };
    if let Some(kind) = parts[..start].iter().find(|part| Kind::find(part).is_some()) {
        bail!("{kind} stands before MIOpenDriver: give each command a line of its own");
    }
    for (name, value) in parts[..start].iter().filter_map(|part| assignment(part)) {
        let only_logs = name.starts_with("MIOPEN_ENABLE_LOGGING") || name == "MIOPEN_LOG_LEVEL";
        if !only_logs && std::env::var_os(name).is_none_or(|set| set != value) {
            bail!("{name} cannot be set for one line: set it to {value} for the whole command");
        }
    }
    shlex::split(&parts[start..].join(" ")).context("a quote is not closed").map(Some)
}

pub fn is_program(word: &str) -> bool {
    let word = word.trim_end_matches(['"', '\'']);
    word.strip_suffix(".exe").unwrap_or(word).ends_with("MIOpenDriver")
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    let is_variable = name.contains('_')
        && name.chars().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_');
    is_variable.then(|| (name, value.trim_matches(['"', '\''])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_stands_before_the_kind_is_passed_over() {
        for line in [
            "conv -# 2",
            "\t./bin/MIOpenDriver  conv\u{a0}'-#' \"2\"  # it's the stem",
            r#""C:\Program Files\AMD\MIOpenDriver.exe" conv -\# 2"#,
            "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -# 2",
            "[rank0]: 4711 MIOpen(HIP) 12.5: Command [LogCmdFindConvolution] MIOpenDriver conv -# 2",
            "    12 $ MIOPEN_ENABLE_LOGGING_CMD=1 /opt/rocm/bin/MIOpenDriver conv -# 2",
            "MIOPEN_ENABLE_LOGGING_CMD=1 conv -# 2",
            "\u{feff}MIOpenDriver \\\r\n  conv \\\n  -# 2\r\n",
        ] {
            let found: Vec<_> = commands(line).map(|(number, it)| (number, it.unwrap())).collect();
            assert_eq!(found, [(1, ["conv", "-#", "2"].map(String::from).into())], "{line}");
        }
    }

    #[test]
    fn lines_without_a_command_keep_their_numbers() {
        let text = "# MIOpenDriver conv \\\nconv \\\n-n 1\n\n \n// bnorm\nMIOpen(HIP): Warning [x] it's\nactiv";
        assert_eq!(commands(text).map(|(number, _)| number).collect::<Vec<_>>(), [2, 8]);
        let text = "conv # one \\\nconv\nMIOpen: Info C:\\\nconv \\\n-n 1 # two \\\nactiv";
        assert_eq!(commands(text).map(|(number, _)| number).collect::<Vec<_>>(), [1, 2, 4, 6]);
    }

    #[test]
    fn what_cannot_be_obeyed_is_an_error() {
        let error = |line: &str| words(line).unwrap_err().to_string();
        assert!(error("MIOPEN_NO_SUCH=3 MIOpenDriver conv").starts_with("MIOPEN_NO_SUCH cannot"));
        assert_eq!(error("conv -m 'trans"), "a quote is not closed");
        assert!(error("conv -n 1; MIOpenDriver activ").contains("a line of its own"));
        assert!(
            error("MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOp").contains("is missing")
        );
        assert!(error(&"conv ".repeat(MOST_LINE_BYTES)).contains("64 KiB"));
    }
}
