//! Small files of text that a job is planned with, such as scripts and schemas.

use std::fs::File;
use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use penstock_plan::{Error, Result};

use crate::{Bucket, is_url, resolve, unless_absent};

/// The largest file that is read whole.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// The text at a path or URL, less a byte-order mark.
pub fn read_text(location: &str) -> Result<String> {
    read_text_if_present(location)?.ok_or_else(|| {
        let error = Error::environment(format!("can't read the file {location}: it does not exist"));
        error.with_help(where_to_look(location)).about(location)
    })
}

/// [`read_text`], or `None` if there is no such file.
pub fn read_text_if_present(location: &str) -> Result<Option<String>> {
    let failed = |cause: io::Error| Error::io(format_args!("read the file {location}"), &cause).about(location);
    open_file(location)?.map(decode_text).transpose().map_err(failed)
}

/// All of a small file's text, less a byte-order mark.
pub fn decode_text(bytes: impl Read) -> io::Result<String> {
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let text = io::read_to_string(decoder.take(MAX_TEXT_BYTES + 1))?;
    if text.len() as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    Ok(text)
}

/// The file at a path, or a temporary copy of the object at a URL; `None` if there is none.
pub fn open_file(location: &str) -> Result<Option<File>> {
    let resolved = resolve(location)?;
    if is_url(&resolved) {
        let (bucket, key) = Bucket::of(&resolved)?;
        return bucket.download(&bucket.key(key)?);
    }
    let opened = unless_absent(File::open(&*resolved));
    opened.map_err(|cause| Error::io(format_args!("read the file {location}"), &cause).about(location))
}

/// What to do about a path or URL at which nothing was found.
pub fn where_to_look(location: &str) -> String {
    match resolve(location) {
        Ok(path) if path != location => format!("check the path, which in the local cloud is {path}"),
        _ if is_url(location) || location.starts_with('/') => "check the path".into(),
        _ => "check the path, which is taken from the folder that the command is run in".into(),
    }
}
