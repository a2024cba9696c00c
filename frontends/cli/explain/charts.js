"use strict";
// The report's text reaches the page only as text nodes, never as markup.
const report = JSON.parse(document.getElementById("data").textContent);

function make(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "tip") {
      node.addEventListener("pointermove", (event) => showTip(event, value));
      node.addEventListener("pointerleave", () => showTip());
    } else if (name.startsWith("on")) {
      node.addEventListener(name.slice(2), value);
    } else {
      node.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  make(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, text, anchor = "start") => svg("text", { x, y, "text-anchor": anchor }, text);
const rect = (x, y, width, height, fill, more = {}) =>
  svg("rect", { x, y, width: Math.max(width, 0), height, fill, ...more });

function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
}

function scaled(value, units, base = 1000) {
  let unit = 0;
  for (; value >= base && unit + 1 < units.length; ++unit) value /= base;
  return `${Number(value.toPrecision(3))} ${units[unit]}`.trim();
}

const time = (seconds) => scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]);
const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB", "TB"]);
const chipBytes = (count) => scaled(count, ["B", "KiB", "MiB"], 1024);
const operations = (count) => scaled(count, ["OP", "kOP", "MOP", "GOP", "TOP", "POP"]);
const percent = (share) => `${Math.round(100 * share)}%`;
const plural = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const least = (work) => Math.max(work.matmulSeconds, work.memorySeconds);
const colorOf = (kernel) =>
  kernel.work.operations > 0 || kernel.profile?.pipes.some((row) => row.pipe === "m")
    ? "var(--m)"
    : "var(--v)";

// Round numbers from `from` to `to`, about `count` of them.
function ticks(from, to, count) {
  const rough = (to - from) / count;
  if (!(rough > 0)) return [];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step);
}

// Shares from 0 to 1, as a filled outline.
function area(shares, x, y, width, height, fill) {
  const step = width / shares.length;
  const steps = shares.map(
    (share, i) => `V${y + height * (1 - Math.min(share, 1))}H${x + step * (i + 1)}`,
  );
  return svg("path", { d: `M${x} ${y + height}${steps.join("")}V${y + height}Z`, fill });
}

// The kernels end to end, over the use of HBM.
function callChart(width, chosen, choose) {
  const left = 52;
  const axis = report.chip ? 66 : 30;
  const x = (seconds) => left + ((width - left - 2) * seconds) / report.seconds;
  const chart = svg("svg", { height: axis + 14 }, label(0, 18, "kernels"));
  if (report.chip) chart.append(label(0, 52, "HBM"), rect(left, 32, width - left - 2, 30, "var(--page)"));
  let now = 0;
  report.kernels.forEach((kernel, index) => {
    const start = x(now + kernel.launchSeconds);
    const length = x(now + kernel.seconds) - start;
    const more = {
      class: index === chosen ? "pick chosen" : "pick",
      rx: 2,
      onclick: () => choose(index),
      tip: `${kernel.name}\n${time(kernel.seconds)}`,
    };
    const room = Math.floor((length - 10) / 6.4);
    const name = kernel.name.length > room ? `${kernel.name.slice(0, room - 1)}…` : kernel.name;
    chart.append(
      rect(x(now), 11, start - x(now), 6, "var(--s)", { opacity: 0.5, tip: "launch" }),
      rect(start, 2, Math.max(length - 1, 1), 24, colorOf(kernel), more),
      area(kernel.profile?.hbm ?? [], start, 32, length, 30, "var(--hbm)"),
      svg("text", { x: start + 6, y: 18, class: "inside" }, room > 5 && name),
    );
    now += kernel.seconds;
  });
  for (const tick of ticks(0, report.seconds * 0.98, width / 110)) {
    chart.append(label(x(tick), axis + 11, tick ? time(tick) : "0", "middle"));
  }
  return chart;
}

// Only kernels with a matmul have a place on it.
function rooflineChart(width, chosen, choose) {
  const place = (of) => [of.work.operations / of.work.bytes, of.work.operations / of.seconds];
  const shown = (of) => of.work.operations > 0 && of.seconds > 0;
  const points = [report, ...report.kernels].filter(shown).map(place);
  const peak = Math.max(...report.peaks.map(([, rate]) => rate));
  const decades = (values) => [
    Math.floor(Math.log10(Math.min(...values) / 1.3)),
    Math.ceil(Math.log10(Math.max(...values) * 1.3)),
  ];
  const [x0, x1] = decades([...points.map((p) => p[0]), peak / report.bandwidth]);
  const [y0] = decades([...points.map((p) => p[1]), 10 ** x0 * report.bandwidth]);
  const y1 = Math.log10(Math.max(peak, ...points.map((p) => p[1]))) + 0.35;
  const [left, right, bottom] = [66, width - 16, 200];
  const x = (value) => left + ((right - left) * (Math.log10(value) - x0)) / (x1 - x0);
  const y = (value) => bottom * (1 - (Math.log10(value) - y0) / (y1 - y0));
  const path = (d, stroke) => svg("path", { d, stroke, fill: "none" });

  const chart = svg("svg", { height: bottom + 30 });
  for (let power = x0; power <= x1; ++power) {
    const at = x(10 ** power);
    const name = scaled(10 ** power, ["", "k", "M"]);
    chart.append(path(`M${at} 0V${bottom}`, "var(--rule)"), label(at, bottom + 13, name, "middle"));
  }
  for (let power = y0; power <= y1; ++power) {
    const at = y(10 ** power);
    chart.append(
      path(`M${left} ${at}H${right}`, "var(--rule)"),
      label(left - 5, Math.max(at + 4, 9), `${operations(10 ** power)}/s`, "end"),
    );
  }
  chart.append(label((left + right) / 2, bottom + 28, "operations per byte needed", "middle"));
  const slope = `M${left} ${y(10 ** x0 * report.bandwidth)}`;
  for (const [type, rate] of report.peaks) {
    const ridge = `L${x(rate / report.bandwidth)} ${y(rate)}H${right}`;
    const at = y(rate) + (rate === peak ? -4 : 12);
    chart.append(path(slope + ridge, "var(--ink)"), label(right - 2, at, `${type} ${operations(rate)}/s`, "end"));
  }
  chart.append(label(left + 4, bottom - 5, `slope: ${bytes(report.bandwidth)}/s`));

  const dot = (of, name, more) => {
    const [intensity, rate] = place(of);
    const tip = `${name}\n${operations(rate)}/s, ${percent(least(of.work) / of.seconds)} of its roofline`;
    chart.append(svg("circle", { cx: x(intensity), cy: y(rate), tip, ...more }));
  };
  dot(report, "the whole call", { r: 7, fill: "transparent", stroke: "var(--hbm)", "stroke-width": 2 });
  report.kernels.forEach((kernel, index) => {
    if (!shown(kernel)) return;
    dot(kernel, kernel.name, {
      r: 3 + 4 * Math.sqrt(kernel.seconds / report.seconds),
      fill: "var(--m)",
      "fill-opacity": 0.75,
      class: index === chosen ? "pick chosen" : "pick",
      onclick: () => choose(index),
    });
  });
  return chart;
}

function routingChart(width, rows) {
  const most = Math.max(1, rows.reduce((a, b) => Math.max(a, b)));
  const shares = rows.map((count) => count / most);
  return svg(
    "svg",
    { height: 48 },
    area(shares, 0, 0, width, 32, "var(--s)"),
    label(0, 46, `${rows.filter(Boolean).length} of ${rows.length} experts have rows`),
    label(width, 46, `at most ${plural(most, "row")}`, "end"),
  );
}

const PIPE_NAMES = {
  s: "scalar",
  v: "compute",
  m: "multiply",
  mte1: "L1 to L0",
  mte2: "load",
  mte3: "store",
  fix: "store",
};
const pipeName = (pipe) => `${pipe} · ${PIPE_NAMES[pipe]}`;
const PIPE_ORDER = ["mte2", "mte1", "m", "fix", "v", "mte3", "s"];
const GUTTER = 150;

// The kinds of core that do more than walk through their statements.
const workingKinds = (profile) => {
  const kinds = ["cube", "vector"].filter((kind) =>
    profile.pipes.some((row) => row.kind === kind && row.pipe !== "s"),
  );
  return kinds.length ? kinds : [profile.cores.at(-1).kind];
};

// How busy each pipe is from start to end, averaged over the cores, and how many are still at work.
function activityChart(width, profile) {
  const kinds = workingKinds(profile);
  const rows = [["HBM", "var(--hbm)", profile.hbmBusy, profile.hbm]];
  for (const kind of kinds) {
    for (const pipe of PIPE_ORDER) {
      const row = profile.pipes.find((each) => each.kind === kind && each.pipe === pipe);
      if (row) rows.push([`${kind} ${pipeName(pipe)}`, `var(--${pipe})`, row.busy, row.bins]);
    }
  }
  const ends = profile.cores.filter((core) => kinds.includes(core.kind)).map((core) => core.end);
  const binCycles = profile.cycles / profile.pipes[0].bins.length;
  const working = Array.from(
    profile.pipes[0].bins,
    (_, i) => ends.filter((end) => end > (i + 0.5) * binCycles).length / ends.length,
  );
  const mean = working.reduce((a, b) => a + b) / working.length;
  rows.push(["cores not yet done", "var(--rule)", mean, working]);

  const span = width - GUTTER - 44;
  const chart = svg("svg", { height: rows.length * 19 + 14 });
  rows.forEach(([name, color, busy, shares], i) => {
    chart.append(
      label(0, i * 19 + 12, name),
      rect(GUTTER, i * 19, span, 16, "var(--page)"),
      area(shares, GUTTER, i * 19, span, 16, color),
      label(width, i * 19 + 12, percent(busy), "end"),
    );
  });
  const seconds = profile.cycles / report.chip.clock;
  for (const tick of ticks(0, seconds, span / 100)) {
    const at = GUTTER + (span * tick) / seconds;
    chart.append(label(at, rows.length * 19 + 11, tick ? time(tick) : "0", "middle"));
  }
  return chart;
}
