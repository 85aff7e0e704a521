//! The one table of routes, with who may call each, and how a request reaches its handler.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::response::{IntoResponse, Response};
use penstock_plan::log::say;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::auth::{self, Caller, Permission};
use crate::{Code, Error, PARTS, Result, Service, bodies};

/// The most items on one page of a list.
const MAX_PAGE_SIZE: usize = 1000;

/// Given to every response whose handler did not set them. Pages can have no inline script, and no other site can
/// frame them or load what they load.
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    (
        "content-security-policy",
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; \
         form-action 'self'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

static TABLE: LazyLock<Vec<Route>> = LazyLock::new(|| PARTS.iter().flat_map(|part| (part.routes)()).collect());

/// Who may call a route. The admin may call all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Access {
    /// Anyone. Only for signing in, and for the console's own styles and scripts.
    Public,
    /// Any person's token. The handler shows only what [`Caller::may`] allows.
    SignedIn,
    /// Those who have this permission in the project that the path's `{project}` names.
    Project(Permission),
    /// Those who have either permission there.
    Either(Permission, Permission),
    /// A worker, by the cluster's secret.
    Worker,
    /// The admin alone.
    Admin,
}

/// Answers a call, on a thread where it may block. A route that changes anything must not be a `GET`.
pub type Handler = fn(&Call) -> Result<Response>;

/// One row of the table.
pub struct Route {
    /// Its HTTP method.
    pub method: Method,
    /// Its path. A segment is plain text, `{name}`, or, last of all, `{name}:verb`.
    pub path: String,
    /// Who may call it.
    pub access: Access,
    handler: Handler,
}

impl Route {
    /// A route for any method.
    pub fn new(method: Method, path: impl Into<String>, access: Access, handler: Handler) -> Self {
        Self { method, path: path.into(), access, handler }
    }

    /// A `GET` route, which also answers `HEAD`.
    pub fn get(path: impl Into<String>, access: Access, handler: Handler) -> Self {
        Self::new(Method::GET, path, access, handler)
    }

    /// A `POST` route.
    pub fn post(path: impl Into<String>, access: Access, handler: Handler) -> Self {
        Self::new(Method::POST, path, access, handler)
    }

    /// The value of each `{name}`, if the path is this route's.
    fn capture(&self, path: &str) -> Option<BTreeMap<String, String>> {
        let (mut segments, mut values) = (path.split('/'), BTreeMap::new());
        for pattern in self.path.split('/') {
            let segment = percent_decode_str(segments.next()?).decode_utf8_lossy();
            match pattern.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
                Some((name, verb)) => {
                    let value = segment.strip_suffix(verb).filter(|value| !value.is_empty())?;
                    values.insert(name.into(), value.into());
                }
                None if pattern == segment => {}
                None => return None,
            }
        }
        segments.next().is_none().then_some(values)
    }
}

/// Every route but those of topics, which authorise their own calls.
pub fn table() -> &'static [Route] {
    &TABLE
}

/// A request that has passed its route's [`Access`].
pub struct Call {
    /// The service.
    pub service: Arc<Service>,
    /// Who calls. On a public route it is a caller with no roles.
    pub caller: Caller,
    /// The request's headers.
    pub headers: HeaderMap,
    /// Its whole body.
    pub body: Bytes,
    path: BTreeMap<String, String>,
    query: BTreeMap<String, String>,
}

impl Call {
    /// The value of `{name}` in the path, or `""` if the route has none. A `{project}` or `{location}` is valid.
    pub fn param(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    /// A value of the query string, unless it is missing or empty.
    pub fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A value of the query string, as a number or the like.
    pub fn parsed<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| Error::invalid(format!("{text:?} is not a valid `{name}`")));
        self.query(name).map(parse).transpose()
    }

    /// The query's `pageSize`: 100 if it is missing or 0, and at most 1,000.
    pub fn page_size(&self) -> Result<usize> {
        Ok(self.parsed("pageSize")?.filter(|size| *size > 0).unwrap_or(100).min(MAX_PAGE_SIZE))
    }

    /// The body as JSON, nested at most 128 deep. An empty body is `{}`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(if self.body.is_empty() { b"{}" } else { &self.body })
            .map_err(|error| Error::invalid(format!("Invalid JSON payload received: {error}")))
    }

    /// The body as an HTML form.
    pub fn form(&self) -> BTreeMap<String, String> {
        url::form_urlencoded::parse(&self.body).into_owned().collect()
    }
}

/// A JSON response.
pub fn reply(value: impl Serialize) -> Result<Response> {
    Ok(Json(value).into_response())
}

/// Answers any request by the table.
pub(crate) async fn dispatch(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let method = if request.method == Method::HEAD { &Method::GET } else { &request.method };
    let mut routes = table().iter().filter(|route| route.method == *method);
    let mut response = match routes.find_map(|route| Some((route, route.capture(request.uri.path())?))) {
        Some((route, path)) => answer(service, route, path, request, body).await.into_response(),
        None => {
            let unknown = || Error::not_found(format!("there is no {} {}", request.method, request.uri.path()));
            auth::identify(&service, &request).err().unwrap_or_else(unknown).into_response()
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn answer(
    service: Arc<Service>,
    route: &'static Route,
    path: BTreeMap<String, String>,
    request: Parts,
    body: Body,
) -> Result<Response> {
    let caller = auth::admit(&service, &request, route.access, path.get("project").map_or("", String::as_str))?;
    ["project", "location"]
        .iter()
        .try_for_each(|kind| path.get(*kind).map_or(Ok(()), |id| auth::check_id(kind, id)))?;
    let body = bodies::read(body).await?;
    let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let call = Call { service: service.clone(), caller, headers: request.headers, body, path, query };
    service.blocking(move |_| (route.handler)(&call)).await.inspect_err(|error| {
        if error.code == Code::Internal {
            say(format_args!("{} {} failed: {error}", route.method, route.path));
        }
    })
}
