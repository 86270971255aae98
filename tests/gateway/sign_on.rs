//! Single sign-on to the dashboard.
