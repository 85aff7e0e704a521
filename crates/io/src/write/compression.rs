//! Compresses chunks of lines. Each is a whole gzip member or zstd frame, and a run of those is a valid file.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use penstock_plan::{Error, Result};

use super::WriteOptions;

/// Below the usual level of 6, at which a job would spend most of its time here.
pub(super) const DEFLATE_LEVEL: flate2::Compression = flate2::Compression::new(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// The compression that the suffix names, or else the path.
    pub fn of(options: &WriteOptions) -> Result<Option<Self>> {
        for name in
            [&options.file_name_suffix, &options.shard_name_template].into_iter().flatten().chain([&options.path])
        {
            match name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).as_deref() {
                Some("gz") => return Ok(Some(Self::Gzip)),
                Some("zst" | "zstd") => return Ok(Some(Self::Zstd)),
                Some(other @ ("bz2" | "xz" | "lzma" | "zip")) => {
                    let error = Error::pipeline(format!("can't write `.{other}` files"));
                    return Err(error.with_help("end the name with `.gz` or `.zst`").about(name));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    pub fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), DEFLATE_LEVEL);
                encoder.write_all(bytes)?;
                encoder.finish()
            }
            Self::Zstd => zstd::bulk::compress(bytes, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }
}
