// A small time chart. Pointing at it, or the arrow keys, put one moment's figures in its legend.

import { h } from "./dom.js";
import { clockTime, now } from "./format.js";
import { redraw } from "./live.js";
import { card } from "./parts.js";

const WIDTH = 600;
const HEIGHT = 100;
const STALE_MS = 30_000;
const LEAST_MS = 60_000; // a young store's chart grows from this width
let chosen = null; // the time that every chart points at

function choose(at) {
  if (at === chosen) return;
  chosen = at;
  redraw();
}

/** A round top whose half is round too. */
function ceiling(value, least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, least)));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= Math.max(value, least));
}

/** Runs of [x, y], broken where a value is missing. */
function runsOf(points, field, x, y) {
  const runs = [[]];
  for (const point of points) {
    if (point[field] === null) runs.push([]);
    else runs.at(-1).push([x(point.at).toFixed(1), y(point[field]).toFixed(1)]);
  }
  return runs.filter((run) => run.length);
}

/** `series` are `{field, label, tone}`, and `history` has `points` and the `seconds` that it covers. */
export function chart({ title, series, format, least }, { points, seconds }) {
  const top = ceiling(Math.max(0, ...points.flatMap((point) => series.map(({ field }) => point[field]))), least);
  const end = points.at(-1)?.at;
  const start = Math.max(end - seconds * 1000, Math.min(points[0]?.at, end - LEAST_MS));
  const x = (at) => Math.max(0, ((at - start) / (end - start)) * WIDTH);
  const y = (value) => HEIGHT - (value / top) * HEIGHT;
  const pointed = points.find((point) => point.at === chosen);
  const shown = pointed ?? points.at(-1);
  const figure = ({ field }) => (shown && shown[field] !== null ? format(shown[field]) : "–");
  const stale = shown && now() - end > STALE_MS && `No samples since ${clockTime(end)}`;
  const legend = h(
    "dl.legend",
    series.map((each) => h("div", { class: each.tone }, h("dt", each.label), h("dd", figure(each)))),
  );
  if (!shown)
    return card(title, { class: "chart" }, legend, h("div.plot.bare", "No samples yet. Workers take one every 5 s."));

  const shapes = series.map(({ field, tone }) => {
    const runs = runsOf(points, field, x, y);
    const area = runs.map((run) => `M${run[0][0]},${HEIGHT}L${run.join("L")}V${HEIGHT}Z`).join("");
    return [
      h("path.area", { class: tone, d: area }),
      h("path.line", { class: tone, d: runs.map((run) => `M${run.join("L")}h0`).join("") }),
    ];
  });
  const onpointermove = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    const at = start + ((clientX - box.left) / box.width) * (end - start);
    choose(points.reduce((best, point) => (Math.abs(point.at - at) < Math.abs(best.at - at) ? point : best)).at);
  };
  const onkeydown = ({ key }) =>
    choose((points[points.indexOf(shown) + { ArrowLeft: -1, ArrowRight: 1 }[key]] ?? pointed)?.at);
  const leave = () => choose(null);
  const svg = h(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      tabindex: 0,
      "aria-label": `${title} at ${clockTime(shown.at)}: ${series.map((each) => `${each.label} ${figure(each)}`).join(", ")}`,
      onpointermove,
      onkeydown,
      onpointerleave: leave,
      onblur: leave,
    },
    [0, HEIGHT / 2, HEIGHT].map((level) => h("line.rule", { x1: 0, x2: WIDTH, y1: level, y2: level })),
    shapes,
    pointed && h("line.cursor", { x1: x(pointed.at), x2: x(pointed.at), y1: 0, y2: HEIGHT }),
  );
  const levels = h(
    "div.levels",
    [top, top / 2, 0].map((value) => h("span", value ? format(value) : "0")),
  );
  const times = h(
    "div.times",
    [start, (start + end) / 2, end].map((at) => h("span", clockTime(at).slice(0, end - start > 300_000 ? 5 : 8))),
  );
  return card(
    title,
    { class: "chart", aside: pointed ? clockTime(pointed.at) : stale },
    legend,
    h("div.plot", levels, svg, times),
  );
}
