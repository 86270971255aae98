-- Rollups gain two labels, two figures and the span `quarter`, which is 15 minutes and has only `by_user` 0.
-- `parents` has the orgs above `org`, nearest first, as JSON strings with a newline on each side of each.
-- `markup_nanodollars` is the price less the cost.
-- Migration 1003 adds the labels to the key, since a new database gets its index only in 1001.
ALTER TABLE rollups ADD COLUMN policy TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE rollups ADD COLUMN parents TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE rollups ADD COLUMN failed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE rollups ADD COLUMN markup_nanodollars BIGINT NOT NULL DEFAULT 0;
UPDATE rollups SET failed = calls WHERE outcome IN ('provider_error', 'interrupted');

-- Each user's calls by quarter of an hour, which add up to an hour in any time zone. There are nearly as many of these
-- as there are rows, so they have no other labels.
CREATE TABLE user_quarters (
    start BIGINT NOT NULL,
    "user" TEXT COLLATE "C" NOT NULL,
    org TEXT COLLATE "C" NOT NULL,
    parents TEXT COLLATE "C" NOT NULL,
    calls BIGINT NOT NULL,
    refused BIGINT NOT NULL,
    throttled BIGINT NOT NULL,
    ceiling_hits BIGINT NOT NULL,
    degraded BIGINT NOT NULL,
    provider_rate_limits BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cached_input_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cost_nanodollars BIGINT NOT NULL,
    at_risk_nanodollars BIGINT NOT NULL,
    at_risk_tokens BIGINT NOT NULL,
    capped BIGINT NOT NULL,
    truncated BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    markup_nanodollars BIGINT NOT NULL
);
-- An index entry holds at most 2,704 bytes, and `parents` can be longer.
CREATE UNIQUE INDEX user_quarters_key ON user_quarters (start, "user", org, md5(parents));

-- Calls before this time are summed with no `policy`, and not by quarter. A database that had no calls has no row.
CREATE TABLE rollups_upgrade (time BIGINT NOT NULL);
INSERT INTO rollups_upgrade (time)
SELECT COALESCE(
    (SELECT time + 1 FROM (SELECT time FROM ledger ORDER BY id DESC LIMIT 1) AS newest WHERE time >= start),
    start + 3600000
) FROM rollups WHERE by_user = 0 AND span = 'hour' ORDER BY start DESC LIMIT 1;

-- The policy of each of those hours' last call, which margins need after `retention` has dropped the rows.
-- An id starts with its row's time, as twelve hex digits with a dash after the eighth.
CREATE TABLE policies_before_upgrade (
    time BIGINT NOT NULL,
    version TEXT COLLATE "C" NOT NULL
);
INSERT INTO policies_before_upgrade (time, version)
WITH hours AS (
    SELECT DISTINCT start, lpad(to_hex(start + 3600000), 12, '0') AS digits
    FROM rollups WHERE by_user = 0 AND span = 'hour'
), last_calls AS (
    SELECT time, replace(detail, '\u0000', '\u0020')::json ->> 'policy' AS version FROM hours JOIN ledger ON id = (
        SELECT id FROM ledger WHERE id < substr(digits, 1, 8) || '-' || substr(digits, 9) AND outcome <> 'adjustment'
        ORDER BY id DESC LIMIT 1
    )
)
SELECT DISTINCT time, version FROM last_calls WHERE version IS NOT NULL;
-- Where no row was left to tell, the last policy in force is the best that is known.
INSERT INTO policies_before_upgrade (time, version)
SELECT time, version FROM rollups_upgrade, policies WHERE NOT EXISTS (SELECT 1 FROM policies_before_upgrade)
ORDER BY turn DESC, version LIMIT 1;
