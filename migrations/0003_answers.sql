PRAGMA user_version = 3;

-- What the server answered to writes that had an Idempotency-Key, kept for a day. Deciding never
-- reads this, and it is no part of the log.
CREATE TABLE answers (
  actor   TEXT NOT NULL,
  key     TEXT NOT NULL,
  at      TEXT NOT NULL,
  request BLOB NOT NULL, -- BLAKE3 of what was asked
  body    TEXT NOT NULL,
  PRIMARY KEY (actor, key)
) STRICT;

CREATE INDEX answers_by_age ON answers (at);
