-- Uploaded files, and those of batches' results. One that has expired is deleted once no batch is reading it.
CREATE TABLE batch_files (
    id TEXT NOT NULL PRIMARY KEY,
    "user" TEXT NOT NULL,
    org TEXT,
    -- Null while its owner can't see it in the files API.
    purpose TEXT,
    filename TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX batch_files_by_user ON batch_files ("user", id);
CREATE INDEX batch_files_by_expiry ON batch_files (expires_at);

-- The files' contents, and so the only prompts and answers that are stored. An upload is cut into pieces of one size.
-- In a file of results each piece is one line's, and its position is that line's index.
CREATE TABLE batch_pieces (
    file TEXT NOT NULL,
    position BIGINT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (file, position)
);

CREATE TABLE batches (
    id TEXT NOT NULL PRIMARY KEY,
    api TEXT NOT NULL,
    "user" TEXT NOT NULL,
    org TEXT,
    input_file TEXT NOT NULL,
    output_file TEXT NOT NULL,
    error_file TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    cancelled_at BIGINT,
    ended_at BIGINT,
    kept_until BIGINT NOT NULL,
    -- The process that is working on it. `claim` goes up whenever that changes, and each of its writes checks it.
    worker TEXT NOT NULL,
    claim BIGINT NOT NULL,
    lease_until BIGINT NOT NULL,
    -- Both are JSON.
    submission TEXT NOT NULL,
    progress TEXT NOT NULL
);
CREATE INDEX batches_by_user ON batches ("user", id);
CREATE INDEX batches_unended ON batches (id) WHERE ended_at IS NULL;
CREATE INDEX batches_by_expiry ON batches (kept_until);

-- Lines that are at a vendor's batch API, or are about to be. `slice` is JSON.
CREATE TABLE batch_slices (
    batch TEXT NOT NULL,
    id TEXT NOT NULL,
    vendor_batch TEXT,
    slice TEXT NOT NULL,
    PRIMARY KEY (batch, id)
);
