// The policy editor: line numbers that follow the typing, edits that outlive the page, and a replay's progress.

import { wireChart } from "./pages.js";

const POLL_PERIOD_MS = 700;
const MAX_KEPT_EDITS = 10;

/**
 * What one tab has typed since the server last saw its draft.
 * @typedef {object} Edits
 * @property {number} began When the tab opened them, which also tells them from the others.
 * @property {string} draft The id of the draft that they are to, which is empty for the policy in force.
 * @property {string} base The version that the text was made from.
 * @property {string} text
 * @property {string} share
 */

/**
 * @template {Element} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 * @param {ParentNode} within
 * @returns {Kind}
 */
function part(selector, kind, within = document) {
  const found = within.querySelector(selector);
  if (found instanceof kind) return found;
  throw new Error(`the page lacks ${selector}`);
}

const editor = part("#editor", HTMLElement);
const text = part("#text", HTMLTextAreaElement);
const gutter = part(".editor pre", HTMLElement);
const base = part("#editor [name=base]", HTMLInputElement);
const share = part("#editor [name=share]", HTMLInputElement);
const discard = part("#discard", HTMLElement);
const [draft, saved] = [editor.dataset.draft ?? "", text.defaultValue];
const key = `spendgate edits by ${editor.dataset.author}`;
// The tab remembers which edits are its own, so that two tabs don't overwrite each other's.
const tabKey = `${key} to ${draft}`;
let began = Date.now();

/** @returns {Edits[]} The newest first. */
function keptEdits() {
  return JSON.parse(localStorage.getItem(key) ?? "[]");
}

/** @param {(edits: Edits) => boolean} isUnwanted */
function forget(isUnwanted) {
  localStorage.setItem(key, JSON.stringify(keptEdits().filter((edits) => !isUnwanted(edits))));
}

function forgetOwnEdits() {
  forget((edits) => edits.began === began);
}

function keepEdits() {
  forgetOwnEdits();
  if (text.value === saved) return;
  const edits = { began, draft, base: base.value, text: text.value, share: share.value };
  localStorage.setItem(key, JSON.stringify([edits, ...keptEdits()].slice(0, MAX_KEPT_EDITS)));
  sessionStorage.setItem(tabKey, String(began));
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

/** @param {Edits} edits */
function takeUp(edits) {
  forget((it) => it.began === edits.began);
  [began, text.value, base.value, share.value] = [Date.now(), edits.text, edits.base, edits.share];
  keepEdits();
  showEdits();
}

/** Lists the edits of other tabs and other drafts, which never replace this one's text unasked. */
function offerOtherEdits() {
  const offer = (/** @type {Edits} */ edits) => {
    const line = document.importNode(part("#offer", HTMLTemplateElement).content, true);
    part("time", HTMLElement, line).textContent = new Date(edits.began).toLocaleString();
    part(".open", HTMLElement, line).addEventListener("click", () => takeUp(edits));
    part(".forget", HTMLElement, line).addEventListener("click", () => forget((it) => it.began === edits.began));
    line.querySelectorAll("button").forEach((button) => button.addEventListener("click", offerOtherEdits));
    return line;
  };
  const others = keptEdits().filter((edits) => edits.began !== began);
  part("#offers", HTMLElement).replaceChildren(...others.map(offer));
}

function restoreEdits() {
  // Only the server's showing a text proves that it has it: a form may have been turned away.
  forget((edits) => edits.text === saved);
  const toThisDraft = keptEdits().filter((edits) => edits.draft === draft);
  const edits = toThisDraft.find((it) => String(it.began) === sessionStorage.getItem(tabKey)) ?? toThisDraft[0];
  if (edits) takeUp(edits);
  offerOtherEdits();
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

text.addEventListener("input", showEdits);
text.form?.addEventListener("input", keepEdits);
text.form?.addEventListener("submit", (event) => {
  if (event.submitter?.id !== "propose") return;
  if (discard.hidden || confirm("Replace your draft with the proposal?")) forgetOwnEdits();
  else event.preventDefault();
});
discard.addEventListener("submit", forgetOwnEdits);

fit();
const mark = gutter.querySelector("mark");
if (mark) part(".editor", HTMLElement).scrollTop = mark.offsetTop - part(".editor", HTMLElement).clientHeight / 3;
followReplay();
restoreEdits();
