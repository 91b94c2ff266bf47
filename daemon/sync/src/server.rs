//! One profile on the server, as one machine sees it. `server.sql` describes the tables.

use std::collections::HashMap;
use std::time::Duration;

use base::{Cancel, Error, Reason, Result};
use tokio::sync::Notify;
use tokio_postgres::Row;

use crate::address::Address;
use crate::connection::{Connection, Parameter, column, not_set_up};
use crate::link::{Link, must_join};

const FORMAT: i64 = 1;
const LISTED_AT_ONCE: i64 = 2000;

/// Wakes the other machines. It goes in a statement's select list.
pub const NOTIFY: &str = "pg_notify('hermesd', '')";

pub struct Server {
    pub connection: Connection,
    pub link: Link,
}

/// The profile's row, and this machine's.
pub struct Standing {
    pub last_seq: i64,
    pub erasure_seq: i64,
    pub job_requests: i64,
    /// None if the server does not know this machine.
    pub name: Option<String>,
    pub pulled_seq: i64,
    pub known_seq: i64,
    pub erased_seq: i64,
}

pub struct Listed {
    pub key: Vec<u8>,
    pub version: i64,
    pub seq: i64,
    pub bytes: i64,
}

/// A session's latest number and version, and some of its sealed changes by number.
pub struct Chain {
    pub number: i64,
    pub version: i64,
    pub bodies: Vec<(i64, Vec<u8>)>,
}

pub struct Push {
    pub key: Vec<u8>,
    pub number: i64,
    pub version: i64,
    /// The server takes it only if this is still the session's version. Zero for a new session.
    pub previous: i64,
    pub is_whole: bool,
    pub body: Vec<u8>,
}

impl Server {
    pub fn connect(link: Link, cancel: &Cancel) -> Result<Self> {
        let connection = Connection::open(&Address::parse(&link.url, &link.password)?, cancel)?;
        Ok(Self { connection, link })
    }

    /// In `sql`, `$1` is the profile and `$2` this machine. `parameters` follow.
    pub fn query(&self, sql: &str, parameters: &[&dyn Parameter]) -> Result<Vec<Row>> {
        self.transfer(sql, parameters, 0)
    }

    fn transfer(&self, sql: &str, parameters: &[&dyn Parameter], bytes: u64) -> Result<Vec<Row>> {
        let own: [&dyn Parameter; 2] = [&self.link.profile, &self.link.machine];
        self.connection.query(sql, &[&own, parameters].concat(), bytes)
    }

    /// Makes the tables and the profile. Returns false if the profile is there, with another key.
    pub fn create(&self) -> Result<bool> {
        let found = "SELECT to_regnamespace('hermesd') IS NOT NULL, to_regclass('hermesd.jobs') IS NOT NULL";
        for row in self.query(found, &[])? {
            // Even with IF NOT EXISTS, these need rights that the user may lack.
            if !column::<bool>(&row, 0)? {
                self.connection.script("CREATE SCHEMA IF NOT EXISTS hermesd")?;
            }
            if !column::<bool>(&row, 1)? {
                self.connection.script(include_str!("server.sql"))?;
            }
        }
        let sql = "INSERT INTO hermesd.profiles AS p VALUES ($1, $3, $4)
             ON CONFLICT (profile) DO UPDATE SET format = p.format WHERE p.key_check = $4 RETURNING 1";
        Ok(!self.query(sql, &[&FORMAT, &self.link.key.check()])?.is_empty())
    }

    /// The name of the profile that the key is for, if the server has one.
    pub fn profile_of_key(&self) -> Result<Option<String>> {
        let sql = "SELECT profile FROM hermesd.profiles WHERE key_check = $3";
        self.query(sql, &[&self.link.key.check()])?.first().map(|row| column(row, 0)).transpose()
    }

    /// Adds this machine, under a name that no other has.
    pub fn register(&self, name: &str) -> Result<()> {
        let sql = "INSERT INTO hermesd.machines (profile, machine, name)
             SELECT $1, $2, $3 || CASE WHEN EXISTS (SELECT FROM hermesd.machines
                 WHERE profile = $1 AND machine <> $2 AND name = $3 AND NOT is_forgotten) THEN '-' || left($2, 4) ELSE '' END
             ON CONFLICT (profile, machine) DO UPDATE SET name = excluded.name, is_forgotten = false";
        self.query(sql, &[&name.to_owned()]).map(drop)
    }

    /// Fails unless this machine may sync.
    pub fn standing(&self) -> Result<Standing> {
        let sql = "SELECT format, key_check, last_seq, erasure_seq, job_requests, name, coalesce(is_forgotten, false),
                 coalesce(pulled_seq, 0), coalesce(known_seq, 0), coalesce(erased_seq, 0)
             FROM hermesd.profiles p LEFT JOIN hermesd.machines m ON m.profile = p.profile AND machine = $2
             WHERE p.profile = $1";
        let (rows, shown) = (self.query(sql, &[])?, &self.connection.shown);
        let row = rows.first().ok_or_else(|| not_set_up(shown))?;
        if column::<i64>(row, 0)? > FORMAT {
            let message = format!("{shown} was set up by a newer hermesd");
            return Err(Error::new(Reason::Unsupported, message).remedy("Upgrade hermesd."));
        }
        if column::<Vec<u8>>(row, 1)? != self.link.key.check() {
            return Err(must_join(format!("the history on {shown} has another key now")));
        }
        if column(row, 6)? {
            return Err(must_join("`sync forget` has removed this machine".to_owned()));
        }
        Ok(Standing {
            last_seq: column(row, 2)?,
            erasure_seq: column(row, 3)?,
            job_requests: column(row, 4)?,
            name: column(row, 5)?,
            pulled_seq: column(row, 7)?,
            known_seq: column(row, 8)?,
            erased_seq: column(row, 9)?,
        })
    }

    pub fn report_listed(&self, seq: i64) -> Result<()> {
        let sql = "UPDATE hermesd.machines SET known_seq = greatest(known_seq, $3) WHERE profile = $1 AND machine = $2";
        self.query(sql, &[&seq]).map(drop)
    }

    pub fn report_pulled(&self, seq: i64) -> Result<()> {
        let sql = "UPDATE hermesd.machines SET pulled_seq = $3, seen_at = now() WHERE profile = $1 AND machine = $2";
        self.query(sql, &[&seq]).map(drop)
    }

    /// Whether the others' notifications reach this connection from now on. Behind a pooler they do not.
    pub fn listen(&self) -> Result<bool> {
        if self.connection.script("LISTEN hermesd").is_err() {
            return Ok(false);
        }
        let other = Self::connect(self.link.clone(), &self.connection.cancel)?;
        other.query(&format!("SELECT {NOTIFY}"), &[])?;
        self.connection.sleep(Duration::from_secs(1), &Notify::new())
    }

    /// Some of the sessions that have changed after `seq`, in order.
    pub fn list(&self, seq: i64) -> Result<Vec<Listed>> {
        let sql = "SELECT session, version, seq, bytes FROM hermesd.sessions
             WHERE profile = $1 AND seq > $3 ORDER BY seq LIMIT $4";
        let listed = |row: &Row| {
            Ok(Listed {
                key: column(row, 0)?,
                version: column(row, 1)?,
                seq: column(row, 2)?,
                bytes: column(row, 3)?,
            })
        };
        self.query(sql, &[&seq, &LISTED_AT_ONCE])?.iter().map(listed).collect()
    }

    /// For each key, the changes after a number. A session that the server lacks is left out.
    pub fn fetch(&self, wanted: &[(&[u8], i64)], bytes: u64) -> Result<HashMap<Vec<u8>, Chain>> {
        let sql = "SELECT s.session, s.number, s.version, r.number, r.body FROM unnest($3, $4) AS w (session, after)
             JOIN hermesd.sessions s ON s.profile = $1 AND s.session = w.session
             LEFT JOIN LATERAL (SELECT number, body FROM hermesd.revisions
                 WHERE profile = $1 AND session = w.session AND number > w.after ORDER BY number) r ON true";
        let (keys, after): (Vec<&[u8]>, Vec<i64>) = wanted.iter().copied().unzip();
        let mut chains = HashMap::new();
        for row in self.transfer(sql, &[&keys, &after], bytes)? {
            let chain =
                Chain { number: column(&row, 1)?, version: column(&row, 2)?, bodies: Vec::new() };
            let chain = chains.entry(column(&row, 0)?).or_insert(chain);
            chain.bodies.extend(column::<Option<i64>>(&row, 3)?.zip(column(&row, 4)?));
        }
        chains.values_mut().for_each(|chain| chain.bodies.sort_by_key(|(number, _)| *number));
        Ok(chains)
    }

    /// Returns the keys that the server took, and the `seq` that it has come to. It takes none from a machine
    /// that has an erasure to carry out. A whole change replaces those before it.
    pub fn push(&self, pushes: &[Push], erased_seq: i64) -> Result<(Vec<Vec<u8>>, i64)> {
        let sql = format!(
            "WITH sent AS (SELECT * FROM unnest($3, $4, $5, $6, $7, $8) WITH ORDINALITY
                 AS sent (session, number, version, previous, is_whole, body, place)),
             turn AS (UPDATE hermesd.profiles SET last_seq = last_seq + cardinality($3)
                 WHERE profile = $1 AND key_check = $9 AND erasure_seq <= $10 RETURNING last_seq),
             taken AS (INSERT INTO hermesd.sessions AS s
                 SELECT $1, session, number, version, previous, is_whole, length(body), last_seq - cardinality($3) + place, $2
                 FROM sent, turn
                 WHERE previous = 0 OR EXISTS (SELECT FROM hermesd.sessions WHERE profile = $1 AND session = sent.session)
                 ON CONFLICT (profile, session) DO UPDATE SET number = excluded.number, version = excluded.version,
                     previous = excluded.previous, is_whole = excluded.is_whole, seq = excluded.seq, machine = $2,
                     pushed_at = now(), bytes = excluded.bytes + CASE WHEN excluded.is_whole THEN 0 ELSE s.bytes END
                 WHERE s.version = excluded.previous RETURNING session, number, is_whole),
             replaced AS (DELETE FROM hermesd.revisions r USING taken
                 WHERE r.profile = $1 AND r.session = taken.session AND taken.is_whole AND r.number <> taken.number),
             stored AS (INSERT INTO hermesd.revisions SELECT $1, session, sent.number, body FROM sent JOIN taken USING (session)
                 ON CONFLICT (profile, session, number) DO UPDATE SET body = excluded.body),
             noted AS (UPDATE hermesd.machines SET known_seq = last_seq, seen_at = now() FROM turn
                 WHERE profile = $1 AND machine = $2)
             SELECT session, last_seq, {NOTIFY} FROM taken, turn"
        );
        let numbers = |of: fn(&Push) -> i64| pushes.iter().map(of).collect::<Vec<_>>();
        let keys: Vec<&[u8]> = pushes.iter().map(|push| &push.key[..]).collect();
        let bodies: Vec<&[u8]> = pushes.iter().map(|push| &push.body[..]).collect();
        let parameters: [&dyn Parameter; 8] = [
            &keys,
            &numbers(|push| push.number),
            &numbers(|push| push.version),
            &numbers(|push| push.previous),
            &pushes.iter().map(|push| push.is_whole).collect::<Vec<_>>(),
            &bodies,
            &self.link.key.check(),
            &erased_seq,
        ];
        let rows =
            self.transfer(&sql, &parameters, bodies.iter().map(|it| it.len() as u64).sum())?;
        let seq = rows.first().map_or(Ok(0), |row| column(row, 1))?;
        Ok((rows.iter().map(|row| column(row, 0)).collect::<Result<_>>()?, seq))
    }
}
