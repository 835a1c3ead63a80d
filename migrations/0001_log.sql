-- Everything here must work in a stock sqlite3 3.40 with no extension.
--
-- A store keeps a checksum of each migration, comments included. Never edit one; add another.

PRAGMA application_id = 0x464C4F47; -- "FLOG"
PRAGMA user_version = 1;

CREATE TABLE events (
  seq     INTEGER PRIMARY KEY, -- counted from 1, with no gaps
  at      TEXT NOT NULL,       -- fixed-width ISO 8601 UTC; never runs backwards
  kind    TEXT NOT NULL,
  origin  TEXT NOT NULL,       -- request, decision, observed or carried
  actor   TEXT NOT NULL,
  subject INTEGER,             -- the grant that it is about; else the demand, round or revision
  demand  INTEGER,             -- for `granted` and `claimed`: the demand served
  body    TEXT NOT NULL        -- one line of JSON
) STRICT;

CREATE INDEX events_by_kind ON events (kind, subject);
CREATE INDEX events_by_demand ON events (demand) WHERE demand IS NOT NULL;
-- The test with instr() spares a demand that has no key the cost of parsing its body.
CREATE UNIQUE INDEX events_by_key ON events (body ->> 'key')
  WHERE kind = 'demanded' AND instr(body, '"key":');

-- These stop slips. What stops tampering from going unseen is the chain below.
CREATE TRIGGER events_are_never_changed BEFORE UPDATE ON events
BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER events_are_never_deleted BEFORE DELETE ON events
BEGIN SELECT raise(ABORT, 'the log is append-only'); END;

-- One link of the hash chain for each commit, or several for a large one.
CREATE TABLE commits (
  last_seq INTEGER PRIMARY KEY,
  hash     BLOB NOT NULL, -- BLAKE3 of the previous hash and this link's events
  marks    BLOB NOT NULL  -- two check bytes an event, to say which one changed
) STRICT;

-- Caches of the fold. Deleting them loses nothing.
CREATE TABLE snapshots (
  seq     INTEGER PRIMARY KEY,
  version INTEGER NOT NULL,
  hash    BLOB NOT NULL,
  body    BLOB NOT NULL
) STRICT;
