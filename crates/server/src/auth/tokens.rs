//! The tokens that are good now. They are held in memory, so that checking one never waits for the disk.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use penstock_cluster::Credentials;
use penstock_model::Micros;
use sha2::{Digest as _, Sha256};

use super::{Caller, Grant, Standing};
use crate::database::{Database, Json, Queries};
use crate::{Code, Config, Error, Result};

/// Where in the [private folder](Config::private) the admin's token is kept, if the service made it.
pub const ADMIN_TOKEN_FILE: &str = "admin-token";

/// Secrets are looked up by their hash, so the time that it takes tells nothing of them.
pub(super) type Digest = [u8; 32];

type Callers = Arc<Mutex<HashMap<Digest, Caller>>>;

/// Who may call the service.
pub struct Tokens {
    pub(super) callers: Callers,
    /// The token of each browser's session, and when the session ends.
    pub(super) sessions: Mutex<HashMap<Digest, (Digest, Micros)>>,
    made_for_admin: Option<String>,
}

/// A token that is good until this is dropped.
pub struct Loan {
    /// The token.
    pub secret: String,
    callers: Callers,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.callers.lock().remove(&digest(&self.secret));
    }
}

impl Tokens {
    pub(crate) fn load(config: &Config, database: &Database) -> Result<Self> {
        let admin_token =
            config.admin_token.clone().map_or_else(|| kept(&config.private().join(ADMIN_TOKEN_FILE)), Ok)?;
        let (members, sessions) = database.read(|database| {
            let members = database.all("SELECT digest, name, grants FROM tokens", [], |row| {
                let Json(grants) = row.get(2)?;
                Ok((row.get(0)?, Caller { name: row.get(1)?, standing: Standing::Member, grants }))
            })?;
            let sessions = "SELECT digest, token_digest, expire_time FROM sessions";
            Ok((members, database.all(sessions, [], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))?))
        })?;
        let admin = Caller { name: "admin".into(), standing: Standing::Admin, grants: Vec::new() };
        let worker = Caller { name: "worker".into(), standing: Standing::Worker, grants: Vec::new() };
        let worker =
            config.jobs.cluster_secret.as_ref().map(|secret| (digest(&Credentials::new(secret, "").token()), worker));
        Ok(Self {
            callers: Arc::new(Mutex::new(
                members.into_iter().chain(worker).chain([(digest(&admin_token), admin)]).collect(),
            )),
            sessions: Mutex::new(sessions.into_iter().collect()),
            made_for_admin: config.admin_token.is_none().then_some(admin_token),
        })
    }

    /// The caller whose bearer token is in these headers, or gRPC metadata. It does not block.
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Caller> {
        let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) => self.holder(&digest(token.trim())),
            None => Err(Error::new(
                Code::Unauthenticated,
                "Request is missing required authentication credential; send `Authorization: Bearer TOKEN`",
            )),
        }
    }

    pub(super) fn holder(&self, token: &Digest) -> Result<Caller> {
        let message = "Request had invalid authentication credentials; the token is wrong, or was deleted";
        self.callers.lock().get(token).cloned().ok_or_else(|| Error::new(Code::Unauthenticated, message))
    }

    /// A token for a job, which is good only for the topics of its project.
    pub fn lend(&self, job: &str, project: &str) -> Result<Loan> {
        let (secret, grants) = (new_secret()?, vec![Grant { project: project.into(), role: "pubsub.editor".into() }]);
        self.callers.lock().insert(digest(&secret), Caller { name: job.into(), standing: Standing::Job, grants });
        Ok(Loan { secret, callers: self.callers.clone() })
    }

    /// The admin's token, unless the admin chose it.
    pub(crate) fn made_for_admin(&self) -> Option<&str> {
        self.made_for_admin.as_deref()
    }
}

pub(super) fn digest(secret: &str) -> Digest {
    Sha256::digest(secret).into()
}

pub(super) fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    // The prefix keeps it from looking like a flag, and lets scanners know it.
    Ok(format!("pst_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
}

/// The token in a file, which is made if there is none.
fn kept(path: &Path) -> Result<String> {
    match std::fs::read_to_string(path) {
        Ok(text) if !text.trim().is_empty() => Ok(text.trim().into()),
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(Error::io(format_args!("read {}", path.display()), &error))
        }
        _ => {
            let token = new_secret()?;
            let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
            file.and_then(|mut file| file.write_all(format!("{token}\n").as_bytes()).and_then(|()| file.sync_all()))
                .map_err(|error| Error::io(format_args!("write {}", path.display()), &error))?;
            Ok(token)
        }
    }
}
