//! A browser's sign-in, and what keeps other sites' pages from using it.

use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use penstock_model::Micros;

use super::Caller;
use super::tokens::{Digest, digest, new_secret};
use crate::clock::SECOND;
use crate::database::Queries;
use crate::routes::{Access, Call, Route};
use crate::{Code, Error, Result, Service};

const LIFETIME: Micros = 14 * 24 * 3600 * SECOND;

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/sign-in", Access::Public, |call| match call.query("token") {
            Some(token) => sign_in(call, token, call.query("next")),
            None => Ok(Redirect::to("/").into_response()),
        }),
        Route::post("/sign-in", Access::Public, |call| {
            let form = call.form();
            sign_in(call, form.get("token").map_or("", String::as_str), form.get("next").map(String::as_str))
        }),
        Route::post("/sign-out", Access::SignedIn, sign_out),
    ]
}

/// Who the request's cookie signs in.
pub fn caller(service: &Service, headers: &HeaderMap) -> Option<Caller> {
    let (token, expire_time) = *service.tokens.sessions.lock().get(&session(service, headers)?)?;
    service.tokens.holder(&token).ok().filter(|_| service.clock.now() < expire_time)
}

/// Refuses a change that a browser sends for a page of another origin. `SameSite` alone would let in a page on
/// another port of this host.
pub fn check_origin(request: &Parts) -> Result<()> {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST.as_str()).or(request.uri.authority().map(|authority| authority.as_str()));
    // Browsers send the first only to HTTPS and loopback addresses, and the second with every change.
    let is_own = match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, origin)| Some(origin) == host),
        (None, None) => !request.headers.contains_key(COOKIE),
    };
    if is_own || request.method.is_safe() {
        return Ok(());
    }
    let message = "a sign-in is good for changes only on the console's own pages; send a bearer token instead";
    Err(Error::new(Code::PermissionDenied, message))
}

/// Browsers share cookies among the ports of a host, so two services there need two names.
fn cookie_name(service: &Service) -> String {
    format!("penstock-{}", service.address.port())
}

fn session(service: &Service, headers: &HeaderMap) -> Option<Digest> {
    let start = format!("{}=", cookie_name(service));
    let mut cookies =
        headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(&start)).map(digest)
}

fn sign_in(call: &Call, token: &str, next: Option<&str>) -> Result<Response> {
    let (service, token) = (&call.service, digest(token.trim()));
    service.tokens.holder(&token)?.standing.check_person()?;
    let (secret, now) = (new_secret()?, service.clock.now());
    service.database.write(|transaction| {
        transaction.run("DELETE FROM sessions WHERE expire_time <= ?", [now])?;
        transaction.run("INSERT INTO sessions VALUES (?, ?, ?)", (digest(&secret), token, now + LIFETIME))
    })?;
    let mut sessions = service.tokens.sessions.lock();
    sessions.retain(|_, (_, expire_time)| *expire_time > now);
    sessions.insert(digest(&secret), (token, now + LIFETIME));
    Ok(leave_cookie(service, &secret, LIFETIME, next.filter(|next| is_own_path(next)).unwrap_or("/")))
}

/// A browser takes `//host` and `/\host` for another site.
fn is_own_path(text: &str) -> bool {
    text.starts_with('/')
        && !text.starts_with("//")
        && !text.contains('\\')
        && text.is_ascii()
        && text.parse::<Uri>().is_ok()
}

fn sign_out(call: &Call) -> Result<Response> {
    let service = &call.service;
    if let Some(session) = session(service, &call.headers) {
        service.database.write(|transaction| transaction.run("DELETE FROM sessions WHERE digest = ?", [session]))?;
        service.tokens.sessions.lock().remove(&session);
    }
    Ok(leave_cookie(service, "", 0, "/"))
}

fn leave_cookie(service: &Service, value: &str, lifetime: Micros, next: &str) -> Response {
    let (name, seconds) = (cookie_name(service), lifetime / SECOND);
    let secure = if service.url().starts_with("https:") { "; Secure" } else { "" };
    let cookie = format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    ([(SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}
