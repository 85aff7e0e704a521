//! Opens the port, starts the parts, and stops on a signal.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::middleware::map_request;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use penstock_plan::log::say;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Config, Error, PARTS, Result, Service, Tls, bodies, routes};

/// Runs the service until SIGINT or SIGTERM, at which its jobs stop at a checkpoint, to resume at its next start.
pub fn serve(config: Config) -> Result<()> {
    penstock_cluster::hide_environment();
    let (listener, address) = bind(&config.listen).map_err(|cause| {
        let error = penstock_plan::Error::io(format_args!("listen on {}", config.listen), &cause);
        error.with_help("see if a service is running already, or give another address in `--listen`")
    })?;
    let service = Service::open(config, address)?;
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Error::io("start the service's threads", &error))?;
    let ended = runtime.block_on(run(&service, listener));
    runtime.shutdown_background();
    ended
}

async fn run(service: &Arc<Service>, listener: TcpListener) -> Result<()> {
    let handle = |kind| signal(kind).map_err(|error| Error::io("handle signals", &error));
    let (mut interrupt, mut terminate) = (handle(SignalKind::interrupt())?, handle(SignalKind::terminate())?);
    let mut signalled = async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
    let tls = match &service.config.tls {
        Some(files) => Some(load_certificate(files).await?),
        None => None,
    };
    if tls.is_some() {
        serve_topics_locally(service).map_err(|error| Error::io("listen on loopback", &error))?;
    }
    let router = router(service);
    PARTS.iter().try_for_each(|part| (part.start)(service))?;
    greet(service);
    // Jobs that are stopping still need their topics, so the port stays open until they have.
    let stop = async {
        signalled().await;
        say("Stopping the jobs at a checkpoint. Interrupt again to quit at once.");
        tokio::select! { () = service.supervisor.shut_down() => (), () = signalled() => () }
    };
    tokio::select! {
        ended = listen(listener, tls, router) => ended.map_err(|error| Error::io("take calls", &error)),
        () = stop => Ok(()),
    }
}

/// Routers that authorise their own calls are merged in here. All else goes by the table of routes.
fn router(service: &Arc<Service>) -> Router {
    Router::new().fallback(routes::dispatch).with_state(service.clone()).merge(crate::topics::router(service))
}

pub(crate) async fn listen(listener: TcpListener, tls: Option<RustlsConfig>, router: Router) -> std::io::Result<()> {
    let (server, router) = (axum_server::from_tcp(listener)?, router.layer(map_request(bodies::hear_out)));
    match tls {
        Some(tls) => {
            server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(router.into_make_service()).await
        }
        None => server.acceptor(NoDelayAcceptor).serve(router.into_make_service()).await,
    }
}

/// Jobs on this machine may not trust the certificate, or reach the name on it. They still need their tokens.
fn serve_topics_locally(service: &Arc<Service>) -> std::io::Result<()> {
    let (listener, address) = bind("127.0.0.1:0")?;
    service.topics_address.get_or_init(|| address);
    tokio::spawn(listen(listener, None, crate::topics::router(service)));
    Ok(())
}

fn bind(address: &str) -> std::io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true).and(listener.local_addr()).map(|address| (listener, address))
}

async fn load_certificate(files: &Tls) -> Result<RustlsConfig> {
    // Two providers are linked in, so one has to be named. An error means that one has been.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    RustlsConfig::from_pem_file(&files.certificate, &files.key).await.map_err(|error| {
        let (certificate, key) = (files.certificate.display(), files.key.display());
        Error::invalid(format!("can't use the certificate {certificate} with the key {key}: {error}; both must be PEM"))
    })
}

fn greet(service: &Service) {
    let scheme = if service.config.tls.is_some() { "https" } else { "http" };
    say(format_args!("Listening on {scheme}://{}", service.address));
    if let Some(token) = service.tokens.made_for_admin() {
        say(format_args!("Sign in at {}/sign-in?token={token}", service.url()));
    }
    if service.config.tls.is_none() && !service.address.ip().is_loopback() {
        say("Tokens cross the network in the clear. Give `--tls-cert` and `--tls-key`, or put a TLS proxy in front.");
    }
}
