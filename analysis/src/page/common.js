// The page's data and the helpers that its scripts share. Names from the trace are inserted only as text, never as
// HTML.
/* exported data, formatCount, formatShare, withUnit, formatTime, colourOf, showTooltip, addSwatchAndName */
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const formatCount = d3.format(",");
const formatShare = d3.format(".0%");

/** @type {(value: number, unit: string) => string} */
const withUnit = (value, unit) => d3.format(".3~s")(value).replace(/[^\d.]*$/, (prefix) => ` ${prefix}${unit}`);
/** @type {(seconds: number) => string} */
const formatTime = (seconds) => (seconds >= 1000 ? `${formatCount(Math.round(seconds))} s` : withUnit(seconds, "s"));

// MPI calls get warm colours, the program's own work cool ones, and overhead grey. The regions that take the most time
// get the first colours.
const PALETTES = {
  mpi: ["#e15759", "#f28e2b", "#b5446e", "#edc948", "#ff9da7", "#a8552a", "#d37295", "#ffbe7d"],
  work: ["#4e79a7", "#59a14f", "#76b7b2", "#8f7ac8", "#a0cbe8", "#8cd17d", "#2f8f9d", "#c3b3e8", "#6b8fd6", "#a3b54a"],
  overhead: ["#9aa3ad", "#c4cad1", "#6f7984"],
};
const scales = Object.fromEntries(Object.entries(PALETTES).map(([family, all]) => [family, d3.scaleOrdinal(all)]));
/** @type {(region: {name: string, kind: string}) => string} */
const colourOf = ({ name, kind }) => (scales[kind] ?? scales.work)(name);
const startsOrEndsMpi = ({ name }) => /^MPI_(Init|Init_thread|Finalize|Session_init|Session_finalize)$/.test(name);
[...data.profile.filter((region) => !startsOrEndsMpi(region)), ...data.profile].forEach(colourOf);

/** @type {(event: MouseEvent, lines?: string[]) => void} */
function showTooltip(event, lines) {
  const tooltip = d3.select("#tooltip").property("hidden", !lines);
  tooltip.selectAll("div").data(lines ?? []).join("div").text((line) => line);
  const { width, height } = tooltip.node().getBoundingClientRect();
  tooltip.style("left", `${Math.max(0, Math.min(event.clientX + 14, innerWidth - width - 24))}px`);
  tooltip.style("top", `${event.clientY + height + 24 > innerHeight ? event.clientY - height - 8 : event.clientY + 16}px`);
}

/** @type {(selection: d3.Selection) => void} */
function addSwatchAndName(selection) {
  selection.append("span").attr("class", "swatch").style("background", colourOf);
  selection.attr("title", (region) => region.fullName).append("span").text((region) => region.name);
}
