-- Format 1 of the server's tables. Machines and jobs are named by ids, and sessions by keyed hashes.

-- Each push and each erasure takes the next `last_seq` under this row's lock, so they commit in that order.
-- `erasure_seq` is that of the latest erasure. `job_requests` rises when a machine asks for another's job.
CREATE TABLE IF NOT EXISTS hermesd.profiles (profile text PRIMARY KEY, format bigint NOT NULL, key_check bytea NOT NULL,
    last_seq bigint NOT NULL DEFAULT 0, erasure_seq bigint NOT NULL DEFAULT 0, job_requests bigint NOT NULL DEFAULT 0);

-- The latest change of each session. `version` is random, and `previous` is the version that it follows.
CREATE TABLE IF NOT EXISTS hermesd.sessions (profile text REFERENCES hermesd.profiles ON DELETE CASCADE, session bytea,
    number bigint NOT NULL, version bigint NOT NULL, previous bigint NOT NULL, is_whole boolean NOT NULL,
    bytes bigint NOT NULL, seq bigint NOT NULL, machine text NOT NULL, pushed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (profile, session));
CREATE INDEX IF NOT EXISTS sessions_by_seq ON hermesd.sessions (profile, seq);

-- A session's sealed changes, from the last whole one on.
CREATE TABLE IF NOT EXISTS hermesd.revisions (profile text REFERENCES hermesd.profiles ON DELETE CASCADE, session bytea,
    number bigint, body bytea NOT NULL, PRIMARY KEY (profile, session, number));
ALTER TABLE hermesd.revisions ALTER body SET STORAGE EXTERNAL;

-- `known_seq` is the highest that the machine has pushed or listed. If it remembers a higher one, the server was rolled back.
CREATE TABLE IF NOT EXISTS hermesd.machines (profile text REFERENCES hermesd.profiles ON DELETE CASCADE, machine text,
    name text NOT NULL, is_forgotten boolean NOT NULL DEFAULT false, seen_at timestamptz NOT NULL DEFAULT now(),
    pulled_seq bigint NOT NULL DEFAULT 0, known_seq bigint NOT NULL DEFAULT 0, erasing_seq bigint NOT NULL DEFAULT 0,
    erased_seq bigint NOT NULL DEFAULT 0, failed_erasure_seq bigint NOT NULL DEFAULT 0, PRIMARY KEY (profile, machine));

-- A sealed secret, until every machine has erased it.
CREATE TABLE IF NOT EXISTS hermesd.erasures (profile text REFERENCES hermesd.profiles ON DELETE CASCADE, seq bigint,
    body bytea NOT NULL, is_off_server boolean NOT NULL DEFAULT false, PRIMARY KEY (profile, seq));

CREATE TABLE IF NOT EXISTS hermesd.jobs (profile text REFERENCES hermesd.profiles ON DELETE CASCADE, job bytea,
    owner text NOT NULL, wanted_by text, wanted_until timestamptz, PRIMARY KEY (profile, job));
