// Long-polls the latest frame, and shows whether it is current. A slow page skips frames.

import { drawFigures, drawVideo } from "./render.js";

const REQUEST_TIMEOUT_MS = 10_000;
const STALE_AFTER_MS = 2000;
const RETRY_DELAY_MS = 500;
const FINAL_STATUSES = {
  finished: "finished: end of the recording",
  stopped: "stopped by the user",
  failed: "failed: see the terminal",
  restarted: "poise was restarted: open its new address",
};
const getElement = (id) => document.getElementById(id);
const videoContext = getElement("video").getContext("2d");
const figureContext = getElement("figures").getContext("2d");
const viewpoint = { azimuth: 0.6, elevation: 0.28 };
// Times are Date.now(), which keeps running while a phone sleeps.
const stream = { state: "running", frame: null, frameTime: 0, responseTime: Date.now(), isConnected: true };

function fillTable(id, rows) {
  getElement(id).replaceChildren();
  for (const cells of rows) {
    const row = getElement(id).insertRow();
    for (const value of cells) row.insertCell().textContent = value ?? "–";
  }
}

// Returns why the frame on the page is not current, or null if it is.
function getStaleReason() {
  const frameAge = Date.now() - stream.frameTime;
  if (stream.state !== "running") return FINAL_STATUSES[stream.state];
  if (!stream.isConnected) return "stale: disconnected, reconnecting";
  if (Date.now() - stream.responseTime > STALE_AFTER_MS) return "stale: poise is not responding";
  if (!stream.frame) return "starting";
  if (frameAge > STALE_AFTER_MS) return `stale: no new frame for ${Math.round(frameAge / 1000)} s`;
  return stream.frame.noSignal ? "no signal: black, covered or frozen" : null;
}

function updateStatus() {
  const staleReason = getStaleReason();
  const frame = staleReason ? null : stream.frame;
  const status = staleReason ?? (frame.live ? "live" : "playing");
  if (getElement("status").textContent !== status) getElement("status").textContent = status;
  document.body.classList.toggle("stale", !frame);
  getElement("count").textContent = frame?.loads[0].count ?? "–";
  getElement("watts").textContent = frame?.loads[0].watts ?? "–";
  getElement("fps").textContent = frame?.fps?.toFixed(1) ?? "–";
  const zones = stream.frame?.loads.slice(1) ?? [];
  getElement("zone-table").hidden = !zones.length;
  fillTable("zones", zones.map(({ name, count, watts }) => [name, frame && count, frame && watts]));
}

async function showFrame(frame) {
  const image = frame.jpeg && (await createImageBitmap(new Blob([Uint8Array.from(atob(frame.jpeg), (c) => c.charCodeAt(0))])));
  drawVideo(videoContext, frame, image);
  image?.close();
  drawFigures(figureContext, frame, viewpoint);
  fillTable("people", frame.people.map(({ id, activity, speed, met }) => [id, activity, speed?.toFixed(1), met?.toFixed(1)]));
  getElement("source").textContent = frame.source;
}

async function pollFrame() {
  // A hidden tab requests no image, but still learns how the stream ends.
  const after = document.hidden ? Number.MAX_SAFE_INTEGER : (stream.frame?.number ?? 0);
  const requestTime = Date.now();
  const response = await fetch(`frame?after=${after}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.status === 403) return (stream.state = "restarted");
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  if (response.status === 200) {
    const frame = await response.json();
    await showFrame(frame);
    // The age counts from the request, so a response that was delayed in transit is never taken for current.
    Object.assign(stream, { frame, frameTime: requestTime - 1000 * response.headers.get("Poise-Frame-Age") });
  }
  Object.assign(stream, { state: response.headers.get("Poise-State"), responseTime: Date.now(), isConnected: true });
}

figureContext.canvas.addEventListener("pointerdown", (event) => figureContext.canvas.setPointerCapture(event.pointerId));
figureContext.canvas.addEventListener("pointermove", (event) => {
  if (!event.buttons || !stream.frame) return;
  viewpoint.azimuth -= event.movementX / 100;
  viewpoint.elevation = Math.min(Math.max(viewpoint.elevation + event.movementY / 100, 0), 1.4);
  drawFigures(figureContext, stream.frame, viewpoint);
});
document.addEventListener("visibilitychange", updateStatus);
setInterval(updateStatus, 250);

while (stream.state === "running") {
  try {
    await pollFrame();
  } catch (error) {
    console.info(error);
    stream.isConnected = false;
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
  updateStatus();
}
