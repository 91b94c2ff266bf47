//! Who may talk to the dashboard: the token, and the checks that keep other sites out.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

/// How long the browser has to present the launch code.
const LAUNCH_WINDOW: Duration = Duration::from_secs(120);

pub struct Guard {
    token: String,
    address: SocketAddr,
    launch: Mutex<Option<(String, Instant)>>,
}

/// 122 random bits from the operating system.
pub fn secret() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Guard {
    pub fn new(address: SocketAddr, token: String) -> Self {
        Self { token, address, launch: Mutex::new(None) }
    }

    pub fn url(&self) -> String {
        format!("http://{}/?token={}", self.address, self.token)
    }

    /// An address that yields the token once. A browser's command line is visible to every user
    /// of the machine, so it gets this instead of the token.
    pub async fn launch_url(&self) -> String {
        let code = secret();
        let url = format!("http://{}/?launch={code}", self.address);
        *self.launch.lock().await = Some((code, Instant::now()));
        url
    }

    /// The token, if `code` is the launch code and still unused.
    pub async fn redeem(&self, code: &str) -> Option<&str> {
        let (_, issued) = self.launch.lock().await.take_if(|(expected, _)| same(expected, code))?;
        (issued.elapsed() < LAUNCH_WINDOW).then_some(self.token.as_str())
    }

    pub fn is_token(&self, candidate: &str) -> bool {
        same(&self.token, candidate)
    }

    /// Whether the request carries the token. It is a header and not a cookie, because a cookie
    /// would also go to every other port of this machine.
    pub fn authorizes(&self, headers: &HeaderMap) -> bool {
        let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        value
            .and_then(|value| value.strip_prefix("Bearer "))
            .is_some_and(|token| self.is_token(token))
    }

    /// Why the request seems to come from another site, if it does.
    pub fn foreign(&self, headers: &HeaderMap) -> Option<&'static str> {
        let host = headers.get(HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if !self.is_loopback_host(host) {
            return Some("the Host header does not name this machine's loopback address");
        }
        let own = format!("http://{host}");
        let crossed = headers
            .get(ORIGIN)
            .is_some_and(|origin| !origin.as_bytes().eq_ignore_ascii_case(own.as_bytes()));
        crossed.then_some("the request comes from another origin")
    }

    /// A name that another site could point at loopback is refused. The port is free, since an
    /// SSH tunnel may have another one.
    fn is_loopback_host(&self, host: &str) -> bool {
        let name = match host.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() => name,
            _ => host,
        };
        name.eq_ignore_ascii_case("localhost")
            || ["127.0.0.1", "[::1]", &self.address.ip().to_string()].contains(&name)
    }
}

/// Compares digests, so that the time taken says nothing about the secret.
fn same(secret: &str, candidate: &str) -> bool {
    Sha256::digest(secret) == Sha256::digest(candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_launch_code_works_once() {
        let guard = Guard::new(([127, 0, 0, 1], 9120).into(), "the-token".to_owned());
        let url = guard.launch_url().await;
        let (_, code) = url.split_once("launch=").unwrap();
        assert!(!url.contains("the-token"));
        assert_eq!(guard.redeem("wrong").await, None);
        assert_eq!(guard.redeem(code).await, Some("the-token"));
        assert_eq!(guard.redeem(code).await, None);
    }
}
