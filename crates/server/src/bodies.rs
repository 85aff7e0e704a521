//! The bodies of requests: reading one within its limits, and letting the rest of one that was refused arrive.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use http_body::{Frame, SizeHint};

use crate::{Error, Result};

/// The most bytes in a request's body.
const MAX_BODY_BYTES: usize = 4 << 20;
/// How long a body may take to arrive.
const PATIENCE: Duration = Duration::from_secs(60);

/// All of a body.
pub async fn read(mut body: Body) -> Result<Bytes> {
    let whole = tokio::time::timeout(PATIENCE, read_whole(&mut body)).await;
    whole.map_err(|_| Error::invalid("the request's body took more than a minute to arrive"))?
}

/// One that states a length past the limit is refused before any of it has come.
async fn read_whole(body: &mut Body) -> Result<Bytes> {
    let mut whole = Vec::new();
    while body.size_hint().lower().saturating_add(whole.len() as u64) <= MAX_BODY_BYTES as u64 {
        let Some(part) = next_part(body).await? else { return Ok(whole.into()) };
        whole.extend_from_slice(&part);
    }
    Err(Error::invalid(format!("Request payload size exceeds the limit: {MAX_BODY_BYTES} bytes")))
}

async fn next_part(body: &mut Body) -> Result<Option<Bytes>> {
    let frame = poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).await.transpose();
    let frame = frame.map_err(|error| Error::invalid(format!("the request's body broke off: {error}")))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Has whatever the handler leaves of a request's body read and thrown away. Otherwise a client that is still sending
/// would see a broken connection, and never the refusal. A gRPC stream has no end to wait for.
pub async fn hear_out(request: Request) -> Request {
    let is_grpc = request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    if is_grpc { request } else { request.map(|body| Body::new(HeardOut(body))) }
}

struct HeardOut(Body);

impl HttpBody for HeardOut {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.0).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Drop for HeardOut {
    fn drop(&mut self) {
        if !self.0.is_end_stream() {
            let mut rest = std::mem::take(&mut self.0);
            tokio::spawn(tokio::time::timeout(PATIENCE, async move {
                while let Ok(Some(_)) = next_part(&mut rest).await {}
            }));
        }
    }
}
