//! `hermesctl insights`.

mod job_names;
mod json;
mod text;

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, sessions_client::SessionsClient},
};
use jiff::tz::TimeZone;

use self::job_names::JobNames;
use crate::{all_profiles, context::Context, output};

#[derive(clap::Args)]
pub struct Args {
    /// Cover the sessions that started in this many days up to now
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    days: u32,
    /// Only sessions from this source, such as cli or telegram
    #[arg(long)]
    source: Option<String>,
    /// Print only this table
    #[arg(long, value_name = "WHAT")]
    by: Option<text::Breakdown>,
    #[command(flatten)]
    profiles: all_profiles::Choice,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let request = v1::GetInsightsRequest {
        profiles: args.profiles.names(&client, context).await?,
        days: args.days,
        source: args.source.unwrap_or_default(),
        time_zone: time_zone(),
        ..Default::default()
    };
    let report = stub!(SessionsClient, client).get_insights(request).await?.into_inner();
    report.warnings.iter().for_each(|warning| output::warn(warning));
    let names = JobNames::of(&client, &report.jobs).await?;
    if context.json {
        output::json(&json::report(&report, &names))
    } else {
        text::print(&report, &names, args.by)
    }
}

/// The user's zone, which a daemon under a service manager may not share. Empty if it has no name.
fn time_zone() -> String {
    let rule = || std::env::var("TZ").ok().filter(|rule| TimeZone::posix(rule).is_ok());
    TimeZone::system().iana_name().map(String::from).or_else(rule).unwrap_or_default()
}
