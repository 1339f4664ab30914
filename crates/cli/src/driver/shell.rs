//! The little of a shell's syntax that people paste along with a command.

/// The characters of `line` that are neither quoted nor escaped, each with its position.
fn bare(line: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    line.char_indices().filter(move |&(_, it)| {
        match (std::mem::take(&mut is_escaped), quote, it) {
            (true, ..) => {}
            (_, None | Some('"'), '\\') => is_escaped = true,
            (_, None, '"' | '\'') => quote = Some(it),
            (_, None, _) => return true,
            (_, Some(open), _) => quote = quote.filter(|_| it != open),
        }
        false
    })
}

/// The commands that `;`, `&&`, `||` or `&` join. Some may be blank.
pub fn chain(line: &str) -> impl Iterator<Item = &str> {
    let is_joint = move |&(at, it): &(usize, char)| {
        let (before, after) = (&line[..at], &line[at + it.len_utf8()..]);
        match it {
            ';' => true,
            // `-&` is one of MIOpenDriver's flags.
            '&' => !before.ends_with(['-', '>', '|']) && !after.starts_with('>'),
            '|' => before.ends_with('|') || after.starts_with('|'),
            _ => false,
        }
    };
    let mut start = 0;
    let ends = bare(line).filter(is_joint).map(|it| it.0).chain([line.len()]);
    ends.map(move |end| &line[std::mem::replace(&mut start, end + 1)..end])
}

/// A command's words, without its redirections and what its output is piped to.
pub fn words(command: &str) -> Option<Vec<String>> {
    let pipe = bare(command).find(|it| it.1 == '|').map_or(command.len(), |it| it.0);
    let (mut rest, mut words) = (&command[..pipe], Vec::new());
    while let Some((at, _)) = bare(rest).find(|it| it.1 == '>') {
        let before = &rest[..at];
        let streams = [" 1", " 2", "&"].into_iter().find_map(|it| before.strip_suffix(it));
        words.extend(shlex::split(streams.unwrap_or(before))?);
        let target = rest[at..].trim_start_matches(['>', '&', ' ']);
        rest = &target[bare(target).find(|it| it.1 == ' ').map_or(target.len(), |it| it.0)..];
    }
    words.extend(shlex::split(rest)?);
    Some(words)
}
