//! Refusals in the form that each coding agent shows.
