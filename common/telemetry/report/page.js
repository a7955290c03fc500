"use strict";
// Draws report.html from the JSON in the element "runs". Text that comes from users is only ever
// inserted as text nodes, never as HTML.
const runs = JSON.parse(document.getElementById("runs").textContent);
// The time axis includes the time for which the job was paused.
for (const { history } of runs) {
  history.forEach((line, i) => {
    line.train_seconds += +line.paused_seconds || 0;
    if (line.event === "end" && i) line.train_seconds = Math.max(line.train_seconds, history[i - 1].train_seconds);
  });
}
const several = runs.length > 1;
const colour = (index) => `var(--c${index % 6})`;
const PHASES = [["compute", colour(0)], ["encode", colour(2)], ["data", colour(1)], ["wait", "var(--idle)"]];
const HELD_OUT = { validation: 1, test: 2 };
const MARKS = {
  join: ["▲", colour(2)], leave: ["▼", "var(--bad)"], idle: ["▼", colour(1)],
  recovery: ["◆", colour(4)], resume: ["◆", colour(0)], checkpoint: ["■", "var(--faint)"],
  checkpoint_failure: ["■", "var(--bad)"], skip: ["●", colour(1)], refusal: ["●", "var(--bad)"],
  divergence: ["✕", "var(--bad)"], mirror_failure: ["■", colour(1)],
};

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const known = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const number = known((value) => value.toLocaleString("en", { maximumSignificantDigits: 4 }));
const count = known((value) => Math.round(value).toLocaleString("en"));
const percent = known((value) => `${+(100 * value).toFixed(2)}%`);
const bytes = known((value) => {
  const power = Math.min(Math.max(Math.floor(Math.log10(value) / 3 + 1e-9), 0), 5);
  return `${+(value / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
});
const duration = known((seconds) => {
  if (seconds < 60) return `${+seconds.toPrecision(3)}s`;
  const [unit, large, small] = seconds < 3600 ? [1, "m", "s"] : [60, "h", "m"];
  const whole = Math.round(seconds / unit);
  return Math.floor(whole / 60) + large + (whole % 60 ? String(whole % 60).padStart(2, "0") + small : "");
});

// Returns [time, value] for the wanted history lines. A run that resumed from a checkpoint has two
// lines for some times, and the later line is used.
function points(run, wanted, value) {
  const found = [];
  for (const line of run.history.filter(wanted)) {
    while (found.length && found.at(-1).train_seconds > line.train_seconds) found.pop();
    if (found.at(-1)?.train_seconds === line.train_seconds) found.pop();
    found.push(line);
  }
  return found
    .map((line, i) => [line.train_seconds, value(line, found[i - 1])])
    .filter(([, y]) => Number.isFinite(y));
}
const progress = (line) => ["start", "resume", "progress", "end"].includes(line.event);
const scored = (line) => line.event === "evaluation";
const marked = (run) => run.history.filter((line) => Object.hasOwn(MARKS, line.event));

function rate(run, key) {
  // The rate is averaged over a few lines, because the counts arrive in bursts.
  const totals = points(run, progress, (line) => line[key]);
  const reach = Math.min(Math.ceil(totals.length / 30), 3);
  return totals.slice(1).map(([time, total], i) => {
    const [then, before] = totals[Math.max(i + 1 - reach, 0)];
    return [time, Math.max(total - before, 0) / (time - then)];
  });
}

const stairs = (data) => data.flatMap((point, i) => (i && data[i - 1][1] !== point[1] ? [[point[0], data[i - 1][1]], point] : [point]));

function ticks(low, high, steps) {
  const rough = (high - low) / 5;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = steps?.find((each) => each >= rough) ?? [1, 2, 5, 10].find((each) => each * decade >= rough) * decade;
  const first = Math.floor(low / step + 1e-9);
  return Array.from({ length: Math.ceil(high / step - 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

function valueTicks(values, { log, zero, whole }) {
  let low = zero ? 0 : Math.min(...values);
  let high = Math.max(...values);
  if (log) [low, high] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  if (high - low <= 1e-6 * Math.abs(high)) high += log ? 1 : Math.abs(high) / 10 || 1;
  const found = ticks(low, high, log || whole ? [1, 2, 5] : undefined);
  return log ? found.map((power) => 10 ** power) : found;
}

function key(name, stroke, dashed) {
  const sample = html("i", { style: `border-top-color: ${stroke}; border-top-style: ${dashed ? "dotted" : "solid"}` });
  return html("span", {}, sample, name);
}

// Draws one chart. Each of `lines` is [name, a function that returns a run's points]. With one run,
// each line has its own colour. With several runs, each run has one colour for all its lines.
function chart(title, format, scale, lines) {
  const series = runs.flatMap((run, r) =>
    lines
      .map(([name, read]) => ({ name, data: read(run).filter(([, y]) => !scale.log || y > 0) }))
      .filter(({ data }) => data.length)
      .map(({ name, data }, i) => ({
        data,
        name: several ? `${run.label}, ${name}` : name,
        stroke: colour(several ? r : HELD_OUT[name] ?? lines.findIndex(([each]) => each === name)),
        dashed: several && i > 0,
      })));
  if (!series.length) return null;
  const [width, height, left, right, top, bottom] = [360, 190, 52, 350, 8, 158];
  const end = Math.max(1e-3, ...runs.map((run) => Math.max(...run.history.map((line) => line.train_seconds))));
  const times = ticks(0, end, end > 25 ? [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400] : undefined);
  const values = valueTicks(series.flatMap(({ data }) => data.map(([, y]) => y)), scale);
  const bend = scale.log ? Math.log : (y) => y;
  const x = (time) => +(left + ((right - left) * time) / end).toFixed(1);
  const y = (value) =>
    +(bottom - ((bottom - top) * (bend(value) - bend(values[0]))) / (bend(values.at(-1)) - bend(values[0]))).toFixed(1);
  const cursor = svg("line", { y1: top, y2: bottom, stroke: "var(--faint)", visibility: "hidden" });
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    values.map((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 3.5, "text-anchor": "end" }, format(value)),
    ]),
    times.filter((time) => time <= end).map((time) => svg("text", { x: x(time), y: height - 4, "text-anchor": "middle" }, duration(time))),
    series.map(({ name, data, stroke, dashed }) => [
      svg("polyline", {
        class: "series", "data-name": name, stroke, "stroke-dasharray": dashed ? "2 3" : "none",
        points: data.map(([time, value]) => `${x(time)},${y(value)}`).join(" "),
      }),
      ...(data.length > 15 ? [] : data.map(([time, value]) => svg("circle", { cx: x(time), cy: y(value), r: 2.3, fill: stroke }))),
    ]),
    runs.flatMap((run, r) => marked(run).map((line) => {
      const [sign, tint] = MARKS[line.event];
      return svg("text", {
        class: "mark", x: x(line.train_seconds), y: bottom + (line.event === "checkpoint" ? 18 : 10), "text-anchor": "middle",
        style: `fill: ${several ? colour(r) : tint}`,
      }, sign, svg("title", {}, `${duration(line.train_seconds)} ${line.event}: ${line.detail ?? ""}`));
    })),
    cursor);
  const legend = html("div", { class: "legend" });
  const show = (time) => {
    const near = (data) => data.reduce((a, b) => (Math.abs(b[0] - time) < Math.abs(a[0] - time) ? b : a))[1];
    legend.replaceChildren(...series.map(({ name, data, stroke, dashed }) =>
      key(time == null ? name : `${name} ${format(near(data))}`, stroke, dashed)));
    fill(cursor, { x1: x(time ?? 0), x2: x(time ?? 0), visibility: time == null ? "hidden" : "visible" }, []);
  };
  picture.onpointermove = (event) => {
    const box = picture.getBoundingClientRect();
    const share = (((event.clientX - box.left) / box.width) * width - left) / (right - left);
    show(Math.min(Math.max(share, 0), 1) * end);
  };
  picture.onpointerleave = () => show(null);
  show(null);
  return html("section", {}, html("h2", {}, title), picture, legend);
}

function charts() {
  const field = (wanted, name) => (run) => points(run, wanted, (line) => line[name]);
  const heldOut = (what) => ["validation", "test"].map((data) => [data, field(scored, `${data}_${what}`)]);
  // A run shorter than a second has no "staleness" lines, so its overall maximum is shown.
  const staleness = (run) =>
    field(progress, run.history.some((line) => "staleness" in line) ? "staleness" : "max_staleness")(run);
  const counted = runs.every((run) => run.history.some((line) => line.samples > 0)) ? "samples" : "steps";
  // Each line repeats the latest logged values, so only the points at which one changes are drawn.
  const logged = (name) => (run) =>
    points(run, progress, (line) => line.logged?.[name]).filter(([, y], i, all) => i === 0 || i === all.length - 1 || y !== all[i - 1][1]);
  const names = new Set(runs.flatMap((run) => run.history.flatMap((line) => Object.keys(line.logged ?? {}))));
  names.delete("loss");
  return html("div", { class: "charts" },
    chart("Loss", number, {}, [["training", field(progress, "train_loss")], ...heldOut("loss")]),
    chart("Accuracy", percent, {}, heldOut("accuracy")),
    [...names].map((name) => chart(name, number, {}, [["mean of the workers", logged(name)]])),
    chart("Throughput", number, { zero: true }, [[`${counted} a second`, (run) => rate(run, counted)]]),
    chart("Bytes so far, against dense", bytes, { log: true }, [
      ["pushed", field(progress, "bytes_pushed")],
      ...(several ? [] : [["pulled", field(progress, "bytes_pulled")]]),
      ["dense float32", field(progress, "dense_bytes")],
    ]),
    chart("Staleness, in steps", count, { zero: true, whole: true }, [["greatest", staleness]]),
    chart("Workers", count, { zero: true, whole: true }, [["in the job", (run) => stairs(field(progress, "worker_count")(run))]]));
}

const table = (head, rows) =>
  html("table", {}, html("tr", {}, head.map((cell) => html("th", {}, cell))),
    rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))));

function figures({ status }) {
  const data = status.test_loss == null ? "validation" : "test";
  const times = (ratio) => `${ratio < 10 ? ratio.toFixed(1) : count(ratio)}×`;
  return {
    [`${data} accuracy`]: percent(status[`${data}_accuracy`]),
    [status[`${data}_loss`] == null ? "training loss" : `${data} loss`]: number(status[`${data}_loss`] ?? status.train_loss),
    "training time": duration(status.train_seconds),
    steps: count(status.steps),
    "samples a second": count(status.samples_per_second || NaN),
    "less pushed than dense": known(times)(status.push_ratio),
  };
}

function workers(run) {
  const rows = run.status.workers.map((worker) => {
    const total = PHASES.reduce((sum, [phase]) => sum + worker[`${phase}_seconds`], 0) || 1;
    const bar = html("div", { class: "bar" }, PHASES.map(([phase, tint]) => {
      const share = worker[`${phase}_seconds`] / total;
      return html("span", { style: `width: ${100 * share}%; background: ${tint}`, title: `${phase} ${percent(share)}` },
        share > 0.07 && `${Math.round(100 * share)}%`);
    }));
    return [worker.name + (worker.state === "left" ? " (left)" : ""), worker.host, worker.device, count(worker.steps), bytes(worker.bytes_pushed), bar];
  });
  const legend = html("div", { class: "legend" }, PHASES.map(([phase, tint]) => key(phase, tint)));
  return rows.length > 0 && html("section", {}, html("h2", {}, `Where each worker's time goes${several ? `: ${run.label}` : ""}`),
    table(["Worker", "Host", "Device", "Steps", "Pushed", legend], rows));
}

function embeddingTables({ status, label }) {
  const rows = (status.tables ?? []).map((each) =>
    [each.name, count(each.rows), bytes(each.bytes), count(each.lookups), count(each.updates), count(each.evictions)]);
  return rows.length > 0 && html("section", {}, html("h2", {}, `Tables${several ? `: ${label}` : ""}`),
    table(["Table", "Rows", "Memory", "Look-ups", "Updates", "Evictions"], rows),
    status.row_wait_seconds != null && html("p", { class: "note" }, `A wait for rows takes ${number(1000 * status.row_wait_seconds)} ms on average.`));
}

function events(run) {
  const rows = marked(run).map((line) => {
    const [sign, tint] = MARKS[line.event];
    const name = [html("span", { style: `color: ${tint}` }, `${sign} `), line.event.replace("_", " ")];
    return [duration(line.train_seconds), count(line.steps), name, line.detail];
  });
  return rows.length > 0 && html("section", {}, html("details", rows.length > 12 ? {} : { open: "" },
    html("summary", {}, html("b", {}, `Events${several ? `: ${run.label}` : ""}`)), table(["Time", "Step", "Event", "Detail"], rows)));
}

const warnings = (run) => (run.status.warnings ?? []).map((text) =>
  html("p", { class: "verdict warning", style: "border-color: var(--bad)" }, html("b", {}, several ? `Warning for ${run.label}: ` : "Warning: "), text));

function headOfOne(run) {
  const { state, stop_reason: reason, stop_cause: cause, mode, exchange, parameters } = run.status;
  const facts = [state + (reason && cause !== "completed" ? ` (${reason})` : ""), mode, exchange !== "server" && exchange, parameters && `${count(parameters)} weights`];
  return [
    html("h1", {}, run.label),
    html("p", { class: state === "failed" ? "note failed" : "note" }, facts.filter(Boolean).join(" · ")),
    ...warnings(run),
    html("p", { class: "verdict" }, run.verdict),
    html("div", { class: "tiles" }, Object.entries(figures(run)).filter(([, value]) => value !== "–")
      .map(([name, value]) => html("section", {}, html("b", {}, value), html("small", {}, name)))),
  ];
}

function headOfSeveral() {
  const all = runs.map(figures);
  const names = [...new Set(all.flatMap(Object.keys))].filter((name) => all.some((each) => (each[name] ?? "–") !== "–"));
  return [
    html("h1", {}, `${runs.length} runs`),
    html("section", {}, table(["run", "state", "mode", ...names], runs.map((run, r) =>
      [html("div", { class: "legend" }, key(run.label, colour(r))), run.status.state, run.status.mode, ...names.map((name) => all[r][name] ?? "–")]))),
    runs.flatMap(warnings),
    runs.map((run, r) => html("p", { class: "verdict", style: `border-color: ${colour(r)}` }, html("b", {}, `${run.label}: `), run.verdict)),
  ];
}

document.title = `${runs.map((run) => run.label).join(", ")} · Weir`;
fill(document.querySelector("main"), {}, [several ? headOfSeveral() : headOfOne(runs[0]), charts(), runs.map(workers), runs.map(embeddingTables), runs.map(events)]);
