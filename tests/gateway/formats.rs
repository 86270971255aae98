//! Calls in one format to a provider that speaks another.
