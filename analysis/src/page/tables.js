// Shows the findings, the key figures, the profiles and the traffic matrix.
/* global data, formatCount, formatShare, withUnit, formatTime, showTooltip, addSwatchAndName */
(() => {
  const capital = (text) => text.replace(/^(ranks?|other|the|threads|garbage|nothing|tracing|starting|waits) /, (word) => word[0].toUpperCase() + word.slice(1));
  const who = data.ranks ? `${formatCount(data.ranks)} ranks` : `${formatCount(data.processes)} ${data.processes === 1 ? "process" : "processes"}`;
  document.title = `rtrace: ${data.archive}`;
  d3.select("#subject").text(`${data.archive} · ${who} · ${formatTime(data.seconds)} · ${formatCount(data.events)} events`);
  d3.select("#findings").selectAll("li").data(data.findings).join("li").text((finding) => capital(finding.text));
  d3.select("#warnings").selectAll("li").data(data.warnings).join("li").text(capital);

  const { tasks } = data, efficiency = data.efficiency?.without_start_and_end ?? data.efficiency;
  const figures = [
    efficiency && ["Parallel efficiency", formatShare(efficiency.parallel)],
    efficiency && ["Load balance", formatShare(efficiency.load_balance)],
    efficiency && ["Communication efficiency", formatShare(efficiency.communication)],
    ...d3.sort(data.waits.filter(([, seconds]) => seconds > 0), ([, seconds]) => -seconds).slice(0, 3)
      .map(([name, seconds]) => [name[0].toUpperCase() + name.slice(1) + data.mpiSum, formatTime(seconds)]),
    tasks && ["Tasks", formatCount(tasks.count)],
    tasks && ["Their span", formatTime(tasks.span)],
    tasks && ["Area bound", formatTime(tasks.area)],
    tasks && ["Critical-path bound", formatTime(tasks.chain)],
    tasks && ["Idle share", formatShare(tasks.idle)],
  ];
  for (const [name, value] of figures.filter(Boolean)) {
    d3.select("#figures").append("dt").text(name);
    d3.select("#figures").append("dd").text(value);
  }

  const COLUMNS = [
    { title: "Region", value: (region) => region.name },
    { title: "Calls", value: (region) => region.calls, format: formatCount },
    { title: "Exclusive", value: (region) => region.exclusive.seconds, format: formatTime },
    { title: "Inclusive", value: (region) => region.inclusive, format: formatTime },
    { title: "Least in a process", value: (region) => region.exclusive.min, format: formatTime },
    { title: "Most in a process", value: (region) => region.exclusive.max, format: formatTime },
  ];
  const headings = d3.select("#profile").append("thead").append("tr").selectAll("th").data(COLUMNS).join("th");
  const rows = d3.select("#profile").append("tbody").selectAll("tr").data(data.profile).join("tr");
  rows.append("td").call(addSwatchAndName);
  COLUMNS.slice(1).forEach(({ value, format }) => rows.append("td").text((region) => format(value(region))));

  function sortBy(column) {
    const before = headings.filter((other) => other === column).attr("aria-sort");
    const order = (before ? before === "ascending" : column.format) ? "descending" : "ascending";
    headings.attr("aria-sort", (other) => (other === column ? order : null));
    rows.sort((one, other) => d3[order](column.value(one), column.value(other)));
  }
  headings.append("button").text((column) => column.title).on("click", (_, column) => sortBy(column));
  sortBy(COLUMNS[2]);
  d3.select("#profile-note").text([
    data.regionSum && `Exclusive and inclusive times are${data.regionSum}.`,
    data.profile.length < data.regionCount && `The ${formatCount(data.profile.length)} longest of ${formatCount(data.regionCount)} regions.`,
  ].filter(Boolean).join(" "));

  const SAMPLED = [
    ["Function", (row) => row.name],
    ["Samples", (row) => formatCount(row.samples)],
    ["Exclusive", (row) => formatTime(row.exclusive.seconds)],
    ["Inclusive", (row) => formatTime(row.inclusive)],
    ["Least in a thread", (row) => formatTime(row.exclusive.min)],
    ["Most in a thread", (row) => formatTime(row.exclusive.max)],
  ];
  d3.select("#samples-section").property("hidden", !data.samples);
  d3.select("#samples").append("thead").append("tr").selectAll("th").data(SAMPLED).join("th").text(([title]) => title);
  d3.select("#samples").append("tbody").selectAll("tr").data(data.samples?.functions ?? []).join("tr")
    .selectAll("td").data((row) => SAMPLED.map(([, cell]) => cell(row))).join("td").text((cell) => cell);
  d3.select("#samples-note").text(data.samples && [`From ${formatCount(data.samples.count)} samples`, ...data.samples.notes].join("; ") + ".");

  const { ranks, step, cells } = data.matrix, SIDE = 290, MARGIN = 42;
  d3.select("#traffic-section").property("hidden", !cells.length);
  const band = d3.scaleBand(d3.range(Math.ceil(ranks / step)), [MARGIN, MARGIN + SIDE]).paddingInner(ranks > 32 ? 0 : 0.04);
  const most = d3.max(cells, ([, [, bytes]]) => bytes) ?? 0, shade = d3.scaleSqrt([0, Math.max(most, 1)], [0.12, 0.9]);
  const nameOf = (nth) => (step > 1 ? `ranks ${nth * step} to ${Math.min(ranks, (nth + 1) * step) - 1}` : `rank ${nth}`);
  const matrix = d3.select("#matrix").attr("width", SIDE + MARGIN).attr("height", SIDE + MARGIN);
  matrix.append("rect").attr("x", MARGIN).attr("y", MARGIN).attr("width", SIDE).attr("height", SIDE).attr("fill", "#f4f6f8");
  matrix.append("g").selectAll("rect").data(cells).join("rect")
    .attr("x", ([[, to]]) => band(to)).attr("y", ([[from]]) => band(from)).attr("width", band.bandwidth()).attr("height", band.bandwidth())
    .attr("fill", ([, [, bytes]]) => d3.interpolateBlues(shade(bytes)))
    .on("mousemove", (event, [[from, to], [count, bytes]]) =>
      showTooltip(event, [`${nameOf(from)} → ${nameOf(to)}`, `${withUnit(bytes, "B")} in ${formatCount(count)} messages`]))
    .on("mouseleave", (event) => showTooltip(event));
  const ticks = band.domain().filter((nth) => nth % Math.ceil(band.domain().length / 8) === 0);
  for (const [axis, shift] of [[d3.axisTop, `0, ${MARGIN}`], [d3.axisLeft, `${MARGIN}, 0`]]) {
    matrix.append("g").attr("transform", `translate(${shift})`)
      .call(axis(band).tickValues(ticks).tickSize(0).tickFormat((nth) => nth * step)).select(".domain").remove();
  }
  const label = (text) => matrix.append("text").text(text).attr("text-anchor", "middle").attr("font-size", 12).attr("fill", "#66727f").attr("y", 12);
  label("receiver").attr("x", MARGIN + SIDE / 2);
  label("sender").attr("x", -MARGIN - SIDE / 2).attr("transform", "rotate(-90)");
  d3.select("#matrix-note").text(`The darkest is ${withUnit(most, "B")}.${step > 1 ? ` Aggregated: ${step} ranks a cell.` : ""}`);
})();
