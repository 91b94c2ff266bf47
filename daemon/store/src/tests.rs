//! What no client can bring about: panics, and work that stops at an exact moment.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use base::{Cancel, Reason, Result, Services};
use layout::Root;
use rusqlite::Connection;

use crate::profiles::Profiles;
use crate::{Kind, Settings, State, Store, Who};

fn with_store(test: impl FnOnce(&Arc<Profiles>, &Arc<Store>)) {
    let home = tempfile::tempdir().unwrap();
    let root = Root::of(home.path());
    root.create_daemon_dir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let services = Services::start(root, runtime.handle().clone()).unwrap();
    let profiles = Profiles::new(&services, false, &Settings::default());
    let store = profiles.get("").unwrap().state().unwrap();
    store.write(who(), |conn| Ok(conn.execute_batch("CREATE TABLE t (n)")?)).unwrap();
    test(&profiles, &store);
    profiles.close();
}

fn who() -> Who {
    Who::daemon("a test")
}

fn insert(conn: &Connection) -> Result<()> {
    Ok(conn.execute_batch("INSERT INTO t VALUES (1)")?)
}

fn rows(store: &Arc<Store>, cancel: &Cancel) -> Result<i64> {
    store.read(cancel, |conn| Ok(conn.query_one("SELECT count(*) FROM t", [], |row| row.get(0))?))
}

#[test]
fn a_panic_rolls_a_transaction_back_although_its_connection_lives_on() {
    with_store(|_, store| {
        let conn = store.connect(who()).unwrap();
        let failing = AssertUnwindSafe(|| {
            let txn = crate::Txn::acquire(&conn, &crate::Wait::default()).unwrap();
            txn.begin().and_then(|()| insert(&txn)).unwrap();
            panic!("on purpose");
        });
        assert!(panic::catch_unwind(failing).is_err());
        assert!(conn.is_autocommit());
        store.write(who(), insert).unwrap();
        assert_eq!(rows(store, &Cancel::new()).unwrap(), 1);
    });
}

#[test]
fn a_writer_thread_that_dies_is_reported_and_started_again() {
    /// A write's own panic is caught. This one goes on to panic outside it.
    struct PanicsWhenDropped;
    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    with_store(|_, store| {
        let failed = store.write::<()>(who(), |conn| {
            insert(conn)?;
            panic::panic_any(PanicsWhenDropped)
        });
        assert_eq!(failed.unwrap_err().reason, Reason::OutcomeUnknown);
        store.write(who(), insert).unwrap();
        assert_eq!(rows(store, &Cancel::new()).unwrap(), 1);
        assert!(store.services.findings.has("thread_failed", &store.name));
    });
}

#[test]
fn calls_to_an_offline_store_end_when_cancelled_and_write_nothing() {
    with_store(|_, store| {
        let (cancel, patient) = (Cancel::new(), Cancel::new());
        thread::scope(|scope| {
            let offline = store.offline(&who(), |_| {
                // This one keeps the writer thread waiting, so that the next stays in the queue.
                let first = scope.spawn(|| store.write(who().until(&patient), insert));
                let write = scope.spawn(|| store.write(who().until(&cancel), insert));
                let read = scope.spawn(|| rows(store, &cancel).map(drop));
                while store.queue.depth() == 0 {
                    thread::yield_now();
                }
                cancel.cancel();
                for call in [write, read] {
                    assert_eq!(call.join().unwrap().unwrap_err().reason, Reason::Cancelled);
                }
                Ok(first)
            });
            offline.unwrap().join().unwrap().unwrap();
        });
        assert_eq!(rows(store, &patient).unwrap(), 1);
    });
}

#[test]
fn a_panic_in_offline_work_stops_writes_and_leaves_nobody_waiting() {
    with_store(|_, store| {
        let failing = AssertUnwindSafe(|| store.offline::<()>(&who(), |_| panic!("on purpose")));
        assert!(panic::catch_unwind(failing).is_err());
        assert_eq!(store.write(who(), insert).unwrap_err().reason, Reason::StoreDamaged);
        assert_eq!(store.info().state, State::Damaged);
        store.offline(&who(), |_| Ok(())).unwrap();
        store.write(who(), insert).unwrap();
    });
}

#[test]
fn a_deleted_wal_ends_a_copy_and_the_store_comes_back_even_after_a_late_connection() {
    with_store(|_, store| {
        store.write(who(), insert).unwrap();
        let late = store.connect(who()).unwrap();
        let copy = store.read::<()>(&Cancel::new(), |_| {
            std::fs::remove_file(store.sidecar("-wal"))?;
            loop {
                crate::check_read()?;
                thread::sleep(crate::CANCEL_CHECK);
            }
        });
        assert_eq!(copy.unwrap_err().reason, Reason::Unavailable);
        // This waits until the store has given up on the connection.
        assert_eq!(rows(store, &Cancel::new()).unwrap_err().reason, Reason::Unavailable);
        drop(late);
        store.write(who(), insert).unwrap();
        assert_eq!(rows(store, &Cancel::new()).unwrap(), 2);
        assert_eq!(store.info().state, State::Owned);
    });
}

#[test]
fn nothing_is_opened_after_a_stop_and_no_profile_is_called_missing() {
    with_store(|profiles, store| {
        profiles.services.shutdown.cancel();
        profiles.close();
        let late = store.services.root.home_of("late");
        std::fs::create_dir_all(&late).unwrap();
        std::fs::write(late.join("config.yaml"), "").unwrap();
        assert_eq!(profiles.current().len(), 1);
        let refusal = profiles.get("").unwrap().store(Kind::State).err().unwrap();
        assert_eq!(refusal.reason, Reason::Unavailable);
    });
}
