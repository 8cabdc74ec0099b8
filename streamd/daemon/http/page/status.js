// Text from the daemon enters the page only as text nodes.
"use strict";

const REFRESH_MS = 3000;
const SLOT_SECONDS = 10;
const byId = (id) => document.getElementById(id);
let timer;

// A part of the page stays as it is while some of it is selected, so that it can be copied.
function show(id, ...content) {
  const selection = getSelection();
  if (selection.isCollapsed || !selection.containsNode(byId(id), true)) byId(id).replaceChildren(...content);
}

// On a narrow screen a row becomes a card, whose cells carry their headings.
function showTable(id, rows) {
  const headings = [...byId(id).parentNode.querySelectorAll("th")].map((heading) => heading.textContent);
  const cell = (content, at) => {
    const made = element("td", content === "–" ? "empty" : "", ...[content].flat());
    made.dataset.heading = headings[at];
    return made;
  };
  show(id, ...rows.map((cells) => element("tr", "", ...cells.map(cell))));
}

function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

function bytes(count) {
  if (count === null) return "–";
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  for (; count >= 999.5 && units.length > 1; count /= 1000) units.shift();
  return `${units[0] === "B" ? Math.round(count) : count.toPrecision(3)} ${units[0]}`;
}

function duration(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

const ago = (time) => `${duration(Date.now() / 1000 - time)} ago`;
const whole = (count) => count.toLocaleString();
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const times = (ratio) => (ratio === null ? "–" : `${ratio.toFixed(1)}×`);

function chart(history, uptime, unit) {
  const values = history.slice(-Math.max(Math.floor(uptime / SLOT_SECONDS), 2));
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const peak = Math.max(...values), width = values.length - 1;
  const points = values.map((value, at) => `${at},${1 - value / (peak || 1)}`).join(" ");
  const svg = shape("svg", { viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", role: "img" });
  const title = Object.assign(shape("title", {}), { textContent: `Peak: ${bytes(peak)}${unit}` });
  svg.append(title, shape("polygon", { points: `0,1 ${points} ${width},1` }), shape("polyline", { points }));
  return svg;
}

function readFigures(reads) {
  if (!reads) return [];
  const counts = `${reads.partial ? "at least " : ""}${whole(reads.count)} reads, ${whole(reads.bases)} bases`;
  const quality = reads.q30 === null ? "" : `, mean Q${reads.mean_quality.toFixed(1)}, ${percent(reads.q30)} ≥ Q30`;
  return [element("span", "muted", `${counts}, N50 ${whole(reads.n50)}${quality}`)];
}

function runCells(run) {
  const kind = { "wholly stored": "good", "stored in part": "warn", faulty: "bad" }[run.state] ?? "";
  const files = ["stored", "waiting", "skipped", "faulty"].filter((each, at) => !at || run[`${each}_files`]);
  return [
    run.name,
    element("b", kind, `${run.is_finished ? "finished, " : ""}${run.state}`),
    files.map((each) => `${whole(run[`${each}_files`])} ${each}`).join(", "),
    bytes(run.source_size),
    bytes(run.stored),
    run.source_size ? percent(1 - run.stored / run.source_size) : "–",
    run.last_write ? ago(run.last_write) : "–",
    run.reads ? readFigures(run.reads) : "–",
  ];
}

function streamCells(stream, uptime) {
  const [time, message] = stream.last_anomaly ?? [];
  const topics = stream.topics.map((topic) => element("span", "muted", `holds ${topic}`));
  return [
    [stream.name, ...topics, ...readFigures(stream.reads)],
    chart(stream.rates, uptime, "/s"),
    `${bytes(stream.rate)}/s`,
    bytes(stream.archived),
    bytes(stream.stored),
    times(stream.ratio),
    bytes(stream.backlog),
    element("span", "muted", stream.watching),
    stream.last_anomaly ? element("span", "warn", `${ago(time)}: ${message}`) : "–",
  ];
}

function alertCells({ kind, time, stream, topic, file, message }) {
  const name = topic === null ? stream : stream.replace(/\/%(group\/.*|overflow)$/, () => `/${topic}`);
  return [
    new Date(1000 * time).toLocaleString(),
    file ? `${name}: ${file}` : name,
    element("span", kind === "resumed" ? "good" : "warn", message),
  ];
}

function showState(text, kind) {
  if (byId("state").textContent !== text) byId("state").textContent = text;
  byId("state").className = `pill ${kind}`;
  document.title = `streamd: ${text}`;
}

function render(status) {
  const { total, problems, forwarding, streams, uptime, stream_count: count } = status;
  const hasLosses = problems.some((found) => found.lost_at);
  if (problems.some((found) => found.stops_storing && !found.lost_at)) showState("Not storing everything", "bad");
  else if (hasLosses) showState("Data was lost", "bad");
  else if (problems.length) showState("Storing, with warnings", "warn");
  else if (status.steps_down) showState("Storing, at a lower level", "warn");
  else showState("Storing", "good");
  show("about", `version ${status.version}, up for ${duration(uptime)}`);
  show("problems", ...problems.map(({ problem, subject, cause, stops_storing, lost_at }) =>
    element("li", stops_storing ? "bad" : "warn", element("b", "", problem), `: ${subject}: ${cause}`,
      lost_at ? ` (${ago(lost_at)})` : "")));
  const skipping = status.watches.filter((watch) => watch.skipped_files);
  show("notes", ...[
    ...(hasLosses ? ["A loss stands until it is dismissed with: streamd status --dismiss"] : []),
    ...skipping.map((watch) =>
      `${watch.folder}: ${watch.skipped_files} files of ${bytes(watch.skipped_size)} are skipped, as links or for their names`),
  ].map((note) => element("p", "muted", note)));
  show("rate", `${bytes(total.rate)}/s`);
  show("rate-chart", chart(total.rates, uptime, "/s"));
  show("backlog", bytes(total.backlog));
  show("backlog-chart", chart(status.backlogs, uptime, ""));
  show("ratio", times(total.ratio));
  const packed = total.archived ? `${bytes(total.archived)} stored in ${bytes(total.stored)}`
    : "nothing is packed yet; quiet streams wait in the journal for hours";
  show("ratio-note", total.stored === null ? "still counting" : packed);
  show("journal", `${Math.round((100 * status.journal_used) / status.journal_limit)}%`);
  show("journal-note", `${bytes(status.journal_used)} of ${bytes(status.journal_limit)}`);
  byId("journal-bar").value = status.journal_used / status.journal_limit;
  byId("forward-card").hidden = !forwarding;
  if (forwarding) {
    show("forwarded", bytes(forwarding.sent));
    show("forward-note", forwarding.caught_up_at ? `caught up ${ago(forwarding.caught_up_at)}` : "not caught up yet");
  }
  show("watching", total.watching, status.silent ? `; ${status.silent} silent now` : "");
  byId("alert-table").hidden = !status.alerts.length;
  showTable("alerts", status.alerts.map(alertCells));
  byId("run-list").hidden = !status.runs.length;
  showTable("runs", status.runs.map(runCells));
  show("count", streams.length < count ? `the first ${streams.length} of ${count}` : `${count}`);
  showTable("rows", streams.map((stream) => streamCells(stream, uptime)));
}

async function refresh() {
  const main = document.querySelector("main"), filter = byId("filter").value;
  try {
    const response = await fetch(`v1/status?${new URLSearchParams({ find: filter })}`, {
      headers: { Authorization: `Bearer ${sessionStorage.token ?? ""}` },
      signal: AbortSignal.timeout(10000),
    });
    main.hidden = response.status === 401;
    byId("login").hidden = !main.hidden;
    if (main.hidden) return showState(sessionStorage.token ? "Wrong token" : "Locked", "warn");
    const status = await response.json();
    if (filter === byId("filter").value) render(status);
    main.className = "";
  } catch {
    showState("No answer from the daemon", "bad");
    main.className = "stale";
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MS);
}

byId("filter").addEventListener("input", refresh);
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  refresh();
});
if (location.hash.startsWith("#token=")) {
  sessionStorage.token = decodeURIComponent(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}
refresh();
