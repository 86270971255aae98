//! Publishing a policy, and rolling it back.
