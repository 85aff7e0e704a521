//! What connectors share: secrets, retries and Google's sign-in.

pub mod google;
mod retry;
mod secret;

pub use retry::{Backoff, Fault, retry, retry_async};
pub use secret::Secret;

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
