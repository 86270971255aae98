//! Reading and editing a `generateContent` request.

use super::Gemini;
use crate::dialect::BadRequest;
use crate::dialect::json::Cursor;
use crate::dialect::request::{Editor, FieldKind, FieldTable, InputTally, RequestDialect};

const FIELDS: FieldTable =
    &[("model", FieldKind::Model), ("stream", FieldKind::Stream), ("contents", FieldKind::Input)];

impl RequestDialect for Gemini {
    fn path(&self) -> &'static str {
        "generateContent"
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[FIELDS]
    }

    fn read_input(&self, contents: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        Ok(tally.data(contents)?)
    }

    fn names_model_in_path(&self) -> bool {
        true
    }

    fn take_out_path_fields(&self, editor: &mut Editor, _: &str) -> Result<(), BadRequest> {
        editor.remove_named(&["model", "stream"]);
        Ok(())
    }
}
