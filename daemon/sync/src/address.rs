//! A PostgreSQL URL. The client library reads all of it but the options for TLS.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use base::{Error, Result};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::tls::{Check, Trust};

/// A connection on which the server has been silent this long is probed.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub struct Address {
    pub config: Config,
    pub trust: Trust,
}

/// The message never quotes the URL, which may hold a password.
fn wrong(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the URL {why}")).remedy(
        "Write it as postgres://USER@HOST:5432/DATABASE, with the password in $PGPASSWORD. \
         In the URL itself, write @ / ? # % as %40 %2F %3F %23 %25.",
    )
}

impl Address {
    pub fn parse(url: &str, password: &str) -> Result<Self> {
        let url = url.trim_start_matches('\u{feff}').trim();
        let is_ours = |scheme: &str| matches!(&*scheme.to_lowercase(), "postgres" | "postgresql");
        let Some((_, url)) = url.split_once("://").filter(|(scheme, _)| is_ours(scheme)) else {
            return Err(wrong("does not start with postgres://"));
        };
        let (place, options) = url.split_once('?').unwrap_or((url, ""));
        // With these in a password, part of it would be taken for the host, which errors name.
        let before_host = place.rsplit_once('@').map_or("", |(before, _)| before);
        if before_host.contains(['@', '/']) || options.contains('@') && !place.contains('@') {
            return Err(wrong("has a character in its password that must be escaped"));
        }
        let (mut mode, mut roots, mut others) = (String::new(), None, Vec::new());
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let decoded = |value| percent_decode_str(value).decode_utf8_lossy().into_owned();
            match option.split_once('=') {
                Some(("sslmode", value)) => mode = value.to_lowercase(),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", value)) => roots = Some(PathBuf::from(decoded(value))),
                _ => others.push(option),
            }
        }
        if roots.as_ref().is_some_and(|path| path.is_relative()) {
            return Err(Error::invalid("sslrootcert must be an absolute path"));
        }
        let mut config: Config =
            format!("postgres://{place}?{}", others.join("&")).parse().map_err(|error| {
                let cause = std::error::Error::source(&error).map(ToString::to_string);
                wrong(format!("cannot be read: {}", cause.unwrap_or_default()))
            })?;
        if config.get_hosts().is_empty() {
            return Err(wrong("names no host"));
        }
        let is_local =
            config.get_hosts().iter().all(is_this_machine) && config.get_hostaddrs().is_empty();
        let (ssl_mode, check) = match mode.as_str() {
            "disable" => (SslMode::Disable, Check::Full),
            "" | "allow" | "prefer" if is_local && roots.is_none() => {
                (SslMode::Prefer, Check::Full)
            }
            "" | "allow" | "prefer" | "require" | "verify-full" => (SslMode::Require, Check::Full),
            "verify-ca" if roots.is_some() => (SslMode::Require, Check::IssuerOnly),
            "verify-ca" => (SslMode::Require, Check::Full),
            "no-verify" => (SslMode::Require, Check::Nothing),
            _ => {
                return Err(Error::invalid("the URL has an unknown sslmode")
                    .remedy("Use verify-full, verify-ca, no-verify or disable."));
            }
        };
        config.ssl_mode(ssl_mode).keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE / 3);
        config.keepalives_retries(3).application_name("hermesd");
        if config.get_password().is_none() && !password.is_empty() {
            config.password(password);
        }
        Ok(Self { config, trust: Trust { roots, check } })
    }

    /// Such as `db.example.com:5432/hermes`.
    pub fn shown(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(path)) => path.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

fn is_this_machine(host: &Host) -> bool {
    match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_tls_unasked() {
        let mode = |url| Address::parse(url, "").ok().map(|address| address.config.get_ssl_mode());
        assert_eq!(mode("postgres://u@db.example/d"), Some(SslMode::Require));
        assert_eq!(mode("postgres://u@db.example/d?sslmode=prefer"), Some(SslMode::Require));
        assert_eq!(mode("postgres://u@localhost/d?hostaddr=192.0.2.1"), Some(SslMode::Require));
        assert_eq!(mode("PostgreSQL://u@[::1]:5433/d"), Some(SslMode::Prefer));
        assert_eq!(mode("postgres://u@db.example/d?sslmode=disable"), Some(SslMode::Disable));
    }

    #[test]
    fn no_error_quotes_a_password() {
        for url in ["u:hunter2@h/d", "postgres://u:a@hunter2@h/d", "postgres://u:1?hunter2=x@h/d"] {
            let message = Address::parse(url, "").err().map(|error| error.message);
            assert!(message.is_some_and(|message| !message.contains("hunter2")), "{url}");
        }
    }
}
