-- Uploaded files, and those of batches' results. One that has expired is deleted once no batch is reading it.
CREATE TABLE batch_files (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    "user" TEXT COLLATE "C" NOT NULL,
    org TEXT COLLATE "C",
    -- Null while its owner can't see it in the files API.
    purpose TEXT COLLATE "C",
    filename TEXT COLLATE "C" NOT NULL,
    bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX batch_files_by_user ON batch_files ("user", id);
CREATE INDEX batch_files_by_expiry ON batch_files (expires_at);

-- The files' contents, and so the only prompts and answers that are stored. An upload is cut into pieces of one size.
-- In a file of results each piece is one line's, and its position is that line's index.
CREATE TABLE batch_pieces (
    file TEXT COLLATE "C" NOT NULL,
    position BIGINT NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (file, position)
);

CREATE TABLE batches (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    api TEXT COLLATE "C" NOT NULL,
    "user" TEXT COLLATE "C" NOT NULL,
    org TEXT COLLATE "C",
    input_file TEXT COLLATE "C" NOT NULL,
    output_file TEXT COLLATE "C" NOT NULL,
    error_file TEXT COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    cancelled_at BIGINT,
    ended_at BIGINT,
    kept_until BIGINT NOT NULL,
    -- The process that is working on it. `claim` goes up whenever that changes, and each of its writes checks it.
    worker TEXT COLLATE "C" NOT NULL,
    claim BIGINT NOT NULL,
    lease_until BIGINT NOT NULL,
    -- Both are JSON.
    submission TEXT COLLATE "C" NOT NULL,
    progress TEXT COLLATE "C" NOT NULL
);
CREATE INDEX batches_by_user ON batches ("user", id);
CREATE INDEX batches_unended ON batches (id) WHERE ended_at IS NULL;
CREATE INDEX batches_by_expiry ON batches (kept_until);

-- Lines that are at a vendor's batch API, or are about to be. `slice` is JSON.
CREATE TABLE batch_slices (
    batch TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    vendor_batch TEXT COLLATE "C",
    slice TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (batch, id)
);
