//! Backups in an S3-compatible bucket.

use std::path::Path;
use std::time::Duration;

use base::{Error, Reason, Result};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::Files;
use crate::backup::settings::S3;
use crate::backup::{BackupTask, stream};

/// S3 allows 10,000 parts, so this is good for archives of up to 160 GB.
const PART: usize = 16 << 20;
/// For one request, which moves at most one part.
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Bucket {
    store: AmazonS3,
    prefix: Key,
    /// Backups block, and `hermesd --backup` has no other runtime.
    runtime: Runtime,
}

fn failed(error: object_store::Error) -> Error {
    Error::new(Reason::Io, error.to_string())
        .named("BACKUP_TARGET_FAILED")
        .remedy("Check the bucket, and [backup.s3] in hermesd/config.toml.")
}

impl Bucket {
    pub fn open(name: &str, prefix: &str, profile: &str, settings: &S3) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let configured = settings.access_key_id.clone().zip(settings.secret_access_key.clone());
        let token = variable("AWS_SESSION_TOKEN").filter(|_| configured.is_none());
        // Given no keys, the library would ask a cloud's metadata service for some.
        let (key, secret) = configured
            .or_else(|| variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")))
            .ok_or_else(|| {
                Error::invalid("there are no keys for the bucket").remedy(
                    "Set access_key_id and secret_access_key under [backup.s3] in hermesd/config.toml, \
                     then run `hermesctl daemon reload`.",
                )
            })?;
        let region = settings.region.clone().or_else(|| variable("AWS_REGION"));
        let endpoint = settings.endpoint.clone().or_else(|| variable("AWS_ENDPOINT_URL"));
        // The library panics on a request that it cannot form.
        let fits_header = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
        let is_url = |text: &String| {
            fits_header(text)
                && reqwest::Url::parse(text)
                    .is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        };
        if ![Some(&key), region.as_ref(), token.as_ref()].into_iter().flatten().all(fits_header)
            || !endpoint.iter().all(is_url)
        {
            return Err(Error::invalid("the bucket's endpoint, region or key is malformed")
                .remedy("Under [backup.s3], give an endpoint that starts with https:// or http://, and no spaces."));
        }

        // It fails only if a provider is installed already.
        #[allow(deprecated)]
        // in favour of aws-lc, a large C build, for its post-quantum key exchange
        let _ = rustls::crypto::ring::default_provider().install_default();
        let plain_http = endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(region.unwrap_or_else(|| "us-east-1".to_owned()))
            .with_access_key_id(key)
            .with_secret_access_key(secret)
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() })
            .with_client_options(
                ClientOptions::new().with_timeout(TIMEOUT).with_allow_http(plain_http),
            );
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(token) = token {
            builder = builder.with_token(token);
        }
        let prefix = Key::parse(format!("{prefix}/{profile}"))
            .map_err(|error| Error::invalid(error.to_string()))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { store: builder.build().map_err(failed)?, prefix, runtime })
    }

    fn key(&self, name: &str) -> Key {
        self.prefix.clone().join(name)
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(request).map_err(failed)
    }
}

impl Files for Bucket {
    fn list(&self) -> Result<Vec<(String, u64)>> {
        let listing = self.wait(self.store.list_with_delimiter(Some(&self.prefix)))?;
        Ok(listing
            .objects
            .iter()
            .filter_map(|object| Some((object.location.filename()?.to_owned(), object.size)))
            .collect())
    }

    fn folders(&self) -> Result<Vec<String>> {
        let listing = self.wait(self.store.list_with_delimiter(Some(&self.prefix)))?;
        Ok(listing.common_prefixes.iter().filter_map(Key::filename).map(str::to_owned).collect())
    }

    fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.wait(self.store.put(&self.key(name), bytes.into())).map(drop)
    }

    fn upload(&self, name: &str, file: &Path, task: &BackupTask) -> Result<()> {
        let mut upload = self.wait(self.store.put_multipart(&self.key(name)))?;
        let mut part = Vec::new();
        let sent = stream::file_chunks(file, "Uploading", task, |chunk| {
            if part.len() >= PART {
                self.wait(upload.put_part(std::mem::take(&mut part).into()))?;
            }
            part.extend_from_slice(chunk);
            Ok(())
        });
        let result = sent
            .and_then(|()| self.wait(upload.put_part(part.into())))
            .and_then(|()| self.wait(upload.complete()));
        if result.is_err()
            && let Err(error) = self.wait(upload.abort())
        {
            tracing::warn!("could not abort the upload of {name}: {error}");
        }
        result.map(drop)
    }

    fn read(&self, name: &str, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let key = self.key(name);
        let size = self.wait(self.store.head(&key))?.size;
        for start in (0..size).step_by(PART) {
            each(&self.wait(self.store.get_range(&key, start..size.min(start + PART as u64)))?)?;
        }
        Ok(())
    }

    fn remove(&self, name: &str) -> Result<()> {
        match self.runtime.block_on(self.store.delete(&self.key(name))) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            other => other.map_err(failed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opening sends no request.
    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        let refusal = |settings: &str| {
            Bucket::open("b", "", "default", &toml::from_str(settings).unwrap())
                .err()
                .unwrap()
                .message
        };
        let keys = "access_key_id = 'a'\nsecret_access_key = 'b'\n";
        for bad in
            ["endpoint = 'localhost:9000'", "endpoint = 'http://local host'", "region = 'eu west'"]
        {
            assert!(refusal(&format!("{keys}{bad}")).contains("malformed"), "{bad}");
        }
        if std::env::var_os("AWS_ACCESS_KEY_ID").is_none() {
            assert!(refusal("access_key_id = 'a'").contains("no keys"));
        }
    }
}
