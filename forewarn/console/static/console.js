// Loads the other scripts, and serves the forms and buttons that are no alarm's or outcome's.

import "./alarms.js";
import "./review.js";
import { $, main } from "./live.js";
import { post, say } from "./posting.js";

async function sendLetter(form) {
  const button = $("button", form), mended = form.elements.events?.value;
  if ("conflict" in form.dataset && mended === form.elements.events.defaultValue) {
    return say("As it is, it would be refused again. Change it first.", true);
  }
  const ids = [decodeURIComponent(form.dataset.letter)];
  const told = await (mended === undefined ? post(button, "v1/dead-letters/resend", { ids }) : post(button, "v1/events", mended));
  if (!told) return;
  const cause = told.items?.[0].cause;
  if (cause) say(`Not sent: ${cause}.`, true);
  else $("[role=status]", form).textContent = "Sent.";
}

async function copy(lines) {
  getSelection().selectAllChildren(lines);
  try {
    await navigator.clipboard.writeText(lines.textContent);
    say("Copied.");
  } catch {
    say("The lines are selected: copy them with your browser."); // it has no clipboard without TLS
  }
}

main.addEventListener("submit", (submit) => {
  const form = submit.target;
  if (form.id === "sign-in") form.action = `./sign-in${location.hash}`; // which outlasts the redirect
  if (form.id !== "filters" && !form.dataset.letter) return;
  submit.preventDefault();
  if (form.dataset.letter) return sendLetter(form);
  location.assign(`${form.getAttribute("action")}?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
});

main.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.figure) post(button, `figures/${button.dataset.figure}`, { action: button.dataset.order });
  if (button?.matches("[data-copy]")) copy($("pre", button.closest("section")));
});

main.addEventListener("keydown", (press) => {
  if (press.key === "Enter" && (press.ctrlKey || press.metaKey)) press.target.form?.requestSubmit();
});

// After Back, a browser shows the page as it was left, with the filters of the page that followed.
addEventListener("pageshow", (show) => show.persisted && $("#filters")?.reset());
