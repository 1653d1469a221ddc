// Draws the space-time view. Each thread has a row, with one track for each nesting depth. Times are in nanoseconds.
/* global data, formatCount, withUnit, formatTime, colourOf, showTooltip, addSwatchAndName */
(() => {
  const { threads, regions, messages, criticalPath, mergeBelow, length } = data.timeline;
  const HEADING = 20, PADDING = 4, MAX_ARROWS = 400, GOLDEN = (Math.sqrt(5) - 1) / 2, PATH_COLOUR = "#111827";
  const canvas = document.getElementById("canvas"), scroller = document.getElementById("scroller");
  const context = canvas.getContext("2d"), colours = regions.map(colourOf);
  const textColours = colours.map((colour) => (d3.lab(colour).l > 64 ? "#1d2733" : "#fff"));
  const isOn = (name) => document.getElementById(`show-${name}`).checked;
  const folded = new Set(), whole = d3.scaleLinear().domain([0, Math.max(length, 1)]);
  let rows = [], rowOf = new Map(), x = whole, arrows = [];

  for (const track of threads.flatMap((thread) => thread.tracks)) {
    track.starts = d3.cumsum(track.starts);
    track.ends = track.starts.map((start, nth) => start + track.lengths[nth]);
  }
  document.getElementById("show-nesting").checked = threads.length <= 32;

  /** Computes the rows. A process that is folded, or has a single thread, shows its first thread on its own row. */
  function layOut() {
    const depths = d3.sum(threads, (thread) => (isOn("nesting") ? thread.tracks.length : 1));
    const trackHeight = Math.max(threads.length > 64 ? 8 : 13, Math.min(40, Math.floor(300 / depths)));
    let top = 0;
    rows = [];
    const add = (row) => {
      const tracks = row.thread && (isOn("nesting") ? row.thread.tracks.length : 1);
      const height = tracks ? tracks * trackHeight + 2 * PADDING : HEADING;
      rows.push({ ...row, top, height, trackHeight });
      top += height;
    };
    for (const [node, onNode] of d3.group(threads, (thread) => thread.node)) {
      add({ label: node || "unknown node", kind: "node", key: `node ${node}`, indent: 4 });
      if (folded.has(`node ${node}`)) continue;
      for (const [process, all] of d3.group(onNode, (thread) => thread.process)) {
        const key = all.length > 1 ? `process ${process}` : undefined, isOpen = key && !folded.has(key);
        const indent = all[0].isChild ? 28 : 16;
        add({ label: all[0].processName, kind: "process", key, indent, thread: isOpen ? undefined : all[0] });
        if (isOpen) all.forEach((thread) => add({ label: thread.name, kind: "thread", indent: indent + 16, thread }));
      }
    }
    rowOf = new Map(rows.filter((row) => row.thread).map((row) => [row.thread.location, row]));
    d3.select("#tree").html("").selectAll("*").data(rows).enter()
      .append((row) => document.createElement(row.key ? "button" : "div"))
      .attr("class", (row) => row.kind).attr("title", (row) => row.label)
      .style("height", (row) => `${row.height}px`).style("padding-left", (row) => `${row.indent}px`)
      .text((row) => (row.key ? `${folded.has(row.key) ? "▸" : "▾"} ` : "") + row.label)
      .on("click", (_, { key }) => {
        if (key && !folded.delete(key)) folded.add(key);
        layOut();
      });
    canvas.style.height = `${Math.min(top, Math.floor(innerHeight * 0.68) - 1)}px`;
    draw();
  }

  const trackTop = (row, depth) => row.top + PADDING + (isOn("nesting") ? depth * row.trackHeight : 0);
  const middleOf = (location) => rowOf.has(location) ? rowOf.get(location).top + rowOf.get(location).height / 2 : undefined;

  /** Drops the parameters and then the start of a name, because qualified names differ most at their ends. */
  function fitName(name, letters) {
    const bare = name.length > letters ? name.replace(/(?<=\w)\(.*/, "") : name;
    return bare.length > letters ? `…${bare.slice(1 - letters)}` : bare;
  }

  function drawTrack(track, top, height) {
    const [from, to] = x.domain(), [, right] = x.range();
    let painted = -Infinity;
    for (let nth = d3.bisectLeft(track.ends, from); nth < track.starts.length && track.starts[nth] <= to; nth++) {
      const left = Math.max(0, x(track.starts[nth])), width = Math.min(right, x(track.ends[nth])) - left;
      const region = track.regions[nth], isMerged = track.counts[nth] > 1;
      if (width < 0.2 && left < painted) continue;
      painted = left + Math.max(width, 0.4);
      context.fillStyle = colours[region];
      context.globalAlpha = isMerged ? 0.15 + (0.85 * track.fills[nth]) / 100 : 1;
      context.fillRect(left, top, width > 4 ? width - 0.6 : Math.max(width, 0.4), height - 1);
      context.globalAlpha = 1;
      context.fillStyle = "#fff";
      for (let y = top + 2; isMerged && y < top + height - 1; y += 4) context.fillRect(left, y, Math.max(width, 0.4), 0.7);
      const letters = Math.floor((width - 8) / 6.6), { name } = regions[region];
      if (letters < 4 || height < 12 || isMerged || !isOn("nesting")) continue;
      context.fillStyle = textColours[region];
      context.fillText(fitName(name, letters), left + 4, top + height / 2);
    }
  }

  /** Draws a sample of the messages in the visible time range, and returns how many there are in that range. */
  function drawMessages() {
    const [from, to] = x.domain();
    const visible = isOn("messages") ? messages.filter(([sent, received]) => received >= from && sent <= to) : [];
    // Sample with an irrational stride, because every nth message could be between the same two ranks.
    const isDrawn = (nth) => (nth * GOLDEN) % 1 < MAX_ARROWS / visible.length;
    arrows = visible
      .filter((message, nth) => isDrawn(nth) && rowOf.has(message[2]) && rowOf.has(message[3]))
      .map((message) => ({ message, ends: [x(message[0]), middleOf(message[2]), x(message[1]), middleOf(message[3])] }));
    context.strokeStyle = context.fillStyle = `rgba(29, 39, 51, ${arrows.length > 150 ? 0.16 : 0.65})`;
    context.lineWidth = 1;
    for (const [x1, y1, x2, y2] of arrows.map((arrow) => arrow.ends)) {
      const angle = Math.atan2(y2 - y1, x2 - x1);
      context.stroke(new Path2D(`M${x1} ${y1}L${x2} ${y2}`));
      context.beginPath();
      context.moveTo(x2, y2);
      for (const side of [-0.4, 0.4]) context.lineTo(x2 - 7 * Math.cos(angle + side), y2 - 7 * Math.sin(angle + side));
      context.fill();
    }
    return visible.length;
  }

  function drawCriticalPath() {
    const [from, to] = x.domain(), clamp = (time) => Math.max(-9, Math.min(x.range()[1] + 9, x(time)));
    context.fillStyle = PATH_COLOUR;
    for (const [start, end, location] of criticalPath) {
      if (end < from || start > to || !rowOf.has(location)) continue;
      context.fillRect(clamp(start), rowOf.get(location).top + 0.5, Math.max(clamp(end) - clamp(start), 0.3), 3);
    }
  }

  function draw() {
    const { width, height } = canvas.getBoundingClientRect(), { scrollTop } = scroller;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    x = d3.zoomTransform(canvas).rescaleX(whole.range([0, width]));
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(0, -scrollTop);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    for (const row of rows.filter((each) => each.top + each.height > scrollTop && each.top < scrollTop + height)) {
      context.fillStyle = "#f4f6f8";
      if (row.kind === "node") context.fillRect(0, row.top, width, row.height);
      const [started, ended] = row.thread?.span.map((time) => Math.max(0, Math.min(width, x(time)))) ?? [0, 0];
      context.fillStyle = "#e9f0e6";
      context.fillRect(started, row.top + PADDING, ended - started, row.height - 2 * PADDING - 1);
      context.fillStyle = "#e1e5ea";
      context.fillRect(0, row.top + row.height - 1, width, 1);
      row.thread?.tracks.forEach((track, depth) => drawTrack(track, trackTop(row, depth), row.trackHeight));
    }
    const inWindow = drawMessages();
    if (isOn("path")) drawCriticalPath();
    updateLabels(inWindow);
  }

  function updateLabels(messagesInWindow) {
    const [from, to] = x.domain(), inSeconds = x.copy().domain([from / 1e9, to / 1e9]), ticks = x.range()[1] / 130;
    const axis = d3.axisTop(inSeconds).ticks(ticks).tickSizeOuter(0).tickFormat((time) => `${inSeconds.tickFormat(ticks)(time)} s`);
    d3.select("#axis").selectAll("g.axis").data([0]).join("g").attr("class", "axis")
      .attr("transform", `translate(${canvas.offsetLeft + canvas.parentNode.offsetLeft - scroller.offsetLeft}, 21)`).call(axis);
    d3.select("#window").attr("data-nanoseconds", to - from).text(`${formatTime((to - from) / 1e9)} of ${formatTime(length / 1e9)}`);
    const { messageCount, isCutOff } = data.timeline;
    d3.select("#notes").text([
      "Scroll to zoom, and drag to pan. Pale green is time outside all regions.",
      mergeBelow && `Aggregated: regions shorter than ${formatTime(mergeBelow / 1e9)} are merged into striped blocks, paler where they are sparse.`,
      isCutOff && `Regions deeper than ${isCutOff} are not drawn.`,
      messages.length < messageCount && `The page holds ${formatCount(messages.length)} of ${formatCount(messageCount)} messages.`,
      messagesInWindow > MAX_ARROWS && `${formatCount(arrows.length)} of the ${formatCount(messagesInWindow)} messages here are drawn; zoom in for all.`,
    ].filter(Boolean).join(" "));
  }

  /** The lines of the tooltip for a point, if anything is there. */
  function tooltipAt(left, top) {
    const row = rows.find((each) => top >= each.top && top < each.top + each.height), tolerance = x.invert(1) - x.invert(0);
    const isNear = ({ ends: [x1, y1, x2, y2] }) => {
      const along = Math.max(0, Math.min(1, ((left - x1) * (x2 - x1) + (top - y1) * (y2 - y1)) / ((x2 - x1) ** 2 + (y2 - y1) ** 2)));
      return Math.hypot(x1 + along * (x2 - x1) - left, y1 + along * (y2 - y1) - top) < 2.5;
    };
    const arrow = arrows.length <= 150 && arrows.find(isNear);
    if (arrow) {
      const [sent, received, from, to, bytes, tag] = arrow.message, [sender, receiver] = [from, to].map((at) => rowOf.get(at).thread.processName);
      return [`${sender} → ${receiver}`, `${withUnit(bytes, "B")}, tag ${tag}, under way for ${formatTime((received - sent) / 1e9)}`];
    }
    const tracks = row?.thread?.tracks.filter((_, depth) => top >= trackTop(row, depth) && top < trackTop(row, depth) + row.trackHeight);
    for (const track of tracks?.reverse() ?? []) {
      const time = x.invert(left), nth = d3.bisectLeft(track.ends, time - tolerance);
      if (!(track.starts[nth] <= time + tolerance)) continue;
      const region = regions[track.regions[nth]], name = region.fullName ?? region.name, count = track.counts[nth];
      return [
        count > 1 ? `${formatCount(count)} regions, mostly ${name}, filling ${track.fills[nth]}%` : name,
        `${formatTime(track.lengths[nth] / 1e9)}, from ${(track.starts[nth] / 1e9).toFixed(6)} s`,
        `${row.thread.processName}, ${row.thread.name}`,
      ];
    }
  }

  const zoom = d3.zoom().scaleExtent([1, Math.max(1, length / 200)]).on("zoom", draw);
  const surface = d3.select(canvas).call(zoom);
  surface.on("mousemove", (event) => showTooltip(event, tooltipAt(event.offsetX, event.offsetY + scroller.scrollTop)));
  surface.on("mouseleave", (event) => showTooltip(event));

  function show([from, to]) {
    const width = canvas.getBoundingClientRect().width;
    zoom.translateExtent([[0, -Infinity], [width, Infinity]]);
    surface.call(zoom.transform, d3.zoomIdentity.scale(Math.max(length, 1) / Math.max(to - from, 1)).translate(-whole.range([0, width])(from), 0));
  }

  d3.select("#zoom-in").on("click", () => surface.call(zoom.scaleBy, 2));
  d3.select("#zoom-out").on("click", () => surface.call(zoom.scaleBy, 0.5));
  d3.select("#zoom-all").on("click", () => show([0, length]));
  d3.selectAll(".bar input").on("change", layOut);
  scroller.addEventListener("scroll", draw);
  addEventListener("resize", () => {
    const before = x.domain();
    layOut();
    show(before);
  });
  const legend = d3.select("#legend");
  legend.selectAll("li").data(data.profile.slice(0, 12)).join("li").call(addSwatchAndName);
  legend.append("li").text("critical path").insert("span", ":first-child").lower().attr("class", "swatch").style("background", PATH_COLOUR).style("height", "3px").style("vertical-align", "middle");
  layOut();
  const [from, to] = data.timeline.focus ?? [0, length], margin = (to - from) / 50;
  show([Math.max(0, from - margin), Math.min(length, to + margin)]);
})();
