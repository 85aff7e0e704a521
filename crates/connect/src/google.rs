//! Signing in to Google's services, and to servers that stand in for them.

use google_cloud_auth::credentials::{
    Builder, CacheableResource, Credentials, CredentialsProvider, EntityTag, anonymous,
};
use google_cloud_auth::errors::CredentialsError;
use http::header::AUTHORIZATION;
use http::{Extensions, HeaderMap, HeaderValue};
use penstock_plan::{Error, Result, conceal};

/// Where one of Google's APIs is served, and who calls it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The address of a stand-in, with its scheme. `None` is Google.
    pub url: Option<String>,
    /// What each call carries. A stand-in never gets the user's Google credentials.
    pub credentials: Credentials,
}

impl Endpoint {
    /// Google itself, with the application default credentials. Call it on an async runtime, which renews them.
    pub fn google() -> Result<Self> {
        let credentials = Builder::default().build().map_err(|cause| {
            Error::pipeline(format!("can't sign in to Google Cloud: {cause}"))
                .with_help("set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`")
        })?;
        Ok(Self { url: None, credentials })
    }

    /// An emulator, at `HOST:PORT` or a URL, which takes no credentials.
    pub fn emulator(address: &str) -> Self {
        Self { url: Some(with_scheme(address)), credentials: anonymous::Builder::new().build() }
    }

    /// A server that takes a bearer token.
    pub fn with_token(address: &str, token: &str) -> Result<Self> {
        conceal(token, "***");
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Error::pipeline(format!("the token for {address} has characters that no token has")))?;
        header.set_sensitive(true);
        Ok(Self { url: Some(with_scheme(address)), credentials: Bearer { header, tag: EntityTag::new() }.into() })
    }
}

fn with_scheme(address: &str) -> String {
    let address = address.trim_end_matches('/');
    if address.contains("://") { address.into() } else { format!("http://{address}") }
}

#[derive(Debug)]
struct Bearer {
    header: HeaderValue,
    tag: EntityTag,
}

impl CredentialsProvider for Bearer {
    async fn headers(&self, _: Extensions) -> Result<CacheableResource<HeaderMap>, CredentialsError> {
        let data = HeaderMap::from_iter([(AUTHORIZATION, self.header.clone())]);
        Ok(CacheableResource::New { entity_tag: self.tag.clone(), data })
    }
}
