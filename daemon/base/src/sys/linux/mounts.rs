//! Which filesystem holds a path.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::sys::Filesystem;

pub fn filesystem(path: &Path) -> Filesystem {
    let path = layout::resolve(path).unwrap_or_else(|_| path.to_path_buf());
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    Filesystem::named(&type_at(&table, &path).unwrap_or_else(|| "unknown".to_owned()))
}

/// The type of the mount in force at `path`. The table is read as bytes because one mount point
/// that is not UTF-8 must not hide the others.
fn type_at(table: &[u8], path: &Path) -> Option<String> {
    let mounts = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ');
        let point = unescape(fields.nth(4)?);
        let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
        path.starts_with(&point).then(|| (point.components().count(), kind))
    });
    // Of equals, `max_by_key` takes the last, which is the one mounted on top.
    mounts
        .max_by_key(|(depth, _)| *depth)
        .map(|(_, kind)| String::from_utf8_lossy(kind).into_owned())
}

/// The kernel writes space, tab, newline and backslash as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                bytes.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TABLE: &[u8] = b"1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
        2 1 0:2 / /mnt/my\\040files rw - virtiofs share rw\n\
        3 1 0:3 / /mnt/\xff rw - tmpfs tmpfs rw\n\
        4 1 0:4 / /data rw - xfs /dev/sdb rw\n\
        5 4 0:5 / /data rw master:2 shared:3 - nfs4 host:/export rw\n";

    #[test]
    fn the_deepest_and_topmost_mount_counts() {
        for (path, kind) in [
            ("/mnt/my files/a", "virtiofs"),
            ("/mnt/my", "ext4"),
            ("/data/x", "nfs4"),
            ("/database", "ext4"),
        ] {
            assert_eq!(type_at(TABLE, Path::new(path)).as_deref(), Some(kind), "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_mount_point_is_found_after_any_junk(junk: Vec<u8>, name in "[ \t\n\\\\0-7a-c-]{1,12}") {
            let escaped: String = name
                .chars()
                .map(|c| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u8) } else { c.to_string() })
                .collect();
            let table = [&junk, TABLE, format!("6 1 0:6 / /{escaped} rw - 9p host rw\n").as_bytes()].concat();
            prop_assert_eq!(type_at(&table, &Path::new("/").join(name).join("state.db")), Some("9p".to_owned()));
        }
    }
}
