-- Each change of the policy in force, whether by its file, by publishing or by a rollback. The last row is in force.
CREATE TABLE policy_versions (
    number BIGINT NOT NULL PRIMARY KEY,
    time BIGINT NOT NULL,
    -- file, publish or rollback.
    action TEXT NOT NULL,
    author TEXT NOT NULL,
    note TEXT,
    text TEXT NOT NULL,
    -- 1 if the text is the policy file's, in which case each gateway uses its own copy of that.
    is_file BIGINT NOT NULL,
    -- For a rollback, the version that it brings back.
    restores BIGINT,
    -- For a trial, the share of callers who get it, and the version that the rest keep.
    share TEXT,
    rest BIGINT,
    -- The policy file that the version stands over, and the publisher's own if that was already another.
    file_hash TEXT NOT NULL,
    next_file_hash TEXT
);
