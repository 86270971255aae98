-- Whose each id is that names something stored at a provider. `user_digest` and `org_digest` are hashes of the names.
-- `origin` is `response`, `reply` (any other id that a reply gave) or `claim` (made elsewhere, and first named by this user).
CREATE TABLE owners (
    id TEXT NOT NULL PRIMARY KEY,
    origin TEXT NOT NULL,
    provider TEXT NOT NULL,
    user_digest TEXT NOT NULL,
    org_digest TEXT,
    is_repeated BIGINT NOT NULL,
    expires_at BIGINT
) WITHOUT ROWID;

CREATE INDEX owners_by_expiry ON owners (expires_at) WHERE expires_at IS NOT NULL;

-- A response is kept for 31 days.
INSERT INTO owners SELECT id, 'response', provider, maker, NULL, 0, time + 2678400000 FROM stored_responses;

DROP TABLE stored_responses;
