//! Editing a `generateContent` request. The cap, the effort and sampling are all inside `generationConfig`.

use super::options::{EFFORTS, SAMPLING, find_level};
use super::spelling::{integer, member, replace_members};
use crate::dialect::BadRequest;
use crate::dialect::json::{Json, JsonWriter, quoted};
use crate::dialect::request::Editor;
use crate::facts::{Effort, Feature};

/// The two spellings of a top-level field. The first is the one that we write.
pub(super) type Spellings = [&'static str; 2];

pub(super) const CONFIG: Spellings = ["generationConfig", "generation_config"];
pub(super) const INSTRUCTION: Spellings = ["systemInstruction", "system_instruction"];

const CAP: &str = "maxOutputTokens";
const THINKING: &str = "thinkingConfig";
const BUDGET: &str = "thinkingBudget";
const LEVEL: &str = "thinkingLevel";
const MIN_PRO_BUDGET: i64 = 128;
const MIN_LITE_BUDGET: i64 = 512;
const MAX_FLASH_BUDGET: i64 = 24_576;

pub(super) fn set_cap(editor: &mut Editor, cap: u64) -> Result<(), BadRequest> {
    let is_set = editor.facts().cap == Some(cap) && !Json::parse(editor.get(CONFIG[0]))?.get(CAP).is_null();
    if is_set {
        return Ok(());
    }
    revise(editor, CONFIG, |config| replace_members(config, &[], Some((CAP, cap.to_string().as_bytes()))))
}

/// Lowers a thinking budget, so that half of the cap is left for the answer.
pub(super) fn follow_cap(editor: &mut Editor) -> Result<(), BadRequest> {
    revise_thinking(editor, |thinking, most| match integer(member(thinking, BUDGET)?) {
        Some(budget) if budget > most => with_budget(thinking, most),
        _ => Ok(thinking.to_vec()),
    })
}

/// Writes the effort as a budget if the caller gave one, and otherwise as a level. Only a budget turns thinking off.
pub(super) fn set_effort(editor: &mut Editor, effort: Effort) -> Result<(), BadRequest> {
    let &(_, level, budget) = EFFORTS.iter().rfind(|&&(its, ..)| its <= effort).unwrap_or(&EFFORTS[0]);
    revise_thinking(editor, |thinking, most| match effort {
        Effort::None => with_budget(b"{}", 0),
        _ if !member(thinking, BUDGET)?.is_null() => with_budget(thinking, budget.min(most)),
        _ => replace_members(thinking, &[], Some((LEVEL, quoted(level).as_bytes()))),
    })
}

/// Fits thinking to a model, if the model or the settings are of our choosing. One from before Gemini 3 refuses levels,
/// and each refuses a budget outside its range.
pub(super) fn fit_thinking(editor: &mut Editor, model_name: &str) -> Result<(), BadRequest> {
    let is_swapped = model_name != editor.facts().model && editor.facts().effort.is_some();
    if !(is_swapped || editor.is_revised(CONFIG[0])) || !model_name.contains("gemini-") {
        return Ok(());
    }
    revise_thinking(editor, |thinking, most| {
        let of_level = find_level(member(thinking, LEVEL)?).filter(|_| model_name.contains("gemini-2"));
        let budget = of_level.map(|&(.., budget)| budget.min(most)).or(integer(member(thinking, BUDGET)?));
        match budget.map(|budget| budget_in_range(budget, most, model_name)) {
            Some(Some(budget)) => with_budget(thinking, budget),
            Some(None) => Ok(b"null".into()),
            None => Ok(thinking.to_vec()),
        }
    })
}

/// The nearest budget that the model takes, or `None` if the cap has no room for it. `most` is half of the cap.
fn budget_in_range(budget: i64, most: i64, model_name: &str) -> Option<i64> {
    let is = |family| model_name.contains(family);
    match budget {
        // It can't stop thinking, and with no budget it thinks more, so its least may take most of the cap.
        0..MIN_PRO_BUDGET if is("-pro") => (MIN_PRO_BUDGET / 2 < most).then_some(MIN_PRO_BUDGET),
        1..MIN_LITE_BUDGET if is("-flash-lite") => (MIN_LITE_BUDGET <= most).then_some(MIN_LITE_BUDGET),
        _ if is("2.5-flash") => Some(budget.min(MAX_FLASH_BUDGET)),
        _ => Some(budget),
    }
}

pub(super) fn drop_effort(editor: &mut Editor) -> Result<(), BadRequest> {
    revise(editor, CONFIG, |config| replace_members(config, &[THINKING], None))
}

pub(super) fn drop_sampling(editor: &mut Editor) -> Result<(), BadRequest> {
    if !editor.facts().features.has(Feature::Sampling) {
        return Ok(());
    }
    revise(editor, CONFIG, |config| replace_members(config, &SAMPLING, None))
}

pub(super) fn add_instructions(editor: &mut Editor, instructions: &str) -> Result<(), BadRequest> {
    revise(editor, INSTRUCTION, |content| {
        if content != b"null" && !content.starts_with(b"{") {
            return Err(BadRequest::in_field(INSTRUCTION[0], "must be an object"));
        }
        let theirs = member(content, "parts")?;
        let lone_part = Some(theirs).filter(|part| part.raw().starts_with(b"{"));
        let mut parts = JsonWriter::for_request(content.len() + instructions.len());
        parts.begin_list().begin_object().key("text").text(instructions).end_object();
        for part in theirs.items().chain(lone_part) {
            parts.raw(part.raw());
        }
        parts.end_list();
        replace_members(content, &[], Some(("parts", &parts.finish())))
    })
}

fn with_budget(thinking: &[u8], budget: i64) -> Result<Vec<u8>, BadRequest> {
    replace_members(thinking, &[LEVEL], Some((BUDGET, budget.to_string().as_bytes())))
}

/// `change` is given the `thinkingConfig`, or null, and the largest budget that the cap leaves room for. If it
/// returns null, there is then no `thinkingConfig`.
fn revise_thinking(
    editor: &mut Editor,
    change: impl FnOnce(&[u8], i64) -> Result<Vec<u8>, BadRequest>,
) -> Result<(), BadRequest> {
    revise(editor, CONFIG, |config| {
        let most = integer(member(config, CAP)?).map_or(i64::MAX, |cap| cap / 2);
        let thinking = change(member(config, THINKING)?.raw(), most)?;
        replace_members(config, &[THINKING], Some((THINKING, &*thinking)).filter(|_| thinking != b"null"))
    })
}

/// Revises a field in whichever spelling it has, and leaves it in the one that every server knows.
fn revise(
    editor: &mut Editor,
    [usual, other]: Spellings,
    change: impl FnOnce(&[u8]) -> Result<Vec<u8>, BadRequest>,
) -> Result<(), BadRequest> {
    let as_other = editor.get(other);
    if !editor.is_revised(usual) {
        editor.remove_named(&[other]);
    }
    editor.revise(usual, |value| change(if value == b"null" { as_other } else { value }))
}
