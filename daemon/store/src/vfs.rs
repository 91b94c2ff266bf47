//! A thin VFS over SQLite's `unix` one, for every file that the daemon opens. It hands lock requests
//! to [`FileLocks`], keeps writes and syncs to a size that works, and beats the thread's pulse on every
//! completed read, write and sync.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use base::{Error, Result, pulse};
use parking_lot::Mutex;
use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};
use rusqlite::{Connection, OpenFlags};

use crate::locks::FileLocks;

const NAME: &CStr = c"hermesd";

/// A statement's undo log stays in memory up to this size; SQLite's 64 KiB is less than one append.
const STATEMENT_JOURNAL_BYTES: c_int = 4 << 20;

/// The `unix` VFS drops the high bits of a length of 128 KiB or more, and reports the short write as
/// a full disk. An undo log that leaves memory is written in one call, of `STATEMENT_JOURNAL_BYTES`.
const MAX_WRITE_BYTES: c_int = 64 << 10;

/// A store's file is synced each time that a connection has written this much to it. On a slow disk,
/// one sync of a whole migration would take so long that the watchdog ends the daemon.
const MAX_UNSYNCED_BYTES: i64 = 256 << 20;

/// For how long a write that found no room explains an `SQLITE_FULL`. A rollback comes in between.
const FULL_FOR: Duration = Duration::from_secs(60);

static LAST_FULL: Mutex<Option<(Instant, Role)>> = Mutex::new(None);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A store's main file, or a WAL or rollback journal.
    Durable,
    Temporary,
    /// A database that is not served, such as the copy for a backup.
    Scratch,
}

/// The kind of file for which the system has just had no room, if any. SQLite also says "full" at
/// `max_page_count`, and when a table has run out of rowids.
pub fn recently_full() -> Option<Role> {
    LAST_FULL.lock().filter(|(time, _)| time.elapsed() < FULL_FOR).map(|(_, role)| role)
}

thread_local! {
    /// The locks for the main file that this thread is opening.
    static OPENING: Cell<Option<FileLocks>> = const { Cell::new(None) };
}

/// What SQLite allocates for each file. The `unix` VFS's own file follows it in memory.
#[repr(C)]
struct Shim {
    base: sqlite3_file,
    /// `None` for journals, temporary files and attached databases.
    locks: Option<Box<FileLocks>>,
    role: Role,
    unsynced_bytes: i64,
}

pub fn open(path: &Path, flags: OpenFlags, locks: FileLocks) -> Result<Connection> {
    register()?;
    OPENING.set(Some(locks));
    let opened =
        Connection::open_with_flags_and_vfs(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX, NAME);
    OPENING.set(None);
    Ok(opened?)
}

pub fn register() -> Result<()> {
    static CODE: OnceLock<c_int> = OnceLock::new();
    // SAFETY: both options take one int, and are refused harmlessly if SQLite is already in use.
    // The copy of the `unix` VFS is leaked, as registration requires; it keeps that VFS's app data,
    // which its methods, all reused here but `xOpen`, expect.
    let code = *CODE.get_or_init(|| unsafe {
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0 as c_int);
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_STMTJRNL_SPILL, STATEMENT_JOURNAL_BYTES);
        let Some(&unix) = ffi::sqlite3_vfs_find(c"unix".as_ptr()).as_ref() else {
            return ffi::SQLITE_ERROR;
        };
        _ = UNIX_OPEN.set(unix.xOpen);
        let shim = sqlite3_vfs {
            szOsFile: unix.szOsFile + size_of::<Shim>() as c_int,
            pNext: ptr::null_mut(),
            zName: NAME.as_ptr(),
            xOpen: Some(open_file),
            ..unix
        };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(shim)), 1)
    });
    if code == ffi::SQLITE_OK {
        Ok(())
    } else {
        Err(Error::from_sqlite(code, "cannot register the VFS".into()))
    }
}

type Open = unsafe extern "C" fn(
    *mut sqlite3_vfs,
    *const c_char,
    *mut sqlite3_file,
    c_int,
    *mut c_int,
) -> c_int;
static UNIX_OPEN: OnceLock<Option<Open>> = OnceLock::new();

fn real(file: *mut sqlite3_file) -> *mut sqlite3_file {
    file.cast::<Shim>().wrapping_add(1).cast()
}

/// Calls a method of the real file behind a shim, giving `$missing` if it has no such method.
macro_rules! real {
    ($file:expr, $method:ident($($argument:expr),*), $missing:expr) => {{
        let file = real($file);
        // SAFETY: SQLite calls our methods only on a file that `open_file` opened, so a real open
        // file follows the shim, and the arguments are the ones that SQLite passed for this method.
        unsafe { (*(*file).pMethods).$method.map_or($missing, |method| method(file $(, $argument)*)) }
    }};
}

/// Defines methods that only pass the call on.
macro_rules! forward {
    ($($name:ident = $method:ident($($argument:ident: $type:ty),*);)*) => {$(
        unsafe extern "C" fn $name(file: *mut sqlite3_file $(, $argument: $type)*) -> c_int {
            let code = real!(file, $method($($argument),*), ffi::SQLITE_IOERR);
            pulse::beat();
            code
        }
    )*};
}

forward! {
    read = xRead(buffer: *mut c_void, length: c_int, offset: i64);
    truncate = xTruncate(size: i64);
    sync = xSync(flags: c_int);
    file_size = xFileSize(size: *mut i64);
    file_control = xFileControl(operation: c_int, argument: *mut c_void);
    sector_size = xSectorSize();
    device_characteristics = xDeviceCharacteristics();
    shm_map = xShmMap(region: c_int, size: c_int, extend: c_int, out: *mut *mut c_void);
    shm_unmap = xShmUnmap(delete: c_int);
    fetch = xFetch(offset: i64, length: c_int, out: *mut *mut c_void);
    unfetch = xUnfetch(offset: i64, page: *mut c_void);
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 3,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xFileSize: Some(file_size),
    xLock: Some(lock),
    xUnlock: Some(unlock),
    xCheckReservedLock: Some(check_reserved),
    xFileControl: Some(file_control),
    xSectorSize: Some(sector_size),
    xDeviceCharacteristics: Some(device_characteristics),
    xShmMap: Some(shm_map),
    xShmLock: Some(shm_lock),
    xShmBarrier: Some(shm_barrier),
    xShmUnmap: Some(shm_unmap),
    xFetch: Some(fetch),
    xUnfetch: Some(unfetch),
};

unsafe extern "C" fn open_file(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: `file` points to `szOsFile` bytes, room for a shim and a real file. A null method
    // table tells SQLite that there is nothing to close after a failure.
    unsafe {
        let open = UNIX_OPEN.get().copied().flatten();
        let code =
            open.map_or(ffi::SQLITE_CANTOPEN, |open| open(vfs, name, real(file), flags, out_flags));
        let opened = code == ffi::SQLITE_OK;
        let is_main = opened && flags & ffi::SQLITE_OPEN_MAIN_DB != 0;
        let base = sqlite3_file { pMethods: if opened { &raw const METHODS } else { ptr::null() } };
        let locks = is_main.then(|| OPENING.take()).flatten().map(Box::new);
        let is_journal = flags & (ffi::SQLITE_OPEN_WAL | ffi::SQLITE_OPEN_MAIN_JOURNAL) != 0;
        let role = if name.is_null() {
            Role::Temporary
        } else if is_journal || locks.is_some() {
            Role::Durable
        } else {
            Role::Scratch
        };
        file.cast::<Shim>().write(Shim { base, locks, role, unsynced_bytes: 0 });
        code
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    buffer: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: `open_file` wrote a shim there, and SQLite uses a file on one thread at a time.
    let (role, unsynced_bytes) =
        unsafe { ((*file.cast::<Shim>()).role, &mut (*file.cast::<Shim>()).unsynced_bytes) };
    for done in (0..length).step_by(MAX_WRITE_BYTES as usize) {
        let (piece, size) =
            (buffer.wrapping_byte_add(done as usize), MAX_WRITE_BYTES.min(length - done));
        let code = real!(file, xWrite(piece, size, offset + i64::from(done)), ffi::SQLITE_IOERR);
        pulse::beat();
        if code == ffi::SQLITE_FULL {
            *LAST_FULL.lock() = Some((Instant::now(), role));
        }
        if code != ffi::SQLITE_OK {
            return code;
        }
    }
    *unsynced_bytes += i64::from(length);
    if role == Role::Durable && *unsynced_bytes >= MAX_UNSYNCED_BYTES {
        *unsynced_bytes = 0;
        return real!(file, xSync(ffi::SQLITE_SYNC_NORMAL), ffi::SQLITE_IOERR);
    }
    ffi::SQLITE_OK
}

/// # Safety
/// `file` must be open, and the borrow must end within the method that SQLite called.
unsafe fn locks<'a>(file: *mut sqlite3_file) -> &'a mut Option<Box<FileLocks>> {
    // SAFETY: `open_file` wrote a shim there, and SQLite uses a file on one thread at a time.
    unsafe { &mut (*file.cast::<Shim>()).locks }
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    let code = real!(file, xClose(), ffi::SQLITE_IOERR);
    // SAFETY: SQLite frees the shim only after this call.
    unsafe { locks(file) }.take();
    code
}

unsafe extern "C" fn lock(file: *mut sqlite3_file, level: c_int) -> c_int {
    let real_lock = || real!(file, xLock(level), ffi::SQLITE_IOERR);
    // SAFETY: called by SQLite on an open file.
    unsafe { locks(file) }.as_mut().map_or_else(real_lock, |locks| locks.lock(level, real_lock))
}

unsafe extern "C" fn unlock(file: *mut sqlite3_file, level: c_int) -> c_int {
    let code = real!(file, xUnlock(level), ffi::SQLITE_IOERR);
    // SAFETY: called by SQLite on an open file.
    if let Some(locks) = unsafe { locks(file) } {
        locks.unlocked();
    }
    code
}

unsafe extern "C" fn check_reserved(file: *mut sqlite3_file, out: *mut c_int) -> c_int {
    // SAFETY: called by SQLite on an open file.
    let Some(reserved) = unsafe { locks(file) }.as_ref().and_then(|locks| locks.is_reserved())
    else {
        return real!(file, xCheckReservedLock(out), ffi::SQLITE_IOERR);
    };
    // SAFETY: SQLite passes a valid place for the answer.
    unsafe { out.write(reserved.into()) };
    ffi::SQLITE_OK
}

unsafe extern "C" fn shm_lock(
    file: *mut sqlite3_file,
    first: c_int,
    count: c_int,
    flags: c_int,
) -> c_int {
    let real_lock = |first, count| real!(file, xShmLock(first, count, flags), ffi::SQLITE_IOERR);
    // SAFETY: called by SQLite on an open file.
    match unsafe { locks(file) } {
        Some(locks) => locks.shm(first, count, flags, real_lock),
        None => real_lock(first, count),
    }
}

unsafe extern "C" fn shm_barrier(file: *mut sqlite3_file) {
    () = real!(file, xShmBarrier(), ());
}
