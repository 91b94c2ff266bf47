//! The key that a profile's machines share. The server never has it.

use base::{Error, Result};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

const PREFIX: &str = "hermesd-key-";
const NONCE_BYTES: usize = 24;

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Key([u8; 32]);

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    Ok(bytes)
}

impl Key {
    pub fn new() -> Result<Self> {
        random().map(Self)
    }

    pub fn text(&self) -> String {
        format!("{PREFIX}{}", hex::encode(self.0))
    }

    /// Letter case, white space, quotes and a byte order mark make no difference.
    pub fn parse(text: &str) -> Result<Self> {
        let is_noise = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\'');
        let (text, mut bytes) = (text.replace(is_noise, "").to_ascii_lowercase(), [0; 32]);
        match text.strip_prefix(PREFIX).map(|digits| hex::decode_to_slice(digits, &mut bytes)) {
            Some(Ok(())) => Ok(Self(bytes)),
            _ => Err(Error::invalid(format!(
                "that is not a sync key, which is {PREFIX} and 64 hex digits"
            ))
            .remedy("`hermesctl sync key` prints it on a machine that syncs.")),
        }
    }

    fn derive(&self, purpose: &str, data: &[u8]) -> [u8; 32] {
        // HMAC pads a short key with zeros to its block size.
        let mut block = [0; 64];
        block[..32].copy_from_slice(&self.0);
        let mac = <Hmac<Sha256> as hmac::KeyInit>::new(&block.into());
        mac.chain_update(purpose)
            .chain_update([0])
            .chain_update(data)
            .finalize()
            .into_bytes()
            .into()
    }

    /// By this the server's profile shows whether a key is its own.
    pub fn check(&self) -> Vec<u8> {
        self.derive("check", &[]).to_vec()
    }

    /// What the server calls a session or a job.
    pub fn hide(&self, name: &str) -> Vec<u8> {
        self.derive("name", name.as_bytes())[..16].to_vec()
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.derive("seal", &[]).into())
    }

    /// The result opens only for the same `place`, so the server cannot move it to another row.
    pub fn seal(&self, place: &[u8], plain: &[u8]) -> Result<Vec<u8>> {
        let nonce = random::<NONCE_BYTES>()?;
        let sealed = self.cipher().encrypt(&nonce.into(), Payload { msg: plain, aad: place });
        let mut sealed = sealed.map_err(Error::internal)?;
        sealed.extend(nonce);
        Ok(sealed)
    }

    /// None if it has been altered.
    pub fn open(&self, place: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (sealed, nonce) = sealed.split_last_chunk::<NONCE_BYTES>()?;
        self.cipher().decrypt(&(*nonce).into(), Payload { msg: sealed, aad: place }).ok()
    }
}

impl TryFrom<String> for Key {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.text()
    }
}
