//! Which filesystem holds a path.

use std::path::Path;

use crate::sys::{Filesystem, FilesystemClass};

pub fn filesystem(path: &Path) -> Filesystem {
    let Some(stat) = path.ancestors().find_map(|existing| rustix::fs::statfs(existing).ok()) else {
        return Filesystem::named("unknown");
    };
    let name: String =
        stat.f_fstypename.iter().take_while(|&&c| c != 0).map(|&c| char::from(c as u8)).collect();
    let named = Filesystem::named(&name);
    let class = match named.class {
        // The host's shared folder, in a macOS guest.
        FilesystemClass::Native if name == "AppleVirtIOFS" => FilesystemClass::CrossVm,
        FilesystemClass::Native if stat.f_flags & libc::MNT_LOCAL as u32 == 0 => {
            FilesystemClass::Network
        }
        class => class,
    };
    Filesystem { class, ..named }
}
