//! Gemini's own routes.
