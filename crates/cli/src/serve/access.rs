//! Who may connect.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Result, ensure};

const MOST_BYTES: usize = 4096;

/// The file that holds the token: the given one, or else the user's own, which is made if need be.
pub fn token_file(given: Option<&PathBuf>) -> Result<PathBuf> {
    if let Some(file) = given {
        return Ok(path::absolute(file)?);
    }
    let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let settings = named.or_else(|| Some(env::home_dir()?.join(".config")));
    let folder = settings.context("there is no home folder for a token: give --token-file FILE")?;
    own_file(&folder.join("burn-miopen"))
        .with_context(|| format!("cannot keep a token in {}/burn-miopen", folder.display()))
}

fn own_file(folder: &Path) -> Result<PathBuf> {
    let file = folder.join("token");
    if !file.exists() {
        fs::create_dir_all(folder)?;
        // Private from its first moment, and whole before a second server can see it.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?)?;
        if let Err(lost) = draft.persist_noclobber(&file) {
            ensure!(lost.error.kind() == ErrorKind::AlreadyExists, lost.error);
        }
    }
    ensure!(
        fs::metadata(&file)?.permissions().mode() & 0o077 == 0,
        "other users have access to {}: delete it, and the next start makes a new token",
        file.display()
    );
    Ok(file)
}

/// The token that clients must present.
pub fn token(file: &Path) -> Result<String> {
    let token = File::open(file).map_err(Into::into).and_then(parse);
    token.with_context(|| format!("no token in {}", file.display()))
}

/// No error quotes the file, which is a secret.
fn parse(file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MOST_BYTES, "it is longer than {MOST_BYTES} bytes");
    // This also follows a byte order mark, as PowerShell writes one.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged, "it is not text");
    let token = text.trim();
    ensure!(!token.is_empty(), "it is empty");
    ensure!(!token.contains(char::is_control), "it must be one line of text");
    Ok(token.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_made_once_for_each_user_and_must_stay_private() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let made = |user: usize| token(&own_file(&folders[user].path().join("new"))?);
        assert_eq!(made(0).unwrap(), made(0).unwrap());
        assert_ne!(made(0).unwrap(), made(1).unwrap());
        let file = folders[0].path().join("new/token");
        fs::set_permissions(file, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(made(0).unwrap_err().to_string().contains("other users have access"));
    }

    #[test]
    fn a_token_reads_alike_however_its_file_was_saved() {
        let wide: Vec<u8> =
            "\u{feff}sé cret\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let plain = ["sé cret", "sé cret\n", "\u{feff}sé cret\r\n", "\n sé cret\t\n\n"];
        for saved in plain.map(str::as_bytes).into_iter().chain([&*wide]) {
            assert_eq!(parse(saved).unwrap(), "sé cret");
        }
    }

    #[test]
    fn a_file_that_is_no_token_is_refused_with_the_cause() {
        let cases: [(&[u8], _); 3] =
            [(b" \n", "empty"), (b"a\nb", "one line"), (b"\xc3", "not text")];
        for (saved, cause) in cases {
            assert!(parse(saved).unwrap_err().to_string().contains(cause), "{cause}");
        }
        assert!(parse(std::io::repeat(b'a')).unwrap_err().to_string().contains("longer than"));
    }
}
