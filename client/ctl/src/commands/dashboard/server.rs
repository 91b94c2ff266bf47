//! Accepts connections, and routes the requests that the guard lets through.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    header::{HeaderValue, LOCATION},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet, time};

use super::{
    assets, export,
    guard::Guard,
    relay::Relay,
    reply::{self, Failure, Reply},
};

/// A browser opens six.
const MAX_CONNECTIONS: usize = 128;
const MAX_BODY_BYTES: usize = 1 << 20;
/// How long a request's head, and then its body, may take to arrive.
const PATIENCE: Duration = Duration::from_secs(30);

/// With Trusted Types required and no policy allowed, the page cannot turn a string into HTML or
/// script even by mistake.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub struct Site {
    pub guard: Guard,
    pub relay: Relay,
    /// The profile of an address that names none.
    pub profile: String,
    /// The home that the page's commands must name, in Base64. Only holders of the token are told.
    pub home: HeaderValue,
}

pub async fn serve(listener: TcpListener, site: Site) {
    let site = Arc::new(site);
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely: give connections time to end.
            time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // A pushed change is a small write that must not wait for the previous one's acknowledgement.
        _ = stream.set_nodelay(true);
        let site = Arc::clone(&site);
        let service = service_fn(move |request| Arc::clone(&site).respond(request));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        connections.spawn(http.serve_connection(TokioIo::new(stream), service));
    }
}

impl Site {
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let has_token = self.guard.authorizes(request.headers());
        let mut reply = self.route(request).await.unwrap_or_else(Failure::into_reply);
        if has_token {
            reply.headers_mut().insert("hermesd-home", self.home.clone());
        }
        for (name, value) in HEADERS {
            reply.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        Ok(reply)
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Reply, Failure> {
        let (head, body) = request.into_parts();
        if let Some(why) = self.guard.foreign(&head.headers) {
            return Err(Failure::new(StatusCode::FORBIDDEN, why));
        }
        let call = head.uri.path().strip_prefix("/api/");
        if call.is_some() && !self.guard.authorizes(&head.headers) {
            return Err(Failure::new(
                StatusCode::UNAUTHORIZED,
                "open the link that `hermesctl dashboard` prints",
            ));
        }
        match (head.method, call) {
            (Method::POST, Some("export")) => {
                export::download(self.relay.client().await?, json(body).await?).await
            }
            (Method::POST, Some(method)) => self.relay.call(method, json(body).await?).await,
            (Method::GET | Method::HEAD, None) => match head.uri.path() {
                "/" => Ok(self.front_page(head.uri.query().unwrap_or_default()).await),
                path => assets::find(path)
                    .ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "there is no such page")),
            },
            _ => Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "pages take GET, and calls take POST",
            )),
        }
    }

    /// Without the token the status is 401 but the page is the same. It holds no data, and a
    /// browser that has the token from an earlier visit carries on, which is how bookmarks work.
    async fn front_page(&self, query: &str) -> Reply {
        let parameter = |name| {
            query.split('&').find_map(|pair: &str| pair.strip_prefix(name)).unwrap_or_default()
        };
        let redeemed = self.guard.redeem(parameter("launch=")).await;
        if let Some(location) =
            redeemed.and_then(|token| format!("/?token={token}").try_into().ok())
        {
            let mut reply = reply::whole(StatusCode::SEE_OTHER, "text/plain", "");
            reply.headers_mut().insert(LOCATION, location);
            return reply;
        }
        let accepted = self.guard.is_token(parameter("token="));
        let status = if accepted { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
        reply::whole(status, "text/html; charset=utf-8", assets::page(&self.profile, accepted))
    }
}

async fn json(body: Incoming) -> Result<Value, Failure> {
    let collected = time::timeout(PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect())
        .await
        .map_err(|_| {
            Failure::new(StatusCode::REQUEST_TIMEOUT, "the request did not arrive in time")
        })?
        .map_err(|_| {
            Failure::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request is over 1 MiB, or was cut short",
            )
        })?;
    serde_json::from_slice(&collected.to_bytes())
        .map_err(|error| Failure::new(StatusCode::BAD_REQUEST, error))
}
