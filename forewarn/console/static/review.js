// The keys of the review queue. No other page has any.

import { $, all, main } from "./live.js";
import { save, setDecisive, setSuccess } from "./outcome.js";
import { say } from "./posting.js";

const currentStep = () => document.activeElement.closest(".step[tabindex]");

function move(by) {
  const steps = all(".step[tabindex]"), at = steps.indexOf(currentStep() ?? $(".step:target"));
  const next = steps[at < 0 ? 0 : at + by];
  if (next) return next.focus();
  if (at >= 0) $(`#steps .pager [rel=${by > 0 ? "next" : "prev"}]`)?.focus();
}

function makeDecisive() {
  const number = currentStep()?.id.replace("step-", "");
  if (number === undefined) return say("First go to a step with j or k.", true);
  setDecisive(number);
  say(`Step ${number} is decisive. Press f to save.`);
}

const IN_A_RUN = { j: () => move(1), k: () => move(-1), d: makeDecisive, w: () => $("#outcome").elements.reason.focus() };

addEventListener("keydown", (press) => {
  if (!$("[data-key]") || press.ctrlKey || press.metaKey || press.altKey || $("dialog[open]")) return;
  if (press.target.matches("input, select, textarea")) return press.key === "Escape" && press.target.blur();
  const control = all("[data-key]").find((each) => each.dataset.key === press.key);
  const act = control ? () => press.repeat || control.click() : $("#turn") && IN_A_RUN[press.key];
  if (!act) return;
  press.preventDefault();
  act();
});

main.addEventListener("click", ({ target }) => {
  const success = target.closest("button")?.dataset.success;
  if (!success) return;
  setSuccess(success);
  save();
});
