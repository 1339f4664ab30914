//! Finds the commands in a file of lines from scripts, logs and bug reports.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::job::Kind;
use super::shell;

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

/// A command's words from the kind on.
type Words = Result<Vec<String>>;

/// Each command, with its first line counted from 1.
pub fn commands(text: &str) -> impl Iterator<Item = (usize, Words)> {
    let mut lines = joined_lines(text).peekable();
    let per_line = std::iter::from_fn(move || {
        let (number, line) = lines.next()?;
        let found = in_line(&line).unwrap_or_else(|error| vec![Err(error)]);
        let mut found: Vec<_> = found.into_iter().map(|words| (number, words)).collect();
        if let Some(last) = found.last_mut()
            && let Some((next, mut tail)) = lines.next_if(|it| is_a_tail(&it.1, &line))
        {
            while let Some((_, further)) = lines.next_if(|it| is_a_tail(&it.1, &tail)) {
                tail = further;
            }
            let error = anyhow!(
                "it starts in the middle of a command, so the line before may be cut, and neither \
                 runs: join them, or end that line with \\"
            );
            *last = (next, Err(error));
        }
        Some(found)
    });
    per_line.flatten()
}

fn joined_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines = text.lines().map(str::trim).zip(1..);
    std::iter::from_fn(move || {
        let (first, number) = lines.next()?;
        let (mut line, mut last) = (first.to_owned(), first);
        while is_continued(last) {
            line.pop();
            // The next command of a chain keeps its own line's number.
            let tail = last[..last.len() - 1].trim_end();
            if (tail.ends_with(';') || tail.ends_with("&&")) && parts(tail).any(starts_a_command) {
                break;
            }
            last = lines.next().map_or("", |(next, _)| next);
            line.push(' ');
            line.push_str(last);
        }
        Some((number, line))
    })
}

/// A comment or a line of the log must not swallow the command below it.
fn is_continued(line: &str) -> bool {
    line.ends_with('\\') && !parts(line).any(|part| is_comment(part) || is_logged(part))
}

/// Whether it looks like the rest of a command that a terminal or a mail program has wrapped.
fn is_a_tail(line: &str, before: &str) -> bool {
    // `conv` is a value of these as well as a kind.
    let awaits_a_mode =
        parts(before).last().is_some_and(|it| ["-m", "--mode", "-z", "--pad_mode"].contains(&it));
    let parts: Vec<_> = parts(line).take_while(|it| !is_comment(it)).collect();
    let is_flag = |part: &&str| part.starts_with('-') && !part.trim_start_matches('-').is_empty();
    let is_number = |part: &str| part.trim_end_matches(';').parse::<f64>().is_ok();
    match parts[..] {
        _ if parts.iter().any(|it| is_program(it) || is_logged(it)) => false,
        ["conv", ..] => awaits_a_mode,
        [only] => is_flag(&only) || is_number(only),
        [first, ..] => {
            let ends_a_kind = Kind::find(&format!("bnorm{first}")).is_some();
            is_flag(&first) || (is_number(first) || ends_a_kind) && parts.iter().any(is_flag)
        }
        [] => false,
    }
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

fn in_line(line: &str) -> Result<Vec<Words>> {
    ensure!(line.len() <= MOST_LINE_BYTES, "it is over the limit of {} KiB", MOST_LINE_BYTES >> 10);
    let parts: Vec<_> = parts(line).take_while(|it| !is_comment(it)).collect();
    let names_program = parts.iter().any(|part| is_program(part));
    if !names_program && parts.iter().copied().any(is_logged) {
        let is_cut = parts.windows(2).any(|it| it[0] == "Command" && it[1].starts_with("[LogCmd"));
        ensure!(!is_cut, "MIOpen logged a command here, but the word MIOpenDriver is missing");
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for command in shell::chain(&parts.join(" ")) {
        let parts: Vec<_> = self::parts(command).collect();
        match parts.first() {
            None => {}
            // Such as `cd build`. What it exports would hold for the later ones.
            Some(_) if names_program && !parts.iter().copied().any(starts_a_command) => {
                check_variables(&parts)?
            }
            Some(_) => found.push(words(&parts)),
        }
    }
    Ok(found)
}

fn words(parts: &[&str]) -> Words {
    let start = match parts.iter().position(|part| is_program(part)) {
        Some(program) => program + 1,
        None => parts.iter().take_while(|part| assignment(part).is_some()).count(),
    };
    if let Some(kind) = parts[..start].iter().find(|part| Kind::find(part).is_some()) {
        bail!("{kind} stands before MIOpenDriver: give each command a line of its own");
    }
    check_variables(&parts[..start])?;
    shell::words(&parts[start..].join(" ")).context("a quote is not closed")
}

fn check_variables(parts: &[&str]) -> Result<()> {
    for (name, value) in parts.iter().filter_map(|part| assignment(part)) {
        let only_logs = name.starts_with("MIOPEN_ENABLE_LOGGING") || name == "MIOPEN_LOG_LEVEL";
        if !only_logs && std::env::var_os(name).is_none_or(|set| set != value) {
            bail!("{name} cannot be set for one line: set it to {value} for the whole command");
        }
    }
    Ok(())
}

fn starts_a_command(word: &str) -> bool {
    is_program(word) || Kind::find(word).is_some()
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
    fn what_a_shell_adds_changes_no_command() {
        for line in [
            "conv -& 0 -n 2;",
            "conv '-&' 0 -n 2 ;\\",
            "./MIOpenDriver conv -\\& 0 -n 2 2>&1 | tee -a log.txt",
            "conv -& 0 -n 2|& grep -i time",
            "cd build && worker | MIOpenDriver conv -& 0 -n 2>>'my log' 2 || echo failed",
            "MIOpenDriver conv -& 0 -n 2 &> log.txt &",
            "cd build && \\\n./MIOpenDriver conv -& 0 -n 2",
            "conv -& 0 -n 2 > out.txt 2> /dev/null; # the stem",
        ] {
            let found: Vec<_> = commands(line).map(|it| it.1.unwrap()).collect();
            assert_eq!(found, [["conv", "-&", "0", "-n", "2"]], "{line}");
        }
        let chain =
            "MIOpenDriver conv -C 'a;b' ;\\\nMIOpenDriver activ && \\\nconv \\\n-n 1; bnorm";
        let found: Vec<_> =
            commands(chain).map(|(number, it)| (number, it.unwrap().join(" "))).collect();
        let expected = [(1, "conv -C a;b"), (2, "activ"), (3, "conv -n 1"), (3, "bnorm")];
        assert_eq!(found, expected.map(|(number, it)| (number, it.to_owned())));
    }

    #[test]
    fn neither_half_of_a_wrapped_line_runs() {
        for wrapped in [
            "conv -n 1\n-c 4",
            "conv -H 2\n24 -W 224",
            "conv -H 2\n24",
            "conv -n 8\n-p 1 -m conv -g 1",
            "conv -n 8 -m\nconv -g 1",
            "conv\nfp16 -n 1\n-c 4",
        ] {
            let text = format!("activ\n{wrapped}\nbnorm\n-----\nbnorm\npool -n 1");
            let found: Vec<_> = commands(&text).collect();
            let kinds: Vec<_> = found.iter().flat_map(|it| &it.1).map(|it| &it[0]).collect();
            assert_eq!(kinds, ["activ", "bnorm", "-----", "bnorm", "pool"], "{wrapped}");
            let error = found[1].1.as_ref().unwrap_err().to_string();
            assert!(found[1].0 == 3 && error.contains("the line before may be cut"), "{error}");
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
        let error = |line: &str| commands(line).next().unwrap().1.unwrap_err().to_string();
        assert!(error("MIOPEN_NO_SUCH=3 MIOpenDriver conv").starts_with("MIOPEN_NO_SUCH cannot"));
        assert!(error("export MIOPEN_NO_SUCH=3; MIOpenDriver conv").starts_with("MIOPEN_NO_SUCH"));
        assert_eq!(error("conv -m 'trans"), "a quote is not closed");
        assert!(error("conv -n 1 MIOpenDriver activ").contains("a line of its own"));
        assert!(
            error("MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOp").contains("is missing")
        );
        assert!(error(&"conv ".repeat(MOST_LINE_BYTES)).contains("64 KiB"));
    }
}
