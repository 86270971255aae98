//! Publishing a policy, trying it on a share of users, and rolling it back.
