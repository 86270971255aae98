//! Tokens in place of keys: those that an issuer signs, those that an app mints, and the ID token of a sign-in.
//!
//! Start at `verifier.rs`, which has the path of an issuer's token.

mod claims;
mod issuer_client;
mod key_set;
mod minted;
mod oidc;
mod verifier;

pub use self::minted::MintedToken;
pub use self::oidc::{OidcClient, PendingSignIn, SignInError};
pub use self::verifier::{TokenError, VerifiedToken, Verifier};
