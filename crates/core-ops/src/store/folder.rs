//! A private folder of checksummed files, bounded in size, that many processes can share.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File, Metadata};
use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use twox_hash::XxHash64;

/// A file counts as a whole number of these many bytes.
pub(super) const BLOCK: u64 = 4096;
const KERNEL_BUDGET: u64 = 1 << 30;
/// The folder is measured each time that this share of its budget has been written.
const SHARES: u64 = 16;
const EXTENSIONS: [&str; 3] = ["plan", "bin", "hip"];
const UNFINISHED: &str = ".burn-miopen-";
/// Writers of single files share this file's lock, and whoever changes the whole folder has it alone.
const LOCK: &str = ".lock";

pub(crate) struct Folder {
    path: PathBuf,
    budget: u64,
    /// Bytes that may be written before the folder is measured again.
    room: u64,
}

pub(super) struct Lock {
    _file: File,
}

impl Folder {
    pub(super) fn new(cache_dir: &Path, name: &str, budget: u64) -> Self {
        Self { path: cache_dir.join(name), budget, room: 0 }
    }

    /// The folder of compiled code.
    pub(crate) fn kernels(cache_dir: &Path) -> Self {
        Self::new(cache_dir, "kernels", KERNEL_BUDGET)
    }

    /// `FAMILY-HASH.EXTENSION`, the same in every release.
    pub(crate) fn name(family: &str, key: &[&str], extension: &str) -> String {
        debug_assert!(EXTENSIONS.contains(&extension));
        format!("{}.{extension}", Self::stem(family, key))
    }

    /// [`Self::name`] without the extension.
    pub(crate) fn stem(family: &str, key: &[&str]) -> String {
        format!("{family}-{:016x}", hash(key.iter().map(|part| part.as_bytes())))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// What [`write`](Self::write) left under this name, if it is intact.
    pub(crate) fn read(&self, name: &str) -> Option<Vec<u8>> {
        let (file, bytes) = self.open(name)?;
        // The time says which files to drop first. A read-only folder drops none.
        let _ = file.set_modified(SystemTime::now());
        Some(bytes)
    }

    pub(crate) fn write(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let lock = self.lock(File::lock_shared)?;
        self.write_under(&lock, name, bytes)
    }

    pub(super) fn write_under(&mut self, lock: &Lock, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.put(lock, name, &[checksum(name, bytes).as_bytes(), bytes].concat())
    }

    /// Writes a file that only people read.
    pub(crate) fn write_plain(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let lock = self.lock(File::lock_shared)?;
        self.put(&lock, name, bytes)
    }

    /// Waits until no other process writes, and removes what those that were killed left unfinished.
    pub(super) fn take_over(&self) -> io::Result<Lock> {
        let lock = self.lock(File::lock)?;
        self.files()?.iter().filter(|it| is_unfinished(it)).try_for_each(remove)?;
        Ok(lock)
    }

    fn lock(&self, acquire: fn(&File) -> io::Result<()>) -> io::Result<Lock> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        check_private(&self.path.metadata()?)?;
        let mut options = File::options();
        let file =
            options.read(true).append(true).create(true).mode(0o600).open(self.path.join(LOCK))?;
        loop {
            match acquire(&file) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Some clusters' file systems have no locks. Each file still appears whole.
                Err(error)
                    if error.kind() != io::ErrorKind::Unsupported
                        && error.raw_os_error() != Some(libc::ENOLCK) =>
                {
                    return Err(error);
                }
                _ => return Ok(Lock { _file: file }),
            }
        }
    }

    fn put(&mut self, _: &Lock, name: &str, bytes: &[u8]) -> io::Result<()> {
        let size = charge(bytes.len() as u64);
        if size > self.room {
            self.room = self.make_room(size)?;
        }
        self.room -= size;
        // A reader sees the old file or the new one. After a power cut, the checksum tells.
        let mut file = self.unfinished()?;
        file.write_all(bytes)?;
        file.persist(self.path.join(name))?;
        Ok(())
    }

    /// Fails as a write would, and leaves no plan or kernel.
    pub(super) fn check_writable(&self) -> io::Result<()> {
        let _lock = self.lock(File::lock_shared)?;
        self.unfinished()?.write_all(b"\n")
    }

    /// What can be written before anything is removed.
    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        let finished = self.files()?.into_iter().filter(|it| !is_unfinished(it));
        let sizes = finished.filter_map(|it| Some(charge(it.metadata().ok()?.len())));
        Ok(self.budget.saturating_sub(sizes.sum()))
    }

    /// What [`write`](Self::write) takes of the budget for these bytes.
    pub(super) fn cost(bytes: &[u8]) -> u64 {
        charge((checksum("", &[]).len() + bytes.len()) as u64)
    }

    fn unfinished(&self) -> io::Result<tempfile::NamedTempFile> {
        tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.path)
    }

    /// Gives the bytes, `size` or more, that may be written before the folder is measured again.
    fn make_room(&self, size: u64) -> io::Result<u64> {
        let (share, free) = (size.max(self.budget / SHARES), self.free_bytes()?);
        if free >= size {
            return Ok(share.min(free));
        }
        self.shrink_to(self.budget.saturating_sub(share))?;
        Ok(share)
    }

    /// A failed write only costs the next start some time, so each cache folder gets one warning.
    pub(crate) fn tolerate(&self, written: io::Result<()>) {
        static WARNED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        let cache_dir = self.path.parent().unwrap_or(&self.path);
        if let Err(error) = written
            && WARNED.lock().insert(cache_dir.to_owned())
        {
            log::warn!("new plans and kernels are not kept in {}: {error}", self.path.display());
        }
    }

    /// Each file's contents, or `None` for a damaged one.
    pub(super) fn contents(&self) -> io::Result<Vec<Option<Vec<u8>>>> {
        if let Ok(metadata) = self.path.metadata() {
            check_private(&metadata)?;
        }
        let files = self.files()?;
        let names = files.iter().filter_map(|file| file.file_name().into_string().ok());
        let finished = names.filter(|name| !name.starts_with(UNFINISHED));
        Ok(finished.map(|name| Some(self.open(&name)?.1)).collect())
    }

    pub(super) fn clear(&self) -> io::Result<usize> {
        if self.files()?.is_empty() {
            return Ok(0);
        }
        let _lock = self.take_over()?;
        let files = self.files()?;
        files.iter().try_for_each(remove)?;
        Ok(files.len())
    }

    fn open(&self, name: &str) -> Option<(File, Vec<u8>)> {
        check_private(&self.path.metadata().ok()?).ok()?;
        let mut file = File::open(self.path.join(name)).ok()?;
        let metadata = file.metadata().ok().filter(|it| it.len() <= self.budget)?;
        check_private(&metadata).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let body = bytes.split_off(bytes.iter().position(|&byte| byte == b'\n')? + 1);
        if bytes != checksum(name, &body).as_bytes() {
            log::debug!("ignoring the damaged file {name} in {}", self.path.display());
            return None;
        }
        Some((file, body))
    }

    /// Removes the files that were used longest ago.
    fn shrink_to(&self, most: u64) -> io::Result<()> {
        let measure = |file: DirEntry| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, charge(metadata.len()), file))
        };
        let mut files: Vec<_> = self.files()?.into_iter().filter_map(measure).collect();
        files.sort_by_key(|(used, ..)| std::cmp::Reverse(*used));
        let mut total = 0;
        files.iter().try_for_each(|(_, size, file)| {
            total += size;
            if total > most { remove(file) } else { Ok(()) }
        })
    }

    /// Only files named as ours are: the cache folder may be one that holds the user's own too.
    fn files(&self) -> io::Result<Vec<DirEntry>> {
        let entries = match self.path.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let is_file = |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file());
        let keep = |entry: &DirEntry| entry.file_name().to_str().is_some_and(is_ours);
        Ok(entries.into_iter().filter(keep).filter(is_file).collect())
    }
}

fn charge(len: u64) -> u64 {
    len.max(1).next_multiple_of(BLOCK)
}

fn is_unfinished(file: &DirEntry) -> bool {
    file.file_name().as_encoded_bytes().starts_with(UNFINISHED.as_bytes())
}

fn is_ours(name: &str) -> bool {
    let parts = name.rsplit_once('-').and_then(|(_, rest)| rest.split_once('.'));
    name.starts_with(UNFINISHED)
        || parts.is_some_and(|(hash, extension)| {
            hash.len() == 16
                && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
                && EXTENSIONS.contains(&extension)
        })
}

/// Another process may have been first.
fn remove(file: &DirEntry) -> io::Result<()> {
    match fs::remove_file(file.path()) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// What is read from the folder gets executed, so nobody else may be able to write there.
fn check_private(metadata: &Metadata) -> io::Result<()> {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    if ![user, 0].contains(&metadata.uid()) || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write to that folder"));
    }
    Ok(())
}

/// A file's first line.
fn checksum(name: &str, bytes: &[u8]) -> String {
    format!("{:016x}\n", hash([name.as_bytes(), bytes]))
}

/// The standard library's hash may change with any release of Rust.
fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    for part in parts {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    fn name(number: u64) -> String {
        Folder::name("test", &[&number.to_string()], "bin")
    }

    #[test]
    fn a_file_that_is_cut_changed_or_renamed_is_not_read() {
        let cache = tempfile::tempdir().unwrap();
        let mut folder = Folder::kernels(cache.path());
        folder.write(&name(0), b"an image").unwrap();
        assert_eq!(folder.read(&name(0)).unwrap(), b"an image");
        let path = folder.path.join(name(0));
        fs::copy(&path, folder.path.join(name(1))).unwrap();
        assert_eq!(folder.read(&name(1)), None);

        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            for damaged in [&whole[..position], &changed] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(folder.read(&name(0)), None, "{position}");
            }
        }
    }

    #[test]
    fn it_is_private_and_unused_once_others_can_write_to_it() {
        let cache = tempfile::tempdir().unwrap();
        let mut folder = Folder::kernels(&cache.path().join("new"));
        folder.write(&name(0), b"an image").unwrap();
        for (path, mode) in [(folder.path.join(name(0)), 0o600), (folder.path.clone(), 0o700)] {
            assert_eq!(path.metadata().unwrap().mode() & 0o777, mode);
            fs::set_permissions(&path, Permissions::from_mode(mode | 0o020)).unwrap();
            assert_eq!(folder.read(&name(0)), None);
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            assert!(folder.read(&name(0)).is_some());
        }
        fs::set_permissions(&folder.path, Permissions::from_mode(0o777)).unwrap();
        assert!(folder.write(&name(1), b"").unwrap_err().to_string().contains("other users"));
    }

    #[test]
    fn it_stays_within_its_budget_and_drops_what_was_used_longest_ago() {
        let cache = tempfile::tempdir().unwrap();
        let mut folder = Folder::new(cache.path(), "plans", 32 * BLOCK);
        for number in 0..100 {
            folder.write(&name(number), b"a record").unwrap();
            let file = File::open(folder.path.join(name(number))).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(number)).unwrap();
            assert!(folder.read(&name(0)).is_some(), "one in use stays");
            assert!(folder.files().unwrap().len() <= 32);
        }
        let kept: Vec<_> = (1..100).filter(|&it| folder.read(&name(it)).is_some()).collect();
        assert_eq!(kept, (69..100).collect::<Vec<_>>());
    }

    #[test]
    fn the_users_own_files_are_never_removed() {
        let cache = tempfile::tempdir().unwrap();
        let mut folder = Folder::new(cache.path(), "plans", BLOCK);
        folder.write(&name(0), b"a record").unwrap();
        let own = ["floor-2.plan", "add.hip", "notes-0123456789abcdef.txt"];
        let own = own.map(|name| folder.path.join(name));
        own.iter().for_each(|path| fs::write(path, "mine").unwrap());
        folder.write(&name(1), b"a record").unwrap();
        fs::write(folder.path.join(format!("{UNFINISHED}abc")), "left by a crash").unwrap();
        assert_eq!(folder.clear().unwrap(), 1);
        assert!(folder.files().unwrap().is_empty());
        assert!(own.iter().all(|path| path.exists()));
    }
}
