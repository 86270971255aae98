//! Narrowing, comparing and rolling up reports.
