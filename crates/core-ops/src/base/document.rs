//! The two forms of a file that users keep: JSON, and the same values as compressed CBOR.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes in a file, and in the binary form once it is unpacked.
const SIZE_LIMIT: u64 = 32 << 20;
const LONGEST_TEXT: usize = 4096;
/// No text starts like this.
const MAGIC: &[u8] = b"\x89BMIOPEN";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A value with the fields `format` and `version`.
pub(crate) trait Document: Serialize + DeserializeOwned {
    const FORMAT: &str;
    /// The version that is written. Every earlier one is read too.
    const VERSION: u32;

    /// Says what is wrong with a value that has the right fields.
    fn check(&self) -> Result<(), String>;
}

/// Read first, since another format or a later version may have any other fields.
#[derive(Deserialize)]
#[serde(expecting = "an object with a format and a version")]
struct Header {
    format: String,
    version: u32,
}

pub(crate) fn check_header<T: Document>(format: &str, version: u32) -> Result<(), String> {
    if format != T::FORMAT {
        return Err(format!("its format is {format:.80?}, where {:?} is needed", T::FORMAT));
    }
    if !(1..=T::VERSION).contains(&version) {
        return Err(format!(
            "it has version {version}, and this release reads 1 to {}",
            T::VERSION
        ));
    }
    Ok(())
}

/// These texts get printed to terminals.
pub(crate) fn check_text(text: &str) -> Result<(), String> {
    if text.is_empty() || text.len() > LONGEST_TEXT {
        return Err(format!("has a text of {} bytes: 1 to {LONGEST_TEXT} fit", text.len()));
    }
    if text.contains(char::is_control) {
        return Err(format!("has a control character in {text:?}"));
    }
    Ok(())
}

/// One line that is short enough for [`check_text`].
pub(crate) fn fitted_text(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].replace(char::is_control, " ")
}

pub(crate) fn to_json(document: &impl Document) -> String {
    serde_json::to_string_pretty(document).expect("a document's keys are text") + "\n"
}

pub(crate) fn to_binary(document: &impl Document) -> Vec<u8> {
    let mut values = Vec::new();
    ciborium::into_writer(document, &mut values).expect("memory takes any write");
    let mut packer = ZlibEncoder::new(MAGIC.to_vec(), Compression::default());
    io::Write::write_all(&mut packer, &values).and_then(|()| packer.finish()).expect("as above")
}

/// Stops at the limit, also on a source that never ends.
pub(crate) fn read_to_limit(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether these bytes say that they are a `T`.
pub(crate) fn is<T: Document>(bytes: &[u8]) -> bool {
    Source::of(bytes).and_then(|it| it.parse::<Header>()).is_ok_and(|it| it.format == T::FORMAT)
}

/// Reads either form, or says why not.
pub(crate) fn load<T: Document>(bytes: &[u8]) -> Result<T, String> {
    let source = Source::of(bytes)?;
    let Header { format, version } = source.parse()?;
    check_header::<T>(&format, version)?;
    let document: T = source.parse()?;
    document.check()?;
    Ok(document)
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>, String> {
    let mut unpacker = ZlibDecoder::new(packed);
    let values = read_to_limit(&mut unpacker).map_err(|error| format!("it is damaged: {error}"))?;
    check_size(&values)?;
    if unpacker.total_in() != packed.len() as u64 {
        return Err("it is damaged: other bytes follow its end".to_owned());
    }
    Ok(values)
}

fn check_size(bytes: &[u8]) -> Result<(), String> {
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(format!("it holds more than the limit of {} MiB", SIZE_LIMIT >> 20));
    }
    Ok(())
}

enum Source<'a> {
    Json(&'a [u8]),
    Cbor(Vec<u8>),
}

impl<'a> Source<'a> {
    fn of(bytes: &'a [u8]) -> Result<Self, String> {
        check_size(bytes)?;
        Ok(match bytes.strip_prefix(MAGIC) {
            Some(packed) => Self::Cbor(unpack(packed)?),
            None => Self::Json(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)),
        })
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        let parsed = match self {
            Self::Json(bytes) => match str::from_utf8(bytes) {
                Ok(text) => serde_json::from_str(text).map_err(|it| format!("as JSON: {it}")),
                Err(_) => Err("it is neither JSON in UTF-8 nor the binary form".to_owned()),
            },
            Self::Cbor(bytes) => {
                ciborium::from_reader(&bytes[..]).map_err(|error| format!("it is damaged: {error}"))
            }
        };
        // A message can quote the file.
        parsed.map_err(|message| message.replace(char::is_control, " "))
    }
}
