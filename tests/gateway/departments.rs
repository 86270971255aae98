//! Orgs that have parents.
