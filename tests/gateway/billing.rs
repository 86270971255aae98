//! Rollover, markups and taking grants back.
