//! Tokens from an issuer, and minted ones, in place of keys.
