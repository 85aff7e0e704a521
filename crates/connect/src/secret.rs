//! Settings that name a secret instead of holding it.

use std::fmt;

use penstock_plan::{Error, Result, conceal, strike_secrets};

const STAND_IN: &str = "***";

/// A connector's setting, in which each `${env:NAME}` and `${file:PATH}` stands for a secret. `$${` is a plain `${`.
///
/// It prints as it was written, less any password, so it is safe in a plan.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret {
    written: String,
    is_password: bool,
}

impl Secret {
    /// A setting that may be shown as it was written, such as an address.
    pub fn new(written: impl Into<String>) -> Self {
        Self { written: written.into(), is_password: false }
    }

    /// A setting that is secret even when it is written out.
    pub fn password(written: impl Into<String>) -> Self {
        let written = written.into();
        let is_password = !written.starts_with("${");
        if is_password {
            conceal(&written, STAND_IN);
        }
        Self { written, is_password }
    }

    /// What to write in a setting for it to be exactly `text`.
    pub fn escape(text: &str) -> String {
        text.replace("${", "$${")
    }

    /// Reads the secrets, and gives the setting with them in place. From then on they are struck out of every error.
    pub fn reveal(&self) -> Result<String> {
        let (mut revealed, mut rest) = (String::new(), self.written.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            revealed.push_str(before);
            rest = after;
            if before.ends_with('$') {
                revealed.push('{');
            } else if after.starts_with("env:") || after.starts_with("file:") {
                let (reference, remainder) = after.split_once('}').ok_or_else(|| {
                    Error::pipeline("a secret's `${` has no `}`").with_help("write `${env:NAME}` or `${file:PATH}`")
                })?;
                revealed.push_str(&look_up(reference)?);
                rest = remainder;
            } else {
                revealed.push_str("${");
            }
        }
        Ok(revealed + rest)
    }
}

fn look_up(reference: &str) -> Result<String> {
    let written = format!("${{{reference}}}");
    let missing = |cause: &dyn fmt::Display, help: &str| {
        Error::pipeline(format!("can't read the secret {written}: {cause}")).with_help(help).about(&written)
    };
    let value = match reference.strip_prefix("file:") {
        Some(path) => {
            let text = std::fs::File::open(path)
                .and_then(penstock_store::decode_text)
                .map_err(|cause| missing(&cause, "put the file on every machine that runs the job"))?;
            // Editors and `echo` add a line break, and nobody means it.
            text.trim_end_matches(['\r', '\n']).to_owned()
        }
        None => std::env::var(&reference["env:".len()..]).map_err(|cause| {
            let cause = if cause == std::env::VarError::NotPresent { "it is not set" } else { "it is not UTF-8" };
            missing(&cause, "set the variable on every machine that runs the job")
        })?,
    };
    conceal(&value, &written);
    Ok(value)
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_password { STAND_IN.into() } else { strike_secrets(&self.written) })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_and_then_struck_from_errors() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}swordfish\r\n").unwrap();
        let reference = format!("${{file:{}}}", file.path().display());
        let secret = Secret::new(format!("${{env:CARGO_PKG_NAME}}:{reference}@host"));
        assert_eq!(secret.reveal().unwrap(), "penstock-connect:swordfish@host");
        assert_eq!(Error::data("swordfish was refused").message(), format!("{reference} was refused"));
    }

    #[test]
    fn escaped_text_comes_back_as_it_was() {
        for text in ["${env:HOME}", "$${env:HOME}", "a$$b${", "${other}", "$"] {
            assert_eq!(Secret::new(Secret::escape(text)).reveal().unwrap(), text);
        }
    }

    #[test]
    fn a_password_that_is_written_out_is_never_shown() {
        assert_eq!(format!("{0} {0:?}", Secret::password("abc")), "*** ***");
        assert_eq!(Secret::password("${env:PASS}").to_string(), "${env:PASS}");
    }

    #[test]
    fn a_missing_secret_is_named() {
        let error = Secret::new("${env:PENSTOCK_UNSET}").reveal().unwrap_err();
        assert_eq!(error.message(), "can't read the secret ${env:PENSTOCK_UNSET}: it is not set");
    }
}
