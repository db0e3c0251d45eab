// Keeps a page live, and sends what its buttons say. Agents' text is never built into markup here:
// the server's pages are parsed inertly, and parts of them are moved in.

const READ_SECONDS = 70;
const WRITE_SECONDS = 45;
const STEADY_MS = 700;
const DONE = { resume: "Resumed.", stop: "Stop requested." };

const $ = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const main = $("main");

let timer, toastTimer, looking, pointer, movedAt = -Infinity, hurryUntil = 0;

function say(text, bad = false) {
  const toast = $("#toast");
  toast.textContent = text;
  toast.className = bad ? "shown bad" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.className = ""), bad ? 10000 : 3000);
}

function pulse(text, cause = "") {
  const light = $("#pulse");
  if (light.textContent !== text) light.textContent = text;
  light.className = cause ? "bad" : "";
  light.title = cause;
}

// What the server last sent for each live part, since a person's clicks change the page's own.
const sent = new Map();
const remember = (parts) => parts.forEach((part) => sent.set(part.id, part.outerHTML));

const identity = (control) =>
  control && JSON.stringify([control.closest("[id]")?.id, control.getAttribute("href"), control.dataset]);
const pointedAt = () => pointer && identity(document.elementFromPoint(...pointer)?.closest("[data-alarm], [data-run]"));

function renew(page) {
  const [old, fresh] = [main, $("main", page)].map((root) => all("[data-live]", root));
  const focus = document.activeElement, focused = identity(focus), home = focus.closest("[data-live]");
  const opened = all("details[id][open]").map((details) => details.id), aimedAt = pointedAt();
  const changed = fresh.filter((part) => sent.get(part.id) !== part.outerHTML);
  remember(fresh);
  if (String(old.map((part) => part.id)) !== String(fresh.map((part) => part.id))) {
    main.replaceChildren(...$("main", page).children);
  } else {
    for (const part of changed) document.getElementById(part.id).replaceWith(part);
  }
  document.title = page.title;
  main.dataset.every = $("main", page).dataset.every;
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  if (!focus.isConnected) {
    const again = all("a, button, summary, [tabindex]", main).find((each) => identity(each) === focused);
    const near = again ?? document.getElementById(home?.id) ?? main;
    if (!again) near.tabIndex = -1;
    near.focus({ preventScroll: true });
  }
  if (aimedAt && pointedAt() !== aimedAt) movedAt = performance.now();
}

// The page stays as it was, so that nothing that is being read or typed is lost. It looks no more.
function signedOut() {
  const notice = Object.assign(document.createElement("p"), { id: "ended", className: "notice bad", role: "alert" });
  const again = Object.assign(document.createElement("a"), { href: location.href.split("#")[0], textContent: "Sign in again" });
  notice.append("Your session has ended, so this page is no longer live. ", again, ".");
  main.prepend(notice);
  pulse("Signed out", "The token was revoked or changed, or the session ran out.");
}

async function look() {
  if (looking) return;
  looking = true;
  const began = performance.now();
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(1000 * READ_SECONDS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status === 401 || reply.status === 403) return signedOut();
    if (reply.status >= 500 || !$("main", page)) {
      pulse("Not live", $("#cause", page)?.textContent ?? `The gateway answered ${reply.status}.`);
    } else {
      renew(page);
      pulse(Number(main.dataset.every) ? "Live" : "");
    }
  } catch {
    pulse("Not live", "The gateway does not answer.");
  }
  looking = false;
  plan(performance.now() - began);
}

// A slow history is asked less often, and so is one that nobody is looking at.
function plan(took = 0) {
  clearTimeout(timer);
  const hurried = performance.now() < hurryUntil;
  const usual = $("[data-unready]") ? 1 : Number(main.dataset.every);
  const seconds = hurried ? 0.5 : usual * (document.hidden ? 5 : 1);
  if (seconds) timer = setTimeout(look, Math.max(1000 * seconds, (hurried ? 1 : 3) * took));
}

async function post(control, path, body, success) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    const reply = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(1000 * WRITE_SECONDS),
    });
    if (reply.ok) say(success);
    else if (reply.status === 401) say("Refused: your session has ended. Sign in again.", true);
    else say(`${reply.status < 500 ? "Refused" : "No answer"}: ${(await reply.json()).error}.`, true);
  } catch {
    say("The gateway did not answer, so this may not have taken effect.", true);
  }
  control.ariaBusy = null;
  hurryUntil = performance.now() + 3000; // history is a moment behind
  plan();
}

const who = () => $("#name").value.trim() || "console";

function stopRun(button) {
  const [fleet, run] = [button.dataset.fleet, button.dataset.run].map(decodeURIComponent);
  // A browser resolves these two ids in a path, however they are escaped.
  if (run === "." || run === "..") {
    return post(button, "v1/events", { type: "decision", fleet, run_id: run, action: "stop", by: who() }, DONE.stop);
  }
  post(button, `v1/runs/${encodeURIComponent(run)}/stop?${new URLSearchParams({ fleet })}`, { by: who() }, DONE.stop);
}

function answer(button, click) {
  // The second half of a double click, or a click just after the list moved, could hit another run.
  if (click.detail > 1) return;
  if (click.detail && performance.now() - movedAt < STEADY_MS) {
    return say("The list just moved. Check the run, and click again.", true);
  }
  const { alarm, action, correct, run } = button.dataset;
  if (run) return stopRun(button);
  const path = `v1/alarms/${encodeURIComponent(alarm)}/`;
  if (action) return post(button, `${path}decision`, { action, by: who() }, DONE[action]);
  const right = correct === "true";
  post(button, `${path}feedback`, { correct: right, by: who() }, `Marked ${right ? "right" : "wrong"}.`);
}

function saveOutcome(form) {
  const fields = form.elements, step = fields.step.value ? fields.step.valueAsNumber : null;
  const outcome = {
    ...JSON.parse(form.dataset.event),
    success: JSON.parse(fields.success.value),
    step,
    agent: JSON.parse($("#summary").dataset.agents)[step],
    reason: fields.reason.value || null,
    source: who(),
  };
  post($("button", form), "v1/events", outcome, "The outcome is saved.");
}

main.addEventListener("click", (click) => {
  const button = click.target.closest("button");
  if (button?.dataset.alarm || button?.dataset.run) answer(button, click);
  if (button?.dataset.decisive) {
    const form = $("#outcome");
    form.elements.step.value = button.dataset.decisive;
    form.elements.success.value = "false";
    form.elements.reason.focus();
    say("Add why if you like, and save.");
  }
});

main.addEventListener("submit", (submit) => {
  if (submit.target.id === "sign-in") return;
  submit.preventDefault();
  if (submit.target.id === "outcome") return saveOutcome(submit.target);
  location.search = new URLSearchParams([...new FormData(submit.target)].filter(([, value]) => value));
});

addEventListener("pointermove", (move) => (pointer = [move.clientX, move.clientY]));
document.addEventListener("visibilitychange", () => !document.hidden && Number(main.dataset.every) && look());

try {
  $("#name").value = localStorage.getItem("name") ?? "";
  $("#name").addEventListener("input", () => localStorage.setItem("name", $("#name").value));
} catch {
  // Storage is turned off, so the name lasts as long as the page. Or this page asks for none.
}

remember(all("[data-live]"));
if (Number(main.dataset.every)) pulse("Live");
plan();
