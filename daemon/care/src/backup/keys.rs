//! The age keys that archives are encrypted to and opened with.

// age deprecates classic keys, which are what `age-keygen` makes unless given `-pq`.
#![allow(deprecated)]

use std::io::{BufRead, Read};
use std::path::Path;
use std::{fmt, fs};

use age::{pq, x25519};
use base::{At, Error, Result};
use serde::Deserialize;

use super::manifest::damaged;

/// Starts an encrypted file.
pub const AGE_MAGIC: &[u8] = b"age-encryption.org/";

/// An identity file holds a few lines; anything larger is some other file.
const MAX_IDENTITY_FILE: u64 = 1 << 20;

/// An age public key.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Recipient {
    Classic(x25519::Recipient),
    PostQuantum(Box<pq::Recipient>),
}

impl TryFrom<String> for Recipient {
    // The text is never quoted: the usual mistake is to give the secret key.
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        let parsed = text
            .parse()
            .map(Self::Classic)
            .or_else(|_| text.parse().map(|key| Self::PostQuantum(Box::new(key))));
        parsed.map_err(|_| "expected an age public key, as `age-keygen -y` prints it (age1…)")
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(key) => key.fmt(formatter),
            Self::PostQuantum(key) => key.fmt(formatter),
        }
    }
}

/// An encryptor for `recipients`, and a throwaway identity that can also read its output.
///
/// The user's secret key need not be on this machine, and an archive must be read back all the same.
pub fn encryptor(recipients: &[Recipient]) -> Result<(age::Encryptor, Identity)> {
    let (public, identity): (_, Identity) = if let [Recipient::PostQuantum(_), ..] = recipients {
        let own = pq::Identity::generate();
        (Recipient::PostQuantum(Box::new(own.to_public())), Box::new(own))
    } else {
        let own = x25519::Identity::generate();
        (Recipient::Classic(own.to_public()), Box::new(own))
    };
    let all = recipients.iter().chain([&public]).map(|recipient| match recipient {
        Recipient::Classic(key) => key as &dyn age::Recipient,
        Recipient::PostQuantum(key) => key.as_ref(),
    });
    let encryptor = age::Encryptor::with_recipients(all).map_err(|error| {
        Error::invalid(format!("cannot encrypt to these keys: {error}"))
            .remedy("Use only post-quantum keys, or only classic ones.")
    })?;
    Ok((encryptor, identity))
}

pub type Identity = Box<dyn age::Identity + Send + Sync>;

/// Those in the given file, or else in the configured one.
pub fn identities(file: Option<&Path>, configured: Option<&Path>) -> Result<Vec<Identity>> {
    match file.or(configured) {
        Some(file) => read_identities(file),
        None => Err(Error::invalid("the backup is encrypted, and no key was given")
            .remedy("Pass `--identity FILE`, or set backup.identity_file in hermesd/config.toml.")),
    }
}

pub fn decrypt<R: BufRead>(encrypted: R, identities: &[Identity]) -> Result<impl Read + use<R>> {
    let keys = identities.iter().map(|identity| identity.as_ref() as &dyn age::Identity);
    let opened =
        age::Decryptor::new_buffered(encrypted).and_then(|decryptor| decryptor.decrypt(keys));
    opened.map_err(|error| match error {
        age::DecryptError::NoMatchingKeys => {
            Error::invalid("the backup is encrypted to another key")
                .remedy("Pass the right key with `--identity FILE`.")
        }
        other => damaged(other),
    })
}

fn read_identities(path: &Path) -> Result<Vec<Identity>> {
    let invalid = || {
        Error::invalid(format!("{} is not an age identity file", path.display()))
            .remedy("Give the file that `age-keygen` wrote.")
    };
    let metadata = fs::metadata(path).at(path)?;
    if !metadata.is_file() || metadata.len() > MAX_IDENTITY_FILE {
        return Err(invalid());
    }
    let bytes = fs::read(path).at(path)?;
    let text = str::from_utf8(base::files::without_bom(&bytes)).map_err(|_| invalid())?;
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let file =
        age::IdentityFile::from_buffer(lines.join("\n").as_bytes()).map_err(|_| invalid())?;
    file.into_identities().ok().filter(|identities| !identities.is_empty()).ok_or_else(invalid)
}
