//! `hermesctl profiles`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, profiles_client::ProfilesClient},
};
use serde_json::json;

use crate::{
    all_profiles::is_session_store,
    context::Context,
    output::{self, Table, wire},
};

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let profiles = stub!(ProfilesClient, client)
        .list_profiles(v1::ListProfilesRequest {})
        .await?
        .into_inner()
        .profiles;
    let selected =
        |profile: &v1::Profile| profile.name.eq_ignore_ascii_case(context.profile.trim());
    if context.json {
        let rows = profiles.iter().map(|profile| {
            let stores: Vec<_> = profile.stores.iter().map(wire::store).collect();
            json!({ "name": profile.name, "home": profile.home, "selected": selected(profile), "stores": stores })
        });
        return output::json(&rows.collect::<Vec<_>>());
    }
    let mut table = Table::new(["", "Profile", "Store", "Size", "Home"]).numbers([3]).whole([0, 1]);
    for profile in &profiles {
        let store = profile.stores.iter().find(|store| is_session_store(store));
        table.row([
            if selected(profile) { "*" } else { "" },
            &profile.name,
            &store.map_or("none yet".to_owned(), wire::store_state),
            &store.map_or(String::new(), |store| output::bytes(store.size_bytes + store.wal_bytes)),
            &profile.home,
        ]);
    }
    Ok(table.print()?)
}
