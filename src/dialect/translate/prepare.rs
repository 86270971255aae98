//! The two changes to a translated call that must come before it is priced.

use crate::dialect::json::{Json, JsonWriter};
use crate::dialect::request::Editor;
use crate::dialect::{BadRequest, Request};
use crate::facts::{Feature, Route};
use crate::pricing::{MIN_RESPONSES_CAP, Model};

impl Request {
    /// Whether [`Request::prepared_for`] may change the request.
    pub fn needs_preparing_for(&self, model: &Model) -> bool {
        self.has_useless_search(model) || self.has_too_small_a_cap(model)
    }

    /// Leaves out OpenAI's web search where the model has the caller's own tools to use, as Codex offers it unasked. And
    /// raises a cap that Responses would refuse, as agents ask for one token to check a key.
    pub fn prepared_for(&self, model: &Model) -> Result<Self, BadRequest> {
        let mut editor = Editor::new(self);
        let tools = Json::valid(self.member("tools")).items();
        let others = tools.filter(|tool| !tool.get("type").text().raw.starts_with(b"web_search"));
        let is_chosen = Json::valid(self.member("tool_choice")).get("type").text().raw.starts_with(b"web_search");
        if self.has_useless_search(model) && !is_chosen && others.clone().next().is_some() {
            let mut kept = JsonWriter::default();
            others.fold(kept.begin_list(), |kept, tool| kept.raw(tool.raw())).end_list();
            editor.set("tools", kept.bytes());
        }
        if self.has_too_small_a_cap(model) {
            self.set_own_cap(&mut editor, MIN_RESPONSES_CAP)?;
        }
        Self::read(self.facts().route, editor.finish())
    }

    fn has_useless_search(&self, model: &Model) -> bool {
        let facts = self.facts();
        facts.route == Route::Responses
            && facts.features.has(Feature::ServerTools)
            && model.each_deployment().all(|deployment| deployment.format_for(facts) != facts.route)
    }

    fn has_too_small_a_cap(&self, model: &Model) -> bool {
        model.each_deployment().any(|deployment| deployment.refuses_cap_of(self.facts()))
    }
}
