//! `--all-profiles`: asks each profile, and makes one list of the answers.

use std::collections::VecDeque;

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, profiles_client::ProfilesClient},
};

use crate::{context::Context, exit};

#[derive(clap::Args)]
pub struct Choice {
    /// Every profile together
    #[arg(long)]
    pub all_profiles: bool,
}

impl Choice {
    /// The one profile in use, or all those that have a store of sessions.
    pub async fn names(&self, client: &Client, context: &Context) -> Result<Vec<String>> {
        if !self.all_profiles {
            return Ok(vec![context.profile.clone()]);
        }
        if context.profile_given {
            return Err(exit::usage("-p and --all-profiles contradict each other", "Drop one."));
        }
        let reply = stub!(ProfilesClient, client).list_profiles(v1::ListProfilesRequest {}).await?;
        let has_sessions = |it: &v1::Profile| it.stores.iter().any(is_session_store);
        Ok(reply.into_inner().profiles.into_iter().filter(has_sessions).map(|it| it.name).collect())
    }
}

pub fn is_session_store(store: &v1::StoreInfo) -> bool {
    store.name.rsplit('/').next() == Some("state.db")
}

/// What other commands take for a session of any profile.
pub fn reference(profile: &str, session_id: &str) -> String {
    format!("@session:{profile}/{session_id}")
}

/// Takes the head with the greatest key again and again, so that each list keeps its own order.
pub fn merged<T, K: PartialOrd>(lists: Vec<Vec<T>>, key: impl Fn(&T) -> K) -> Vec<T> {
    let (mut lists, mut all) = (Vec::from_iter(lists.into_iter().map(VecDeque::from)), Vec::new());
    let greater =
        |best: &VecDeque<T>, next: &VecDeque<T>| next.front().map(&key) > best.front().map(&key);
    while let Some(item) = lists
        .iter_mut()
        .reduce(|best, next| if greater(best, next) { next } else { best })
        .and_then(VecDeque::pop_front)
    {
        all.push(item);
    }
    all
}
