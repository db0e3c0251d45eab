// Sends what a person says, under their name, and tells them what came of it.

import { $, hurry, signedOut } from "./live.js";

const WRITE_SECONDS = 45;

let toastTimer;

export function say(text, bad = false) {
  const toast = $("#toast");
  toast.textContent = text;
  toast.className = bad ? "shown bad" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.className = ""), bad ? 10000 : 4000);
}

// The gateway's answer, or nothing once the person has been told why not. A text is sent as it is.
export async function post(control, path, body) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    const reply = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: typeof body === "string" ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(1000 * WRITE_SECONDS),
    });
    const answer = await reply.json();
    if (reply.ok) return answer;
    if (reply.status === 401) {
      signedOut();
      say("Refused: your session has ended. Sign in again.", true);
    } else say(`${reply.status < 500 ? "Refused" : "No answer"}: ${answer.error}.`, true);
  } catch {
    say("The gateway did not answer, so this may not have taken effect.", true);
  } finally {
    control.ariaBusy = null;
    hurry();
  }
}

// Where storage is turned off, a value lasts as long as the page.
function stored(key, value) {
  try {
    if (value !== undefined) localStorage.setItem(key, value);
    return localStorage.getItem(key);
  } catch {
    return value;
  }
}

const name = $("#name");
if (name) {
  name.value = stored("name") ?? "";
  name.addEventListener("input", () => stored("name", name.value));
}

export const who = () => name.value.trim() || "console";

// Each person has one mark on an alarm, so two who give no name must not count as one.
const browser = stored("browser") ?? stored("browser", Math.random().toString(36).slice(2, 6));
export const marker = () => name.value.trim() || `console ${browser}`;
