//! The viewer's HTTP server. It answers only under its token, and only to the names of the loopback address, so that
//! neither another user of the host nor a web page in the user's browser gets anything.

use super::sources::Sources;
use anyhow::{Context, Result};
use axum::{
    Json, Router,
    body::Bytes,
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use rtrace_analysis::viewer::{Index, served_page};
use serde::Deserialize;
use std::{net::TcpListener, sync::Arc};
use subtle::ConstantTimeEq;

const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
/// The page asks for much less at a time.
const MAX_REPLY_BYTES: u64 = 256 << 20;

struct Viewer {
    token: String,
    index: Index,
    description: Bytes,
    sources: Sources,
}

type Shared = State<Arc<Viewer>>;

/// Runs until the process is ended.
pub fn serve(listener: TcpListener, token: String, mut index: Index) -> Result<()> {
    let (sources, description) = (Sources::new(&index.description)?, std::mem::take(&mut index.description).into());
    let viewer = Arc::new(Viewer { token, index, description, sources });
    let routes = Router::new()
        .route("/{token}/", get(Html(served_page())))
        .route("/{token}/description", get(async |State(viewer): Shared| viewer.description.clone()))
        .route("/{token}/blocks", post(blocks))
        .route("/{token}/source", get(source))
        .layer(middleware::from_fn_with_state(viewer.clone(), guard))
        .with_state(viewer);
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
        axum::serve(listener, routes).await.context("the viewer's server has failed")
    })
}

/// Any port is accepted, since `ssh -L` may forward from another one.
async fn guard(State(viewer): Shared, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = host.is_some_and(|host| LOOPBACK_NAMES.contains(&host.host()) && !host.as_str().contains('@'));
    let token = request.uri().path().split('/').nth(1).unwrap_or_default();
    if !is_loopback || !bool::from(token.as_bytes().ct_eq(viewer.token.as_bytes())) {
        return StatusCode::NOT_FOUND.into_response();
    }
    let mut response = next.run(request).await;
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// The request lists offsets and lengths, and the reply has those blocks one after another.
async fn blocks(State(viewer): Shared, Json(wanted): Json<Vec<(u64, u32)>>) -> Result<Vec<u8>, (StatusCode, String)> {
    if wanted.iter().map(|&(_, length)| u64::from(length)).sum::<u64>() > MAX_REPLY_BYTES {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, "too many blocks at once".into()));
    }
    let mut bytes = vec![];
    let read = wanted.into_iter().try_for_each(|(offset, length)| viewer.index.read(offset, length, &mut bytes));
    read.map(|()| bytes).map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))
}

#[derive(Deserialize)]
struct Position {
    file: String,
    line: usize,
}

async fn source(State(viewer): Shared, Query(Position { file, line }): Query<Position>) -> Json<Vec<(usize, String)>> {
    Json(viewer.sources.around(&file, line).unwrap_or_default())
}
