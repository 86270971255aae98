// The policy editor: line numbers that follow the typing, edits that outlive the page, and a replay's progress.

import { wireChart } from "./pages.js";

const POLL_PERIOD_MS = 700;

/**
 * What has been typed since the server last saw the draft.
 * @typedef {object} Edits
 * @property {string} draft The id of the draft that they are to, which is empty for the policy in force.
 * @property {string} base The version that the text was made from.
 * @property {string} text
 * @property {boolean} [wasSent]
 */

/**
 * @template {Element} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 * @returns {Kind}
 */
function part(selector, kind) {
  const found = document.querySelector(selector);
  if (found instanceof kind) return found;
  throw new Error(`the page lacks ${selector}`);
}

const editor = part("#editor", HTMLElement);
const text = part("#text", HTMLTextAreaElement);
const gutter = part(".editor pre", HTMLElement);
const base = part("#editor [name=base]", HTMLInputElement);
const discard = part("#discard", HTMLElement);
const [draft, saved] = [editor.dataset.draft ?? "", text.defaultValue];
// Edits to a draft that is someone else's, or closed, are kept apart from those to this person's open one.
const key = `spendgate edits by ${editor.dataset.author}${discard.hidden ? draft : ""}`;

/** @param {Edits | null} edits */
function keep(edits) {
  if (edits) localStorage.setItem(key, JSON.stringify(edits));
  else localStorage.removeItem(key);
}

/** Sizes the text's box to its lines, so that it scrolls together with their numbers. */
function fit() {
  text.style.minWidth = "0";
  text.style.minWidth = `${text.scrollWidth}px`;
}

function showEdits() {
  text.rows = text.value.split("\n").length;
  gutter.textContent = Array.from({ length: text.rows }, (_, index) => index + 1).join("\n");
  part("#unsaved", HTMLElement).hidden = text.value === saved;
  discard.hidden &&= text.value === saved;
  fit();
}

function restoreEdits() {
  /** @type {Edits | null} */
  const edits = JSON.parse(localStorage.getItem(key) ?? "null");
  if (!edits) return;
  if (edits.text === saved || (edits.wasSent && edits.draft !== draft)) return keep(null);
  [text.value, base.value] = [edits.text, edits.base];
  showEdits();
}

async function followReplay() {
  while (document.querySelector("#progress")) {
    await new Promise((resolve) => setTimeout(resolve, POLL_PERIOD_MS));
    const answer = await fetch(location.href).catch(() => null);
    if (answer?.status === 401) return location.reload();
    if (!answer?.ok) continue;
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const [result, isDone] = [page.querySelector("#result"), !page.querySelector("#progress")];
    // A proposal has changed the text too.
    if (isDone && text.value === saved && page.querySelector("#text")?.textContent !== saved) return location.reload();
    if (result) part("#result", HTMLElement).replaceWith(result);
    result?.querySelectorAll(".plot").forEach(wireChart);
  }
}

text.addEventListener("input", () => {
  showEdits();
  keep({ draft, base: base.value, text: text.value });
});
text.form?.addEventListener("submit", (event) => {
  const hasDraft = !discard.hidden;
  if (event.submitter?.id === "propose" && hasDraft && !confirm("Replace your draft with the proposal?")) {
    return event.preventDefault();
  }
  if (text.value !== saved) keep({ draft, base: base.value, text: text.value, wasSent: true });
});
discard.addEventListener("submit", () => keep(null));

fit();
const mark = gutter.querySelector("mark");
if (mark) part(".editor", HTMLElement).scrollTop = mark.offsetTop - part(".editor", HTMLElement).clientHeight / 3;
followReplay();
restoreEdits();
