//! Which backups make way for a new one.

use std::collections::BTreeSet;

use format::newer_schema::NEWEST_KNOWN;

use super::manifest::{Kind, Manifest};
use super::part::Part;
use super::settings::Settings;
use super::target::Stored;

/// How long a safety copy is exempt. Several restores in a row, in search of the right backup, must
/// not push out the state from before the first.
const SAFETY_SECONDS: f64 = 30.0 * 86400.0;

/// Nobody asks for the copies before a migration or a deletion, so they could fill the disk. Of each
/// kind, the oldest and this many of the newest are exempt.
const NEWEST_UNASKED: usize = 3;

/// When room is short, manual backups beyond this many of the newest go before any other.
const NEWEST_MANUAL: usize = 2;

/// Whether a store has so much less in it than before that history may have been lost.
pub fn shrank(before: &Manifest, now: &Manifest) -> bool {
    before.messages > now.messages.saturating_mul(2)
}

/// The backups to remove now that `newest` is safely stored. `all` is newest first.
pub fn surplus<'a>(
    all: &'a [Stored],
    newest: &Manifest,
    now: f64,
    settings: &Settings,
) -> Vec<&'a Stored> {
    // Another installation's backups are not ours to remove: they may be all that is left of it.
    let own: Vec<(&Stored, &Manifest)> = all
        .iter()
        .filter_map(|stored| Some((stored, stored.manifest()?)))
        .filter(|(_, manifest)| manifest.origin == newest.origin)
        .collect();
    let newest_that = |test: &dyn Fn(&Manifest) -> bool| {
        own.iter().find(|(_, it)| test(it)).map(|(_, it)| it.id.as_str())
    };
    let last_clean = newest_that(&|manifest| manifest.notes.is_empty());
    let last_full = newest_that(&|manifest| shrank(manifest, newest));
    let is_young = |manifest: &Manifest| now - manifest.created_at < SAFETY_SECONDS;
    let mut too_many = Vec::new();
    for kind in [Kind::PreMigration, Kind::PreDelete] {
        let young: Vec<_> = own.iter().filter(|(_, it)| it.is(kind) && is_young(it)).collect();
        too_many.extend(young.iter().skip(NEWEST_UNASKED).rev().skip(1).map(|(_, it)| &it.id));
    }
    // Nothing here can tell what a migration to an unknown schema lost.
    let last_of_schema = |at_most: i64| {
        let has_store = |it: &Manifest| it.files.iter().any(|file| file.path == Part::State.path());
        newest_that(&|it| has_store(it) && it.schema_version <= at_most)
            .filter(|_| newest.schema_version > NEWEST_KNOWN)
    };
    let exempt = [
        last_clean,
        last_full,
        last_of_schema(NEWEST_KNOWN),
        last_of_schema(newest.schema_version - 1),
    ];

    let mut counted = own.clone();
    counted.retain(|(_, it)| {
        it.id == newest.id || !it.is_safety_copy() || !is_young(it) || too_many.contains(&&it.id)
    });
    counted.sort_by_key(|(_, it)| it.id != newest.id);
    let mut surplus = beyond_limits(&counted, settings);
    surplus.retain(|it| it.id != newest.id && !exempt.contains(&Some(it.id.as_str())));
    surplus
}

/// Those over `keep` or `max_size_mb`. `backups` is newest first. A run of manual backups holds one
/// moment many times over, and must not push out the days before it.
fn beyond_limits<'a>(backups: &[(&'a Stored, &Manifest)], settings: &Settings) -> Vec<&'a Stored> {
    let keep = settings.keep.get();
    let (mut scheduled, mut manual, mut days) = (0, 0, BTreeSet::new());
    let (mut beyond, mut first_served, mut last_served) = (Vec::new(), Vec::new(), Vec::new());
    for (later, &(stored, manifest)) in backups.iter().enumerate() {
        let is_over = match manifest.is(Kind::Scheduled) {
            true => scheduled >= keep || days.len() > keep,
            false => later >= keep,
        };
        scheduled += usize::from(manifest.is(Kind::Scheduled));
        manual += usize::from(manifest.is(Kind::Manual));
        days.insert((manifest.created_at / 86400.0).floor() as i64);
        if is_over {
            beyond.push(stored);
        } else if manifest.is(Kind::Manual) && manual > NEWEST_MANUAL {
            last_served.push(stored);
        } else {
            first_served.push(stored);
        }
    }
    let mut bytes = 0_u64;
    for stored in first_served.into_iter().chain(last_served) {
        bytes = bytes.saturating_add(stored.size_bytes);
        if bytes > settings.max_size_mb.saturating_mul(1 << 20) {
            beyond.push(stored);
        }
    }
    beyond.sort_by(|a, b| b.created_at.total_cmp(&a.created_at));
    beyond
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backup::manifest::Description;
    use crate::backup::settings::Address;

    /// Ten daily backups of 1 MB, newest first, each named for its age in days.
    fn removed(settings: &str, change: impl Fn(usize, &mut Manifest)) -> Vec<usize> {
        let all: Vec<_> = (0..10)
            .map(|age| {
                let mut manifest = Manifest::new("default", Kind::Scheduled, "", "here");
                (manifest.id, manifest.created_at, manifest.messages) =
                    (age.to_string(), -86400.0 * age as f64, 100);
                change(age, &mut manifest);
                Stored {
                    id: manifest.id.clone(),
                    created_at: manifest.created_at,
                    size_bytes: 1 << 20,
                    encrypted: false,
                    address: Address::Folder("/".into()),
                    folder: String::new(),
                    description: Some(Description { manifest, ..Description::default() }),
                }
            })
            .collect();
        let newest = all[0].manifest().unwrap();
        surplus(&all, newest, 0.0, &toml::from_str(settings).unwrap())
            .iter()
            .map(|it| it.id.parse().unwrap())
            .collect()
    }

    #[test]
    fn number_and_bytes_are_bounded_but_the_newest_stays() {
        assert_eq!(removed("", |_, _| ()), [7, 8, 9]);
        assert_eq!(removed("max_size_mb = 6", |_, _| ()), [6, 7, 8, 9]);
        assert_eq!(removed("max_size_mb = 0", |_, _| ()), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    }

    #[test]
    fn a_store_that_lost_its_history_does_not_push_out_the_last_copy_of_it() {
        assert_eq!(removed("", |age, it| it.messages = if age < 8 { 3 } else { 100 }), [7, 9]);
    }

    #[test]
    fn backups_of_a_faulty_store_do_not_push_out_the_last_clean_one() {
        assert_eq!(
            removed("", |age, it| it.notes.extend((age < 9).then(|| "index".to_owned()))),
            [7, 8]
        );
    }

    #[test]
    fn unasked_copies_outlast_the_limits_but_do_not_pile_up() {
        let before_deletions = |_, it: &mut Manifest| it.kind = Kind::PreDelete.name().to_owned();
        assert_eq!(removed("max_size_mb = 0", before_deletions), [3, 4, 5, 6, 7, 8]);
    }

    #[test]
    fn other_installations_and_recent_safety_copies_are_left_alone() {
        assert_eq!(removed("", |age, it| it.origin.extend((age == 9).then_some('!'))), [7, 8]);
        let safety_copy = |days: f64| {
            removed("", move |age, it| {
                if age == 9 {
                    (it.kind, it.created_at) =
                        (Kind::PreRestore.name().to_owned(), -86400.0 * days);
                }
            })
        };
        assert_eq!(safety_copy(29.0), [7, 8]);
        assert_eq!(safety_copy(31.0), [7, 8, 9]);
    }
}
