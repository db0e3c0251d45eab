// Keeps a page live. Agents' text is never built into markup here: the server's pages are parsed
// inertly, and parts of them are moved in.

const READ_SECONDS = 70;
const STEADY_MS = 700;

export const $ = (selector, root = document) => root.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];
export const main = $("main");

let timer, looking, pointer, movedAt = -Infinity, hurryUntil = 0;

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
const pointedAt = () => pointer && identity(document.elementFromPoint(...pointer)?.closest("button"));

// Whether another button has just come under the pointer.
export const hasJustMoved = () => performance.now() - movedAt < STEADY_MS;

function renew(page) {
  const [old, fresh] = [main, $("main", page)].map((root) => all("[data-live]", root));
  const focus = document.activeElement, focused = identity(focus), home = focus.closest("[data-live]");
  const aimedAt = pointedAt();
  const changed = all("[data-live]", page).filter((part) => sent.get(part.id) !== part.outerHTML);
  remember(changed);
  if (String(old.map((part) => part.id)) !== String(fresh.map((part) => part.id))) {
    main.replaceChildren(...$("main", page).children);
  }
  for (const part of changed.filter((each) => each.ownerDocument === page)) {
    document.getElementById(part.id)?.replaceWith(part);
  }
  document.title = page.title;
  main.dataset.every = $("main", page).dataset.every;
  main.dispatchEvent(new Event("renewed"));
  if (!focus.isConnected) {
    const again = all("a, button, summary, [tabindex]").find((each) => identity(each) === focused);
    const near = again ?? document.getElementById(home?.id) ?? main;
    if (!again) near.tabIndex = -1;
    near.focus({ preventScroll: true });
  }
  if (aimedAt && pointedAt() !== aimedAt) movedAt = performance.now();
}

// The page stays as it was, so that nothing that is being read or typed is lost. It looks no more.
export function signedOut() {
  if ($("#ended")) return;
  const back = `./${location.pathname.split("/").pop()}${location.search}`;
  const href = `sign-in?${new URLSearchParams({ back })}${location.hash}`;
  const notice = Object.assign(document.createElement("p"), { id: "ended", className: "notice bad", role: "alert" });
  const again = Object.assign(document.createElement("a"), { href, textContent: "Sign in again" });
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
      if (reply.redirected) history.replaceState(null, "", reply.url);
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

// After a change, which history shows a moment later.
export function hurry() {
  hurryUntil = performance.now() + 3000;
  plan();
}

addEventListener("pointermove", (move) => (pointer = [move.clientX, move.clientY]));
document.addEventListener("visibilitychange", () => !document.hidden && Number(main.dataset.every) && look());

remember(all("[data-live]"));
if (Number(main.dataset.every)) pulse("Live");
plan();
