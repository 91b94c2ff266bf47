//! The `[alerts]` table of the daemon's settings.

use base::findings::Severity;
use layout::DEFAULT_PROFILE;
use serde::{Deserialize, Deserializer, de};

use super::channel::Channel;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A shell command to run for each new finding.
    command: String,
    /// Where Hermes sends new findings, such as `telegram` or `discord:#ops`.
    deliver: String,
    /// The profile whose platforms and credentials `deliver` uses.
    #[serde(deserialize_with = "profile_name")]
    profile: String,
    /// The least that is sent.
    #[serde(deserialize_with = "severity")]
    pub severity: Severity,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            command: String::new(),
            deliver: String::new(),
            profile: DEFAULT_PROFILE.to_owned(),
            severity: Severity::Warning,
        }
    }
}

impl Settings {
    pub fn channels(&self) -> Vec<Channel<'_>> {
        let (command, target) = (self.command.trim(), self.deliver.trim());
        let command = (!command.is_empty()).then_some(Channel::Command(command));
        let deliver =
            (!target.is_empty()).then_some(Channel::Deliver { target, profile: &self.profile });
        command.into_iter().chain(deliver).collect()
    }
}

fn profile_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    layout::profile_name(&String::deserialize(input)?)
        .ok_or_else(|| de::Error::custom("expected the name of a profile"))
}

/// In any letter case.
fn severity<'de, D: Deserializer<'de>>(input: D) -> Result<Severity, D::Error> {
    let word = String::deserialize(input)?.to_lowercase();
    Severity::deserialize(de::value::StringDeserializer::new(word))
}
