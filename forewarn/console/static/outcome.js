// The outcome form of a run's page. It saves only over the outcome that its reader has seen.

import { $, main } from "./live.js";
import { post, say, who } from "./posting.js";

// History is a moment behind, so it may still show one of these after a save.
const seen = new Set();
const fields = () => $("#outcome").elements;

function showChange() {
  const form = $("#outcome"), standing = $("#standing");
  if (!form) return;
  seen.add(form.dataset.revision);
  standing.hidden = seen.has(standing.dataset.revision);
}

// What is typed and not saved outlasts paging, a skip and signing in again, in this tab.
const NAMES = ["success", "step", "agent", "reason"];
let isAgentTyped = false;

function draft(keep) {
  const form = $("#outcome"), key = `outcome ${$("#standing").dataset.run}`;
  try {
    if (keep === undefined) return JSON.parse(sessionStorage.getItem(key));
    if (keep) sessionStorage.setItem(key, JSON.stringify([form.dataset.revision, NAMES.map((name) => fields()[name].value)]));
    else sessionStorage.removeItem(key);
  } catch {
    // Storage is turned off.
  }
}

function restore() {
  const [revision, values] = ($("#outcome") && draft()) || [];
  if (!values) return;
  $("#outcome").dataset.revision = revision;
  NAMES.forEach((name, at) => (fields()[name].value = values[at]));
  say("The outcome that you began is not saved yet.");
}

export async function save() {
  const form = $("#outcome"), { success, step, agent, reason } = form.elements;
  if (!form.reportValidity()) return;
  const told = await post(form, "outcome", {
    ...JSON.parse($("#standing").dataset.run),
    replaces: form.dataset.revision,
    success: JSON.parse(success.value),
    step: step.value ? step.valueAsNumber : null,
    agent: agent.value || null,
    reason: reason.value,
    by: who(),
  });
  if (!told) return $("#standing").scrollIntoView({ block: "nearest" });
  form.dataset.revision = told.revision;
  agent.value = told.agent ?? "";
  isAgentTyped = false;
  draft(false);
  showChange();
  say("The outcome is saved.");
  $("#next")?.click();
}

// Only a failure has a decisive step and an agent at fault.
export function setSuccess(value) {
  const { success, step, agent } = fields();
  success.value = value;
  if (value !== "false") step.value = agent.value = "";
  draft(true);
}

// Without an agent, the gateway takes the step's.
export function setDecisive(number) {
  fields().step.value = number;
  if (!isAgentTyped) fields().agent.value = "";
  setSuccess("false");
}

function settle(choice) {
  const standing = $("#standing").dataset, theirs = JSON.parse(standing.outcome) ?? {};
  $("#outcome").dataset.revision = standing.revision;
  showChange();
  fields().success.focus();
  if (choice === "mine") return save();
  fields().success.value = JSON.stringify(theirs.success ?? null);
  for (const name of ["step", "agent", "reason"]) fields()[name].value = theirs[name] ?? "";
  draft(false);
}

main.addEventListener("input", ({ target }) => {
  if (!target.closest("#outcome")) return;
  if (target.name === "success") setSuccess(target.value);
  if (target.name === "step" && target.value) setDecisive(target.value);
  if (target.name === "agent") isAgentTyped = Boolean(target.value);
  if (target.name === "agent" && target.value) setSuccess("false");
  draft(true);
});
main.addEventListener("click", ({ target }) => {
  const { decisive, settle: choice } = target.closest("button")?.dataset ?? {};
  if (choice) settle(choice);
  if (decisive) {
    setDecisive(decisive);
    fields().reason.focus();
    say("Add why if you like, and save.");
  }
});
main.addEventListener("submit", (submit) => {
  if (submit.target.id !== "outcome") return;
  submit.preventDefault();
  save();
});
main.addEventListener("renewed", showChange);
restore();
showChange();
