-- The tombstones of `forewarn erase`. They hold no name, and never expire.

CREATE TABLE IF NOT EXISTS private_erasures (
    digest String,
    time Float64
) ENGINE = ReplacingMergeTree
ORDER BY (digest, time);
