//! Connections to one database.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use penstock_connect::{Backoff, Fault, retry_async};
use penstock_plan::{Error, Result};
use penstock_store::block_on;
use pgwire_replication::{self as wire, ReplicationClient, ReplicationConfig, TlsConfig};
use postgres_protocol::escape::escape_literal;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode as Negotiation;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::fault::{self, Tried, Trying};
use crate::settings::{Login, Settings, SslMode};
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a silent peer goes unquestioned, and then how long it has to answer.
const KEEPALIVE: Duration = Duration::from_secs(20);
const APPLICATION: &str = "penstock";

/// Set before the user's statements, which may change them. A job may leave a transaction waiting on its other steps.
const DEFAULTS: &str =
    "SET TimeZone = 'UTC'; SET IntervalStyle = postgres; SET idle_in_transaction_session_timeout = 0";
/// Set after them: values are parsed in these forms, and a commit that has been answered must outlast a crash.
const NEEDS: &str = "SET DateStyle = ISO; SET extra_float_digits = 3; SET bytea_output = hex; \
    SET standard_conforming_strings = on; \
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The SQLSTATE of a connection that `pg_hba.conf` does not allow, or of an unknown role.
const NOT_ALLOWED: &str = "28000";

/// A future on the shared runtime, which ends when this is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn start(work: impl Future<Output = ()> + Send + 'static) -> Result<Self> {
        block_on(async { Ok(Self(tokio::spawn(work))) })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A session. Dropping it closes the socket, which rolls back what it has not committed.
pub struct Connection {
    client: Client,
    traffic: Task,
}

impl Connection {
    /// Waits until the server has closed it.
    pub async fn closed(&mut self) {
        let _ = (&mut self.traffic.0).await;
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub struct Server {
    settings: Settings,
    tls: MakeRustlsConnect,
    /// The last connection worked only with TLS left out.
    is_plain: AtomicBool,
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PostgreSQL at {}", self.settings.shown)
    }
}

impl Server {
    pub fn new(login: &Login) -> Result<Self> {
        let settings = Settings::new(login)?;
        Ok(Self { tls: tls::connector(&settings)?, settings, is_plain: AtomicBool::new(false) })
    }

    /// Asks what planning needs to know, of a server whose address may be wrong.
    pub fn consult<T>(&self, ask: impl AsyncFn(&Client) -> Tried<T>) -> Result<T> {
        block_on(retry_async(Backoff::FIRST_CONTACT, || async { ask(&self.connect().await?.client).await }))
    }

    pub async fn connect(&self) -> Tried<Connection> {
        let connection = self.in_time(self.negotiate()).await?.map_err(|cause| self.explain(&cause))?;
        let prepared = connection.batch_execute(&self.session_sql()).await;
        prepared.trying_to(&format!("set up a session with {self}")).map_err(fault::lasting(|error| {
            error.with_help("check `connection_init_sql`").about("connection_init_sql")
        }))?;
        Ok(connection)
    }

    async fn in_time<T>(&self, connecting: impl Future<Output = T>) -> Tried<T> {
        let limit = self.settings.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        tokio::time::timeout(limit, connecting).await.map_err(|_| {
            let error = Error::environment(format!("can't connect to {self}: no answer in {} s", limit.as_secs()));
            Fault::Passing(error.with_help("check `url`, and that the server is up").about("url"))
        })
    }

    /// `prefer` and `allow` try the other way when the server refuses the first.
    async fn negotiate(&self) -> Result<Connection, tokio_postgres::Error> {
        let (first, second) = match self.settings.ssl_mode() {
            SslMode::Disable => (Negotiation::Disable, None),
            SslMode::Allow => (Negotiation::Disable, Some(Negotiation::Prefer)),
            SslMode::Prefer => (Negotiation::Prefer, Some(Negotiation::Disable)),
            _ => (Negotiation::Require, None),
        };
        match (self.open(first).await, second) {
            (Err(refusal), Some(second)) if fault::state(&refusal) == NOT_ALLOWED || is_about_tls(&refusal) => self
                .open(second)
                .await
                .map_err(|again| if fault::state(&again) == NOT_ALLOWED { refusal } else { again }),
            (opened, _) => opened,
        }
    }

    async fn open(&self, negotiation: Negotiation) -> Result<Connection, tokio_postgres::Error> {
        let Settings { host, port, database, user, password, application, options, .. } = &self.settings;
        let mut config = Config::new();
        config.host(host).port(*port).dbname(database).user(user).password(password).ssl_mode(negotiation);
        config.application_name(application.as_deref().unwrap_or(APPLICATION));
        config.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE / 4).keepalives_retries(4);
        if let Some(options) = options {
            config.options(options);
        }
        let (client, traffic) = config.connect(self.tls.clone()).await?;
        self.is_plain.store(negotiation == Negotiation::Disable, Ordering::Relaxed);
        // Its failure reaches whoever uses the client.
        Ok(Connection { client, traffic: Task(tokio::spawn(async { drop(traffic.await) })) })
    }

    /// Names the setting that is most likely wrong.
    fn explain(&self, cause: &tokio_postgres::Error) -> Fault {
        let (setting, help) = match fault::state(cause) {
            "28P01" => ("password", "check `username` and `password`"),
            NOT_ALLOWED => ("username", "check `username`, `sslmode` and the server's pg_hba.conf"),
            "3D000" => ("url", "check the database's name in `url`"),
            _ if is_about_tls(cause) && !fault::may_pass(cause) => {
                ("url", "check `sslmode` and `sslrootcert` in `url`")
            }
            _ => ("url", "check `url`, and that the server is up"),
        };
        let error = Error::environment(format!("can't connect to {self}: {}", fault::reason(cause)));
        fault::sorted(fault::may_pass(cause), error.with_help(help).about(setting))
    }

    fn session_sql(&self) -> String {
        let path = self.settings.search_path.as_deref().map(escape_literal);
        let path = path.map(|path| format!("SELECT set_config('search_path', {path}, false)"));
        let own = path.iter().chain(&self.settings.init_sql).map(String::as_str);
        // A statement may end in a comment.
        [DEFAULTS].into_iter().chain(own).chain([NEEDS]).collect::<Vec<_>>().join("\n;")
    }

    /// Opens a replication session that has not started to stream. [`Server::connect`] has to have worked before.
    pub async fn replicate(&self, slot: &str, publication: &str, from: wire::Lsn) -> Tried<ReplicationClient> {
        let Settings { host, port, database, user, password, application, options, .. } = &self.settings;
        let mut config = ReplicationConfig::new(host, user, password, database, slot, publication)
            .with_port(*port)
            .with_tls(self.replication_tls())
            .with_start_lsn(from)
            .with_ack_lsn(wire::Lsn::ZERO)
            .with_status_interval(Duration::from_millis(100))
            .with_application_name(application.as_deref().unwrap_or(APPLICATION));
        config.options = options.clone();
        let attempt = format!("replicate from {self}");
        let mut session = ReplicationClient::connect_gated(config).await.trying_to(&attempt)?;
        self.in_time(session.simple_query(&self.session_sql())).await?.trying_to(&attempt)?;
        Ok(session)
    }

    fn replication_tls(&self) -> TlsConfig {
        let mode = match self.settings.ssl_mode() {
            SslMode::Require => wire::SslMode::Require,
            SslMode::VerifyCa => wire::SslMode::VerifyCa,
            SslMode::VerifyFull => wire::SslMode::VerifyFull,
            _ if self.is_plain.load(Ordering::Relaxed) => wire::SslMode::Disable,
            _ => wire::SslMode::Prefer,
        };
        TlsConfig {
            mode,
            ca_pem_path: tls::roots_file(&self.settings).filter(|_| mode.verifies_certificate()),
            sni_hostname: Some(self.settings.host.clone()),
            client_cert_pem_path: self.settings.certificate.clone(),
            client_key_pem_path: self.settings.key.clone(),
        }
    }
}

/// The client tells the kinds of its errors apart only by their wording.
fn is_about_tls(error: &tokio_postgres::Error) -> bool {
    error.to_string().contains("TLS handshake")
}
