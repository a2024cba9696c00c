
const how = report.chip ? "modelled" : "measured";
const byId = (id) => document.getElementById(id);
const heading = (title, note) => html("h2", {}, title, html("small", {}, note));
const roomIn = (section) => section.clientWidth - 28;
const linesOf = (text) => text.replace(/\r?\n$/, "").split(/\r?\n/);
const numbered = (excerpt) => linesOf(excerpt.text).map((text, i) => [excerpt.first + i, text]);
const programOf = (kernel) =>
  new Map(kernel.excerpts.filter((each) => each.title === "Program").flatMap(numbered));
const ran = !report.failure && report.seconds > 0;

function drawHeader() {
  const name = report.file.split("/").pop();
  document.title = `${name} on ${report.target}`;
  const figure = (value, what) =>
    html("div", { class: "figure" }, html("b", {}, value), html("span", { class: "faint" }, what));
  const facts = [
    plural(report.cores, report.chip ? "cluster" : "thread"),
    ...report.sizes.map(([dim, size]) => `${dim} = ${size}`),
  ];
  const { work } = report;
  const bound = work.matmulSeconds > work.memorySeconds ? "matmuls" : "memory";
  const children = [
    html("div", {}, html("h1", {}, document.title), html("div", { class: "faint" }, facts.join(" · "))),
    ran && figure(time(report.seconds), `a call, ${how}`),
    ran && least(work) > 0 && [
      figure(time(least(work)), `roofline, set by ${bound}`),
      figure(percent(least(work) / report.seconds), "of the roofline"),
    ],
    ran && figure(report.launches, report.launches === 1 ? "launch" : "launches"),
    report.failure && html("div", { class: "failure" }, report.failure),
  ];
  make(byId("header"), {}, children);
  byId("footer").textContent = report.chip
    ? "Every time here is modelled, from the vendor's published formulas. None was measured on a card."
    : "Times are medians of repeated calls on this machine, so small tensors are in its caches. " +
      "The roofs are what tilejit reaches here streaming a 256 MiB weight, and on a large matmul.";
}

function kernelTable(chosen) {
  const longest = Math.max(...report.kernels.map((kernel) => kernel.seconds));
  const share = (seconds) => `${Math.min((100 * seconds) / longest, 100)}%`;
  const row = (kernel, index) => {
    const failed = programOf(kernel).has(report.failureLine);
    const bar = html(
      "div",
      { class: "bar" },
      html("i", { style: `width:${share(kernel.seconds)};background:${colorOf(kernel)}` }),
      kernel.work.bytes > 0 && html("i", { class: "roof", style: `left:${share(least(kernel.work))}` }),
    );
    return html(
      "tr",
      { class: index === chosen ? "chosen" : "", onclick: () => choose(index) },
      html("td", { title: kernel.name, class: failed ? "bad" : "" }, kernel.name),
      html("td", { class: "number" }, ran && time(kernel.seconds)),
      html("td", {}, ran && bar),
      html("td", { class: failed ? "bad" : "faint" }, failed ? "fails here" : kernel.limit),
    );
  };
  const head = (text, width, more) => html("th", { style: `width:${width}`, ...more }, ran && text);
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      head("", "auto"),
      head(how, "66px", { class: "number" }),
      head("| roofline", "21%"),
      head(report.chip && "limited by", report.chip ? "84px" : "0"),
    ),
    html("tbody", {}, report.kernels.map(row)),
  );
}

// The graph's text, with the lines that the kernel has a part in.
function sourceView(kernel) {
  const own = new Set(kernel.calls.map((call) => report.calls[call][1]));
  const rows = linesOf(report.text).map((text, i) =>
    html("div", { class: own.has(i + 1) ? "marked" : "" }, html("span", { class: "gutter" }, i + 1), text),
  );
  return html("div", { class: "code source" }, rows);
}

function facts(kernel) {
  const { work, profile } = kernel;
  const needs = [work.operations > 0 && operations(work.operations), bytes(work.bytes)];
  const rows = [
    kernel.calls.length && ["Fused", kernel.calls.map((call) => report.calls[call][0]).join(", ")],
    kernel.tasks > 0 && ["Tasks", kernel.tasks.toLocaleString("en")],
    ...kernel.schedule,
    work.bytes > 0 && ["Needs", `${needs.filter(Boolean).join(" and ")}: ${time(least(work))} at the roofs`],
    profile && ["Moves", `${bytes(profile.globalBytes)}, and HBM ${bytes(profile.hbmBytes)}`],
  ];
  const entry = ([name, value]) => [html("dt", {}, name), html("dd", {}, value)];
  return html("dl", {}, rows.filter(Boolean).map(entry));
}

// A program's lines have their pipe's time beside them, as shares of the kernel's.
function listing(kernel, title, excerpts, marked) {
  const profile = title === "Program" && kernel.profile;
  const times = new Map(profile ? profile.lines.map(([line, ...rest]) => [line, rest]) : []);
  const heat = (cycles, color, kind) => {
    const among = profile.cores.filter((core) => core.kind === kind).length;
    const share = cycles / (profile.cycles * among);
    const tint = `color-mix(in srgb, var(--${color}) ${Math.min(share * 70, 60)}%, transparent)`;
    return html("span", { class: "gutter", style: `background:${tint}` }, share >= 0.005 && percent(share));
  };
  const row = ([number, text]) => {
    const [kind, runs, busy, waited] = times.get(number) ?? [profile?.cores?.[0].kind, 0, 0, 0];
    const failed = title === "Program" && number === report.failureLine;
    const dim = /^\s*(#|\/\/|;|set_flag|wait_flag|barrier|pipe_barrier)/.test(text);
    const line = html(
      "div",
      { class: failed ? "failed" : number === marked ? "marked" : dim ? "comment" : "" },
      html("span", { class: "gutter" }, number),
      profile && [heat(busy, "m", kind), heat(waited, "mte2", kind)],
      text,
    );
    if (runs) line.title = `${plural(runs, "run")} of ${Math.round(busy / runs)} cycles`;
    return [line, failed && html("div", { class: "failure" }, report.failure)];
  };
  const part = (excerpt, i) => [i > 0 && html("div", { class: "gap" }), numbered(excerpt).map(row)];
  return html("div", { class: "code" }, excerpts.map(part));
}

function scrollToMark(box) {
  const mark = box?.querySelector(".failed, .marked");
  if (mark) box.scrollTop = mark.offsetTop - box.clientHeight / 3;
}

function drawCode(section, kernel, title, marked) {
  // The phases of a launch share its C++.
  const shared = report.kernels.find((each) => each.launch === kernel.launch).excerpts;
  const all = [...new Set([...kernel.excerpts, ...shared.filter((each) => each.title === "PTO C++")])];
  const titles = [...new Set(all.map((each) => each.title))];
  if (!titles.length) return;
  title ??= titles[0];
  const tab = (name) =>
    html("button", { class: name === title ? "chosen" : "", onclick: () => drawCode(section, kernel, name) }, name);
  const key = title === "Program" && kernel.profile && "beside each line: its pipe's time running, and waiting";
  section.replaceChildren(
    html("div", { class: "tabs" }, titles.map(tab), html("span", { class: "faint" }, key)),
    listing(kernel, title, all.filter((each) => each.title === title), marked),
  );
  scrollToMark(section.lastChild);
}

function drawDetail(kernel) {
  const [summary, activity, timeline, code] = [0, 1, 2, 3].map(() => html("section"));
  byId("detail").replaceChildren(summary, activity, timeline, code);
  const note = `${time(kernel.seconds)} ${how}, ${percent(kernel.seconds / report.seconds)} of the call`;
  const source = report.text && sourceView(kernel);
  summary.append(heading(kernel.name, ran && note), html("div", { class: "split" }, facts(kernel), source));
  if (source) scrollToMark(source);
  const { profile } = kernel;
  const busiest = profile?.lines.slice().sort((a, b) => b[3] - a[3])[0];
  drawCode(code, kernel, undefined, report.failure ? undefined : busiest?.[0]);
  if (!profile?.pipes.length) return;
  const statements = new Map([...programOf(kernel)].map(([line, text]) => [line, text.trim()]));
  const showLine = (line) => {
    drawCode(code, kernel, "Program", line);
    code.scrollIntoView({ block: "nearest" });
  };
  activity.append(
    heading("Pipes", "the share of the time that each is busy, over all cores"),
    activityChart(roomIn(summary), profile),
  );
  timeline.append(
    heading(
      "The last cluster to finish",
      "solid: running or being written · pale: waiting or live · drag to zoom, double-click for more",
    ),
    timelineChart(roomIn(summary), profile, statements, showLine),
  );
}

let current = 0;

function choose(index) {
  current = index;
  history.replaceState(null, "", `#${index}`);
  draw();
}

function draw() {
  showTip();
  byId("kernels").replaceChildren(heading("Kernels", "click one, or press j and k"), kernelTable(current));
  const width = roomIn(byId("kernels"));
  if (ran) {
    byId("call").replaceChildren(callChart(byId("header").clientWidth - 30, current, choose));
    byId("roofline").replaceChildren();
    make(byId("roofline"), {}, [
      report.work.operations > 0 && [
        heading("Roofline", "dots are kernels with a matmul, and the ring is the call"),
        rooflineChart(width, current, choose),
      ],
      report.routing.map((rows) => [heading("Routing", "rows for each expert"), routingChart(width, rows)]),
    ]);
  }
  if (report.kernels.length) drawDetail(report.kernels[current]);
}

// The kernel that the address names, or that fails, or that takes longest.
function firstChoice() {
  const named = Number.parseInt(location.hash.slice(1), 10);
  if (report.kernels[named]) return named;
  const failed = report.kernels.findIndex((kernel) => programOf(kernel).has(report.failureLine));
  const seconds = report.kernels.map((kernel) => kernel.seconds);
  return failed >= 0 ? failed : Math.max(seconds.indexOf(Math.max(...seconds)), 0);
}

addEventListener("keydown", (event) => {
  const step = event.ctrlKey || event.metaKey ? 0 : { j: 1, k: -1 }[event.key];
  if (step && report.kernels[current + step]) choose(current + step);
});
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
current = firstChoice();
drawHeader();
draw();
