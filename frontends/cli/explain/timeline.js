
const SPACE_NAMES = { ub: "UB", l1: "L1", left: "L0A", right: "L0B", acc: "L0C" };

// What some bytes hold, from the instruction that writes them to the last that reads them.
function livesOf(uses) {
  const lives = [];
  let open = [];
  for (const [name, space, address, size, pipe, line, writes, begin, end] of uses) {
    const meets = (life) =>
      life.space === space && life.address < address + size && address < life.address + life.size;
    const same = open.find((life) => meets(life) && life.name === name && life.address === address);
    if (!writes) {
      for (const life of open.filter(meets)) life.end = Math.max(life.end, end);
      continue;
    }
    open = open.filter((life) => !meets(life) || (life !== same && life.size > size));
    const life = { name, space, address, size, pipe, line, begin, written: end, end };
    lives.push(life);
    open.push(life);
  }
  return lives;
}

// The rows of the timeline, each with its boxes. A box's top and height are shares of its row's.
function timelineRows(profile) {
  const rows = [];
  const cores = profile.cores.filter(
    (core) => core.spans.length && workingKinds(profile).includes(core.kind),
  );
  for (const core of cores) {
    const paired = core.kind === "vector" && profile.cores[0].kind === "cube";
    rows.push({ name: `${core.kind} core ${core.block}${paired ? `.${core.sub}` : ""}`, height: 18 });
    for (const pipe of PIPE_ORDER) {
      const boxes = core.spans
        .filter((span) => span[0] === pipe)
        .map(([, line, waits, begin, end]) =>
          waits
            ? { pipe, line, begin, end, written: begin, top: 0.4, height: 0.2, what: "waits" }
            : { pipe, line, begin, end, written: end, top: 0, height: 1, what: "runs" },
        );
      if (boxes.length) rows.push({ name: pipeName(pipe), height: 14, boxes });
    }
    // The second vector core's map is like the first's.
    if (core.kind === "vector" && core !== cores.find((each) => each.kind === "vector")) continue;
    const lives = livesOf(core.uses);
    for (const [space, size] of report.chip.spaces) {
      const own = lives.filter((life) => life.space === space);
      if (!own.length) continue;
      const boxes = own.map((life) => ({
        ...life,
        top: life.address / size,
        height: life.size / size,
        what: `${life.name}: ${chipBytes(life.size)} at ${life.address}, live`,
      }));
      const name = `${SPACE_NAMES[space] ?? space} · ${chipBytes(size)}`;
      rows.push({ name, height: { ub: 110, l1: 64 }[space] ?? 28, boxes, memory: true });
    }
  }
  let top = 0;
  for (const row of rows) {
    row.top = top;
    top += row.height + 3;
  }
  return rows;
}

// One cluster's pipes above its buffers, on one axis of cycles.
function timelineChart(width, profile, statements, showLine) {
  const rows = timelineRows(profile);
  const bottom = rows.length ? rows.at(-1).top + rows.at(-1).height : 0;
  const span = width - GUTTER - 44;
  const canvas = html("canvas", {
    width: width * devicePixelRatio,
    height: (bottom + 18) * devicePixelRatio,
    role: "img",
    "aria-label": "The pipes and on-chip buffers of one cluster over time",
  });
  const style = getComputedStyle(document.body);
  const color = (name) => style.getPropertyValue(`--${name}`);
  // At first, as much as can be told apart.
  const starts = rows.flatMap((row) => (row.memory ? row.boxes.map((box) => box.begin) : []));
  const opening = [0, starts.sort((a, b) => a - b)[160] ?? profile.detailEnd];
  let [from, to] = opening;
  let dragged = null;
  const x = (cycle) => GUTTER + (span * (cycle - from)) / (to - from);
  const cycleAt = (event) =>
    from + ((to - from) * Math.min(Math.max(event.offsetX - GUTTER, 0), span)) / span;

  function draw(selection) {
    const pen = canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, bottom + 18);
    const fill = (name, alpha, begin, end, top, height) => {
      if (end <= from || begin >= to || end <= begin) return;
      const left = x(Math.max(begin, from));
      const length = x(Math.min(end, to)) - left;
      pen.globalAlpha = alpha;
      pen.fillStyle = color(name);
      pen.fillRect(left, top, Math.max(length - (length > 3 ? 0.7 : 0), 0.5), Math.max(height, 1));
      pen.globalAlpha = 1;
    };
    for (const row of rows) {
      pen.font = `${row.boxes ? 400 : 600} 11px ${style.fontFamily}`;
      pen.fillStyle = color(row.boxes ? "faint" : "ink");
      pen.fillText(row.name, row.boxes ? 8 : 0, row.top + (row.boxes ? 11 : 14));
      if (!row.boxes) continue;
      fill("page", 1, from, to, row.top, row.height);
      for (const box of row.boxes) {
        const place = [row.top + box.top * row.height, box.height * row.height - (row.memory ? 0.5 : 0)];
        fill(box.pipe, 0.3, box.written, box.end, ...place);
        fill(box.pipe, 1, box.begin, box.written, ...place);
      }
    }
    if (selection) fill("m", 0.15, ...selection, 0, bottom);
    pen.font = `11px ${style.fontFamily}`;
    pen.fillStyle = color("faint");
    pen.fillText("modelled cycles", 8, bottom + 14);
    for (const tick of ticks(from, to, span / 100)) {
      const text = tick.toLocaleString("en");
      pen.fillText(text, x(tick) - pen.measureText(text).width / 2, bottom + 14);
    }
  }

  function boxAt(event) {
    const row = rows.findLast((each) => each.top <= event.offsetY);
    const share = (event.offsetY - row?.top) / row?.height;
    const cycle = cycleAt(event);
    return row?.boxes?.findLast(
      (box) =>
        box.begin <= cycle &&
        cycle <= box.end &&
        (!row.memory || (box.top <= share && share <= box.top + box.height)),
    );
  }

  const selected = (event) => [dragged, cycleAt(event)].sort((a, b) => a - b);
  const listeners = {
    onpointerdown(event) {
      dragged = cycleAt(event);
    },
    onpointermove(event) {
      if (dragged !== null) draw(selected(event));
      const box = boxAt(event);
      const statement = box?.line ? `${box.line}: ${statements.get(box.line)}` : "scalar statements";
      showTip(event, box && `${statement}\n${box.what} for ${plural(box.end - box.begin, "cycle")}`);
    },
    onpointerup(event) {
      if (dragged === null) return;
      const [begin, end] = selected(event);
      if (x(end) - x(begin) > 5) [from, to] = [begin, Math.max(end, begin + 20)];
      else if (boxAt(event)?.line) showLine(boxAt(event).line);
      dragged = null;
      draw();
    },
    onpointerleave() {
      dragged = null;
      showTip();
      draw();
    },
    ondblclick() {
      [from, to] = from === 0 && to === profile.detailEnd ? opening : [0, profile.detailEnd];
      draw();
    },
  };
  draw();
  return make(canvas, listeners, []);
}
