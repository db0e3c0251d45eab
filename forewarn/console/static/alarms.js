// The buttons that decide about an alarm or a run, and those that mark an alarm.

import { $, all, hasJustMoved, main } from "./live.js";
import { marker, post, say, who } from "./posting.js";

function confirmed(run) {
  const dialog = $("#confirm");
  $("bdi", dialog).textContent = run;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

function stopRun(button) {
  const [fleet, run] = [button.dataset.fleet, button.dataset.run].map(decodeURIComponent);
  // A browser resolves these two ids in a path, however they are escaped.
  if (run === "." || run === "..") {
    return post(button, "v1/events", { type: "decision", fleet, run_id: run, action: "stop", by: who() });
  }
  return post(button, `v1/runs/${encodeURIComponent(run)}/stop?${new URLSearchParams({ fleet })}`, { by: who() });
}

async function decide(button) {
  const { alarm, action, ask } = button.dataset;
  if (ask !== undefined && !(await confirmed(ask))) return;
  const told = await (alarm ? post(button, `v1/alarms/${encodeURIComponent(alarm)}/decision`, { action, by: who() }) : stopRun(button));
  if (!told) return;
  if (action === "stop") return say("Stop requested.");
  const others = `${told.pauses} other pause${told.pauses > 1 ? "s" : ""}`;
  say(told.pauses ? `This pause is answered, but the run is still held by ${others}.` : "Resumed.");
}

async function mark(button) {
  const correct = button.ariaPressed === "true" ? null : JSON.parse(button.dataset.correct);
  if (await post(button, `v1/alarms/${encodeURIComponent(button.dataset.alarm)}/feedback`, { correct, by: marker() })) {
    say(correct === null ? "Your mark is withdrawn." : `Marked ${correct ? "right" : "wrong"}.`);
  }
}

// The gateway puts a token's name before the person's.
function showOwnMarks() {
  for (const group of all("[data-marks]")) {
    const token = document.body.dataset.token;
    const signed = token && token !== marker() ? `${token}/${marker()}` : marker();
    const own = JSON.parse(group.dataset.marks).find((each) => each.by === signed);
    for (const button of group.children) button.ariaPressed = String(button.dataset.correct === String(own?.correct));
    group.nextElementSibling.hidden = !own;
  }
}

main.addEventListener("click", (click) => {
  const button = click.target.closest("button[data-alarm], button[data-action]");
  // The second half of a double click, or a click just after the list moved, could hit another run.
  if (!button || click.detail > 1) return;
  if (click.detail && hasJustMoved()) return say("The list just moved. Check the run, and click again.", true);
  (button.dataset.action ? decide : mark)(button);
});
main.addEventListener("renewed", showOwnMarks);
$("#name")?.addEventListener("input", showOwnMarks);
showOwnMarks();
