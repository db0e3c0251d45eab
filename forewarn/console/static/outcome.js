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
  showChange();
  say("The outcome is saved.");
  $("#next")?.click();
}

// Only a failure has a decisive step and an agent at fault.
export function setSuccess(value) {
  const { success, step, agent } = fields();
  success.value = value;
  if (value !== "false") step.value = agent.value = "";
}

// Without an agent, the gateway takes the step's.
export function setDecisive(number) {
  const { success, step, agent } = fields();
  step.value = number;
  if (number) [success.value, agent.value] = ["false", ""];
}

function settle(choice) {
  const standing = $("#standing").dataset, theirs = JSON.parse(standing.outcome) ?? {};
  $("#outcome").dataset.revision = standing.revision;
  showChange();
  fields().success.focus();
  if (choice === "mine") return save();
  fields().success.value = JSON.stringify(theirs.success ?? null);
  for (const name of ["step", "agent", "reason"]) fields()[name].value = theirs[name] ?? "";
}

main.addEventListener("input", ({ target }) => {
  if (!target.closest("#outcome")) return;
  if (target.name === "success") setSuccess(target.value);
  if (target.name === "step" && target.value) setDecisive(target.value);
  if (target.name === "agent" && target.value) setSuccess("false");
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
showChange();
