//! The reader and the writer of Responses.

mod read_reply;
mod read_request;
mod write_reply;
mod write_request;

use super::format::Format;

pub const FORMAT: Format = Format {
    read_request: read_request::read,
    takes_media: write_request::takes_media,
    takes_free_json: true,
    rules: write_request::rules,
    write_options: write_request::write_options,
    write_prompt: write_request::write_prompt,
    answer_reader: || Box::<read_reply::Reader>::default(),
    answer_writer: || Box::<write_reply::Writer>::default(),
};
