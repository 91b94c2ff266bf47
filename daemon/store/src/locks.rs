//! In-process stand-ins for the SQLite locks that the fence occupies.
//!
//! The fence's locks refuse the daemon's own connections too, so the VFS sends their requests here.
//! Each function takes the real `unix` VFS call as a closure and returns SQLite's result code.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base::sys::{Lock, bytes, set_lock};
use parking_lot::Mutex;
use rusqlite::ffi::{
    SQLITE_BUSY, SQLITE_LOCK_EXCLUSIVE, SQLITE_LOCK_RESERVED, SQLITE_LOCK_SHARED, SQLITE_OK,
    SQLITE_SHM_LOCK,
};

/// The WAL index's lock slots 0 and 1, write and checkpoint, are the fenced ones.
const FENCED_SLOTS: c_int = 2;
const WRITE_SLOT: u8 = 1;

/// Which of SQLite's locks the fence occupies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Fenced {
    #[default]
    Nothing,
    /// The WAL's checkpoint lock, but not its write lock.
    Checkpoints,
    /// Both.
    Wal,
    /// The reserved lock of a database in rollback-journal mode.
    Rollback,
}

/// Shared by all connections to one database.
pub struct Locks {
    main: Arc<File>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    fenced: Fenced,
    slots: u8,
    reserved: bool,
    pending: bool,
}

/// Whether one connection has been let through the write gate.
#[derive(Default)]
pub struct Permit {
    pub granted: AtomicBool,
    /// Set when a lock was refused for want of the permit, which no waiting can cure.
    pub refused: AtomicBool,
}

/// One connection's share of the table.
pub struct FileLocks {
    locks: Arc<Locks>,
    permit: Arc<Permit>,
    slots: u8,
    /// Those of `slots` that the kernel knows nothing about.
    granted_here: u8,
    reserved: bool,
    pending: bool,
}

impl Locks {
    pub fn new(main: Arc<File>) -> Arc<Self> {
        Arc::new(Self { main, table: Mutex::default() })
    }

    pub fn fenced(&self) -> Fenced {
        self.table.lock().fenced
    }

    /// Raises or lowers the fence while no lock request is under way.
    pub fn switch(&self, change: impl FnOnce() -> io::Result<Fenced>) -> io::Result<()> {
        let mut table = self.table.lock();
        table.fenced = change()?;
        Ok(())
    }
}

impl Permit {
    pub fn granted() -> Arc<Self> {
        Arc::new(Self { granted: true.into(), ..Self::default() })
    }

    fn check(&self) -> bool {
        let granted = self.granted.load(Relaxed);
        self.refused.store(!granted, Relaxed);
        granted
    }
}

impl FileLocks {
    pub fn new(locks: &Arc<Locks>, permit: &Arc<Permit>) -> Self {
        let (locks, permit) = (Arc::clone(locks), Arc::clone(permit));
        Self { locks, permit, slots: 0, granted_here: 0, reserved: false, pending: false }
    }

    /// `xShmLock`. SQLite only ever locks the fenced slots exclusively.
    pub fn shm(
        &mut self,
        first: c_int,
        count: c_int,
        flags: c_int,
        real: impl Fn(c_int, c_int) -> c_int,
    ) -> c_int {
        let end = first + count;
        let slots = (first..end.min(FENCED_SLOTS)).fold(0, |slots, slot| slots | 1 << slot);
        if slots == 0 {
            return real(first, count);
        }
        // WAL recovery asks for a range that reaches past the fenced slots.
        let unfenced_part =
            || if end > FENCED_SLOTS { real(FENCED_SLOTS, end - FENCED_SLOTS) } else { SQLITE_OK };
        let mut table = self.locks.table.lock();
        if flags & SQLITE_SHM_LOCK == 0 {
            let code =
                if self.granted_here & slots != 0 { unfenced_part() } else { real(first, count) };
            table.slots &= !(self.slots & slots);
            self.slots &= !slots;
            self.granted_here &= !slots;
            return code;
        }
        if (slots & WRITE_SLOT != 0 && !self.permit.check())
            || table.slots & slots & !self.slots != 0
        {
            return SQLITE_BUSY;
        }
        let fenced = table.fenced == Fenced::Wal
            || (table.fenced == Fenced::Checkpoints && slots & WRITE_SLOT == 0);
        let code = if fenced { unfenced_part() } else { real(first, count) };
        if code == SQLITE_OK {
            table.slots |= slots;
            self.slots |= slots;
            self.granted_here |= if fenced { slots } else { 0 };
        }
        code
    }

    /// `xLock`, which matters in rollback-journal mode.
    pub fn lock(&mut self, level: c_int, real: impl Fn() -> c_int) -> c_int {
        if level == SQLITE_LOCK_RESERVED && !self.permit.check() {
            return SQLITE_BUSY;
        }
        let mut table = self.locks.table.lock();
        if table.fenced != Fenced::Rollback {
            return real();
        }
        match level {
            SQLITE_LOCK_SHARED if table.pending && !self.pending => SQLITE_BUSY,
            SQLITE_LOCK_RESERVED if table.reserved && !self.reserved => SQLITE_BUSY,
            SQLITE_LOCK_RESERVED => {
                (table.reserved, self.reserved) = (true, true);
                SQLITE_OK
            }
            SQLITE_LOCK_EXCLUSIVE if self.reserved => {
                // The real VFS never saw RESERVED, so it skips PENDING, which is what stops a stream
                // of new readers from starving the commit. Failing to get it only costs a retry.
                _ = set_lock(&self.locks.main, bytes::PENDING, Lock::Write);
                (table.pending, self.pending) = (true, true);
                real()
            }
            _ => real(),
        }
    }

    /// After `xUnlock`, which always goes down to SHARED or lower.
    pub fn unlocked(&mut self) {
        if !self.reserved {
            return;
        }
        let mut table = self.locks.table.lock();
        if self.pending {
            _ = set_lock(&self.locks.main, bytes::PENDING, Lock::None);
        }
        (table.reserved, table.pending, self.reserved, self.pending) = (false, false, false, false);
    }

    /// `xCheckReservedLock`, or `None` to ask the kernel. It would always see the fence, and SQLite
    /// would then never roll a hot journal back.
    pub fn is_reserved(&self) -> Option<bool> {
        let table = self.locks.table.lock();
        (table.fenced == Fenced::Rollback).then_some(table.reserved)
    }
}

impl Drop for FileLocks {
    fn drop(&mut self) {
        self.unlocked();
        self.locks.table.lock().slots &= !self.slots;
    }
}
