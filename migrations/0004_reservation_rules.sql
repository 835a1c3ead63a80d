-- Format 4 adds the cause `preempted`, fields of `reserved` events, and config keys. An older build
-- must refuse the store instead of failing to decode an event.
PRAGMA user_version = 4;

-- An idempotency key is unique per user.
DROP INDEX events_by_key;
CREATE UNIQUE INDEX events_by_key ON events (body ->> 'key', coalesce(body ->> 'user', ''))
  WHERE kind = 'demanded' AND instr(body, '"key":');

CREATE TABLE clock ( -- At most one row, by which a jump of the system clock is detected.
  boot_id      TEXT NOT NULL,   -- The boot during which the store was last written.
  boot_time_ms INTEGER NOT NULL -- The store's time at uptime zero, in milliseconds since 1970.
) STRICT;

DROP VIEW reservations;
CREATE VIEW reservations ( -- One row for each time that capacity was reserved for a demand.
  demand,          -- The demand.
  label,           -- The label that it waited for.
  group_name,      -- Its group; NULL for the root.
  hosts,           -- JSON: the reserved amounts, by host.
  since,           -- When.
  start_by,        -- The guaranteed start; NULL if there was none.
  until,           -- When it ended; NULL if it stands.
  outcome,         -- started, replaced, cancelled, hopeless or outranked; stalled under rules version 3.
  seq,             -- Its event.
  estimated_start, -- The start that duration estimates predicted; NULL for a nomination.
  nominated        -- 1 if the demand had evicted grants, and waited only for them to end.
) AS
SELECT
  r.subject, r.body ->> 'label', r.body ->> 'group', r.body -> 'hosts', r.at, r.body ->> 'start_by', e.at,
  CASE e.kind
    WHEN 'granted' THEN 'started'
    WHEN 'claimed' THEN 'started'
    WHEN 'reserved' THEN 'replaced'
    WHEN 'unreserved' THEN e.body ->> 'outcome'
    ELSE e.kind
  END,
  r.seq, r.body ->> 'estimated_start', coalesce(r.body ->> 'nominated', 0)
FROM events r
LEFT JOIN events e ON e.seq = (
  SELECT min(seq) FROM (
    SELECT min(seq) AS seq FROM events WHERE kind = 'reserved' AND subject = r.subject AND seq > r.seq
    UNION ALL SELECT min(seq) FROM events WHERE kind = 'unreserved' AND subject = r.subject AND seq > r.seq
    UNION ALL SELECT min(seq) FROM events WHERE kind = 'cancelled' AND subject = r.subject AND seq > r.seq
    UNION ALL SELECT min(seq) FROM events WHERE demand = r.subject AND seq > r.seq
  )
)
WHERE r.kind = 'reserved';
