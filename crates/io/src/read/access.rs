//! The one way to an input's bytes: from a path or a pipe, decompressed and decoded.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{error, fmt};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use penstock_plan::{Error, Result};
use penstock_store::{Object, is_url};
use serde::{Deserialize, Serialize};

use super::stamp::Stamp;

/// How a source's bytes become text, and how many have been read.
#[derive(Clone, Debug, Default)]
pub struct Access {
    encoding: Option<&'static Encoding>,
    read: Arc<AtomicU64>,
}

impl Access {
    pub fn new(encoding: Option<&str>) -> Result<Self> {
        let find = |label: &str| {
            // Python's names differ from the standard's only in punctuation.
            let spellings = [label.replace('_', "-").replace("-sig", ""), label.replace(['-', '_'], ""), label.into()];
            spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())).ok_or_else(|| {
                let error = Error::pipeline(format!("`{label}` is not an encoding that Penstock knows"));
                error.with_help("use a name such as utf-8, utf-16le, windows-1252 or shift_jis").about(label)
            })
        };
        // Decoding UTF-8 would replace bad bytes, where the parsers report them.
        Ok(Self { encoding: encoding.map(find).transpose()?.filter(|found| *found != UTF_8), read: Arc::default() })
    }

    /// The name of its encoding.
    pub fn encoding(&self) -> &'static str {
        self.encoding.unwrap_or(UTF_8).name()
    }

    /// The same access, with its own count.
    pub fn uncounted(&self) -> Self {
        Self { encoding: self.encoding, read: Arc::default() }
    }

    pub fn count(&self, bytes: u64) {
        self.read.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn bytes_read(&self) -> u64 {
        self.read.load(Ordering::Relaxed)
    }
}

/// A file that was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// Stores a path as text, or as bytes if it is not UTF-8.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Spelling {
        Text(String),
        Bytes(OsString),
    }

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        OsString::from(path).into_string().map_or_else(Spelling::Bytes, Spelling::Text).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Ok(match Spelling::deserialize(from)? {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => bytes.into(),
        })
    }
}

impl Stored {
    pub fn is_compressed(&self) -> bool {
        Compression::of(&self.path).is_some()
    }

    /// The object that it is, unless it is on this machine.
    pub fn object(&self) -> Option<Result<Object>> {
        let url = self.path.to_str().filter(|path| is_url(path))?;
        Some(Object::new(url, self.stamp.size, self.stamp.tag.clone()))
    }

    /// Its bytes as they are stored, from `offset` on.
    fn open_at(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        if let Some(object) = self.object() {
            return Ok(Box::new(object.and_then(|object| object.download(offset)).map_err(io::Error::other)?));
        }
        let mut file = File::open(&self.path)?;
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok(Box::new(file))
    }

    /// Whether it starts with the mark that has it decoded, so that offsets in its text are not offsets in its bytes.
    fn is_utf16(&self) -> io::Result<bool> {
        let mut mark = Vec::new();
        self.open_at(0)?.take(2).read_to_end(&mut mark)?;
        Ok(Encoding::for_bom(&mark).is_some())
    }
}

/// Why an input could not be read.
pub fn failure(cause: &io::Error) -> Error {
    match cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(error) => error.clone(),
        // It is not the system's, so it is the decompressor's.
        None if cause.raw_os_error().is_none() => Error::data(format!("can't read it: {cause}"))
            .with_help("check that the file is whole, and compressed as its name says"),
        None => Error::io("read it", cause),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    fn of(path: &Path) -> Option<Self> {
        // A shard's number comes after its extension, as in `a.csv.gz-00000-of-00002`.
        match path.extension()?.to_ascii_lowercase().to_str()?.split('-').next()? {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Refuses a file that its name shows to be packed in a way that is not read, which would otherwise pass for bad text.
pub fn check_packing(path: &Path) -> Result<()> {
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    if ["bz2", "xz", "zip", "lz4", "7z", "xlsx"].contains(&extension) {
        let error = Error::pipeline(format!("{} is a .{extension} file, which can't be read", path.display()));
        return Err(error.with_help("unpack it first, or pipe it to the path `-`; gzip and zstd are read as they are"));
    }
    Ok(())
}

enum Origin {
    Stored(Stored),
    /// It can be opened once.
    Pipe(Option<Box<dyn Read + Send>>),
}

/// One file or pipe.
pub struct Input {
    origin: Origin,
    name: Arc<str>,
    compression: Option<Compression>,
    access: Access,
    /// Whether to look for a byte-order mark, which means waiting for three bytes.
    sniffs: bool,
}

impl Input {
    pub fn stored(file: &Stored, access: &Access) -> Self {
        let (name, compression) = (file.path.to_string_lossy().into(), Compression::of(&file.path));
        Self { origin: Origin::Stored(file.clone()), name, compression, access: access.clone(), sniffs: true }
    }

    /// For bytes that are not text.
    pub fn binary(self) -> Self {
        Self { sniffs: false, ..self }
    }

    pub fn is_remote(&self) -> bool {
        is_url(&self.name)
    }

    pub fn pipe(name: &str, pipe: impl Read + Send + 'static, access: &Access, is_live: bool) -> Self {
        let (origin, compression) = (Origin::Pipe(Some(Box::new(pipe))), Compression::of(name.as_ref()));
        Self { origin, name: name.into(), compression, access: access.clone(), sniffs: !is_live }
    }

    /// Follows its file to a new path or size.
    pub fn follow(&mut self, file: &Stored) {
        (self.origin, self.name) = (Origin::Stored(file.clone()), file.path.to_string_lossy().into());
    }

    /// What messages call it.
    pub fn name(&self) -> Arc<str> {
        self.name.clone()
    }

    /// Its size when it was found, if it is a file.
    pub fn size(&self) -> Option<u64> {
        if let Origin::Stored(file) = &self.origin { Some(file.stamp.size) } else { None }
    }

    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Its text as UTF-8, from `offset` in that text.
    pub fn open_at(&mut self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let counted = |inner| Box::new(Counted { inner, access: self.access.clone() });
        let raw: Box<dyn Read + Send> = match &mut self.origin {
            Origin::Pipe(pipe) => pipe.take().ok_or(io::ErrorKind::NotSeekable)?,
            Origin::Stored(stored) => {
                let may_seek = offset > 0 && self.compression.is_none() && self.access.encoding.is_none();
                if may_seek && !stored.is_utf16()? {
                    return Ok(counted(stored.open_at(offset)?));
                }
                if stored.stamp.size == 0 && self.compression.is_some() {
                    return Ok(Box::new(io::empty()));
                }
                counted(stored.open_at(0)?)
            }
        };
        let mut text: Box<dyn Read + Send> = match self.compression {
            Some(Compression::Gzip) => {
                Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(64 << 10, raw)))
            }
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(raw)?),
            None => raw,
        };
        if self.sniffs || self.access.encoding.is_some() {
            let mut decoder = DecodeReaderBytesBuilder::new();
            text = Box::new(decoder.encoding(self.access.encoding).utf8_passthru(true).bom_override(true).build(text));
        }
        io::copy(&mut text.by_ref().take(offset), &mut io::sink())?;
        Ok(text)
    }
}

struct Counted {
    inner: Box<dyn Read + Send>,
    access: Access,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|count| self.access.count(*count as u64))
    }
}

/// What a pipe gives instead of bytes once the job has been told to stop.
#[derive(Debug)]
pub struct Stopped;

impl Stopped {
    pub fn is(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<Self>())
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the job was stopped")
    }
}

impl error::Error for Stopped {}
