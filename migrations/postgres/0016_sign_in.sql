-- One row: the key that seals minted tokens, and sign-ins that are under way.
CREATE TABLE sealing_key (
    id BIGINT NOT NULL PRIMARY KEY,
    secret TEXT COLLATE "C" NOT NULL
);

-- People who have signed in through the identity provider. `proof` is a hash of the cookie and the provider's settings
-- together. `group_names` is JSON.
CREATE TABLE sso_sessions (
    proof TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    "user" TEXT COLLATE "C" NOT NULL,
    org TEXT COLLATE "C",
    plan TEXT COLLATE "C",
    group_names TEXT COLLATE "C" NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sso_sessions_by_user ON sso_sessions ("user");

CREATE INDEX api_keys_by_user ON api_keys ("user");

-- For a key that a person made: the org and the plan that their calls had named until then.
ALTER TABLE api_keys ADD COLUMN usual_org TEXT COLLATE "C";
ALTER TABLE api_keys ADD COLUMN usual_plan TEXT COLLATE "C";
