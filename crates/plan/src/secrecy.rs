//! Keeps secrets out of messages, whichever library wrote them.

use std::borrow::Cow;

use parking_lot::RwLock;

/// Striking out anything shorter would garble ordinary words, and show the secret by the gaps that it leaves.
const MIN_BYTES: usize = 4;

static CONCEALED: RwLock<Secrets> = RwLock::new(Secrets(Vec::new()));

/// Has `stand_in` shown in place of `secret`, in every [`Error`](crate::Error) that this process makes from now on.
pub fn conceal(secret: &str, stand_in: &str) {
    CONCEALED.write().add(secret, stand_in);
}

/// The text without the secrets that have been concealed.
pub fn strike_secrets(text: &str) -> Cow<'_, str> {
    CONCEALED.read().strike(text)
}

/// Secrets and what is shown in their place, the longest first, since one may hold another.
#[derive(Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Adds a secret, also as it is spelled in a row that is printed as JSON.
    pub fn add(&mut self, secret: &str, stand_in: &str) {
        let quoted = serde_json::Value::from(secret).to_string();
        for spelling in [secret, &quoted[1..quoted.len() - 1]] {
            if secret.len() >= MIN_BYTES && self.0.iter().all(|(known, _)| known != spelling) {
                let place = self.0.partition_point(|(known, _)| known.len() >= spelling.len());
                self.0.insert(place, (spelling.into(), stand_in.into()));
            }
        }
    }

    /// The text without them.
    pub fn strike<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Self(secrets) = self;
        if !secrets.iter().any(|(secret, _)| text.contains(secret)) {
            return text.into();
        }
        let (mut struck, mut rest) = (String::new(), text);
        while let Some(next) = rest.chars().next() {
            // Stand-ins are passed over, so that striking twice changes nothing.
            let kept = secrets.iter().map(|(_, stand_in)| (stand_in, stand_in));
            let mut known = secrets.iter().map(|(secret, stand_in)| (secret, stand_in)).chain(kept);
            let (taken, shown) = match known.find(|(found, _)| !found.is_empty() && rest.starts_with(*found)) {
                Some((found, shown)) => (found.len(), shown.as_str()),
                None => (next.len_utf8(), &rest[..next.len_utf8()]),
            };
            struck.push_str(shown);
            rest = &rest[taken..];
        }
        struck.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_secret_is_struck_once_from_every_part_of_an_error() {
        conceal("hunter", "${env:hunter_name}");
        conceal("hunter-2", "***");
        let error = Error::data("é hunter-2 and hunter").within("at hunter").with_help("not hunter-2");
        assert_eq!(error.to_string(), "at ${env:hunter_name}: é *** and ${env:hunter_name}; not ***");
    }
}
