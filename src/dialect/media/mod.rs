//! The routes that make or read images and audio.

mod duration;
mod form;
mod images;
mod pdf;
mod speech;
mod transcript;
mod transcription;

pub use duration::longest_inline_audio_ms;
pub use form::Form;
pub use images::Images;
pub use pdf::PdfMeter;
pub use speech::Speech;
pub use transcription::Transcription;
