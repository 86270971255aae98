//! What each route's module provides for reading and editing its requests.

use super::editor::Editor;
use super::field::{FieldKind, FieldTable};
use super::parsed::Request;
use super::tally::InputTally;
use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, JsonWriter};
use crate::facts::{CallFacts, Effort, Feature};
use crate::vendors::ProviderQuirks;

/// The part of reading and editing a request that differs between routes. The defaults suit a route that writes no
/// text.
pub trait RequestDialect: Sync {
    /// The route's path, relative to the provider's base URL.
    fn path(&self) -> &'static str;

    /// The top-level fields that mean something to the gateway.
    fn fields(&self) -> &'static [FieldTable];

    /// Reads the value of the route's [`FieldKind::Input`].
    fn read_input(&self, input: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest>;

    /// Reads the value of a [`FieldKind::Own`].
    fn read_own(
        &self,
        _name: &str,
        value: &mut Cursor,
        _: &mut CallFacts,
        _: &mut InputTally,
    ) -> Result<(), BadRequest> {
        Ok(value.skip()?)
    }

    /// The model to assume, on a route where `model` may be left out.
    fn default_model(&self) -> Option<&'static str> {
        None
    }

    /// Completes the facts that depend on several fields, once all are read.
    fn refine(&self, _request: &mut Request) -> Result<(), BadRequest> {
        Ok(())
    }

    /// The name of the cap field that this provider obeys.
    fn cap_name(&self, _quirks: &ProviderQuirks) -> Option<&'static str> {
        None
    }

    /// Writes the output cap, in the one spelling that this provider obeys.
    fn set_cap(&self, editor: &mut Editor, cap: u64, quirks: &ProviderQuirks) -> Result<(), BadRequest> {
        if let Some(name) = self.cap_name(quirks) {
            editor.remove(|member| member.field == FieldKind::Cap && member.name != name);
            editor.set(name, itoa::Buffer::new().format(cap));
        }
        Ok(())
    }

    /// Lowers any other setting that must stay under a cap that the gateway has set.
    fn follow_cap(&self, _editor: &mut Editor, _cap: u64) -> Result<(), BadRequest> {
        Ok(())
    }

    fn set_effort(&self, _editor: &mut Editor, _effort: Effort) -> Result<(), BadRequest> {
        Ok(())
    }

    /// Leaves out the caller's effort, for a model that doesn't reason.
    fn drop_effort(&self, editor: &mut Editor) -> Result<(), BadRequest> {
        editor.remove(|member| matches!(member.field, FieldKind::Effort | FieldKind::Reasoning));
        Ok(())
    }

    /// Leaves out the fields of [`Feature::Sampling`].
    fn drop_sampling(&self, editor: &mut Editor) -> Result<(), BadRequest> {
        // Models that refuse sampling fields may refuse any `n` too, even 1.
        let has_one_answer = editor.facts().n == 1;
        let is_idle = |field| field == FieldKind::Answers && has_one_answer;
        editor.remove(|member| member.field == FieldKind::Uses(Feature::Sampling) || is_idle(member.field));
        Ok(())
    }

    /// Whether the provider takes the model's name in the URL, and not in the body.
    fn names_model_in_path(&self) -> bool {
        false
    }

    /// Removes the fields that go in the URL. It is the last edit, and is made in place of renaming the model.
    fn take_out_path_fields(&self, _editor: &mut Editor, _model_name: &str) -> Result<(), BadRequest> {
        Ok(())
    }

    /// Puts `instructions` ahead of everything else that the model reads.
    fn add_instructions(&self, _editor: &mut Editor, _instructions: &str) -> Result<(), BadRequest> {
        Ok(())
    }

    /// Writes the member of a user's turn that holds its text.
    fn write_user_text(&self, turn: &mut JsonWriter, text: &str) {
        turn.key("content").text(text);
    }

    fn accepts_blank_text(&self) -> bool {
        true
    }
}
