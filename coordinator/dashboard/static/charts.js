// Draws each element that has a data-chart, as charts.py describes it. Text is only ever set as text.
"use strict";

const HEIGHT = 220, COLOURS = 8, FEW_POINTS = 40;
const plots = new Map();

const digits = (value, most = 4) =>
  value && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e12)
    ? value.toExponential(1)
    : value.toLocaleString("en", Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: most });

function scaled(value, units) {
  const [factor, unit] = units.find(([factor]) => value >= factor) ?? units.at(-1);
  return value ? `${digits(value / factor, 3)} ${unit}` : "0";
}

const UNITS = {
  number: digits,
  count: digits,
  percent: (value) => `${digits(100 * value, 3)}%`,
  bytes: (value) => scaled(value, [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]),
  seconds: (value) => scaled(value, [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]]),
};
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
const CLOCK_STEPS = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10800, 21600, 43200];
const STEPS = {
  count: WHOLE_STEPS,
  seconds: [...WHOLE_STEPS.slice(0, 12).map((step) => step / 1e4), ...CLOCK_STEPS, ...WHOLE_STEPS.map((days) => 86400 * days)],
};

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const colourOf = (line, index) => themed(line.reference ? "--muted" : `--colour-${(line.colour ?? index) % COLOURS}`);
const isZoomed = (plot) => plot.scales.x.min > plot.data[0][0] || plot.scales.x.max < plot.data[0].at(-1);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// The lines come first, and then the two edges of each band.
function columnsOf(chart) {
  if (chart.stacked) {
    const totals = chart.lines[0].x.map(() => 0);
    return [chart.lines[0].x, ...chart.lines.map((line) => line.y.map((y, index) => (totals[index] += y)))];
  }
  const edges = chart.lines.filter((line) => line.low).flatMap((line) => [[line.x, line.high], [line.x, line.low]]);
  return uPlot.join([...chart.lines.map((line) => [line.x, line.y]), ...edges, [chart.reaches]]);
}

function seriesOf(state) {
  const { lines, stacked } = state.chart, series = [], edges = [], bands = [];
  lines.forEach((line, index) => {
    const colour = colourOf(line, index), mostDots = stacked || line.reference ? 1 : FEW_POINTS;
    const isSparse = () => state.chart.lines[index].x.length <= mostDots;
    series.push({
      label: line.label,
      stroke: colour,
      width: stacked ? 1 : line.reference ? 1.25 : 1.75,
      dash: line.reference ? [5, 4] : undefined,
      fill: stacked && !index ? `${colour}80` : undefined,
      points: { show: isSparse, size: 5, fill: colour },
    });
    if (stacked && index) bands.push({ series: [index + 1, index], fill: `${colour}80` });
    if (line.low) {
      const high = lines.length + edges.length + 1, edge = { class: "edge", of: index + 1, stroke: "#0000", points: { show: false } };
      edges.push({ ...edge }, { ...edge });
      bands.push({ series: [high, high + 1], fill: `${colour}2b` });
    }
  });
  return { series: [{}, ...series, ...edges], bands };
}

function axesOf(state) {
  const { across, unit } = state.chart, font = `12px ${themed("--font")}`;
  const common = { stroke: themed("--muted"), font, grid: { stroke: themed("--grid"), width: 1 }, ticks: { show: false } };
  const x = {
    round: { incrs: WHOLE_STEPS, size: 26, space: 60 },
    name: { incrs: WHOLE_STEPS, size: 26, space: 140, values: (_, ticks) => ticks.map((tick) => state.chart.names[tick] ?? "") },
    time: { size: 42, space: 80 },
  }[across];
  const y = {
    values: (_, ticks) => ticks.map((tick) => UNITS[unit](tick)),
    size: (_, labels) => Math.max(44, 14 + 7 * Math.max(...(labels ?? [""]).map((label) => label.length))),
    space: 36,
    ...(STEPS[unit] && { incrs: STEPS[unit] }),
  };
  return [{ ...common, ...x }, { ...common, ...y }];
}

function verticalRange(unit, least, most) {
  if (most === null) return [0, 1];
  const [low, high] = uPlot.rangeNum(unit === "percent" ? least : Math.min(0, least), most, 0.1, true);
  return unit === "percent" ? [Math.max(0, low), Math.min(1, high)] : [low, high];
}

function markHollow(state, plot) {
  const { ctx } = plot;
  ctx.save();
  Object.assign(ctx, { fillStyle: themed("--card"), lineWidth: 1.5 * devicePixelRatio });
  state.chart.lines.forEach((line, index) => {
    if (!line.hollow || !plot.series[index + 1].show || state.chart.across === "name") return;
    ctx.strokeStyle = colourOf(line, index);
    line.x.forEach((x, point) => {
      if (!line.hollow[point] || x < plot.scales.x.min || x > plot.scales.x.max) return;
      ctx.beginPath();
      ctx.arc(plot.valToPos(x, "x", true), plot.valToPos(line.y[point], "y", true), 3 * devicePixelRatio, 0, 2 * Math.PI);
      ctx.fill();
      ctx.stroke();
    });
  });
  ctx.restore();
}

// A line that has no point under the cursor shows the one before, with its round.
function showTooltip({ chart, tooltip }, plot) {
  const x = plot.data[0][plot.cursor.idx], format = UNITS[chart.unit];
  tooltip.hidden = x === undefined || !plot.over.matches(":hover");
  if (tooltip.hidden) return;
  const title = { round: `Round ${digits(x)}`, name: chart.names[x], time: new Date(1000 * x).toLocaleString() }[chart.across];
  const rows = chart.lines.flatMap((line, index) => {
    const point = line.x.findLastIndex((each) => each <= x), isEarlier = line.x[point] !== x;
    if (point < 0 || !plot.series[index + 1].show || (isEarlier && chart.across !== "round")) return [];
    const swatch = element("i", ""), hasBand = line.low && line.low[point] !== line.high[point];
    swatch.style.background = colourOf(line, index);
    const name = line.label + (isEarlier ? ` (round ${digits(line.x[point])})` : "");
    const band = hasBand ? ` ${format(line.low[point])} to ${format(line.high[point])}` : "";
    return [swatch, element("bdi", "", name), element("b", "", format(line.y[point]), element("span", "muted", band))];
  });
  tooltip.replaceChildren(element("strong", "", title), ...rows);
  const { left } = plot.cursor, width = tooltip.offsetWidth;
  tooltip.style.left = `${left + width + 16 < plot.over.clientWidth ? left + 12 : Math.max(-plot.over.offsetLeft, left - width - 12)}px`;
}

function create(holder, chart) {
  const state = { chart, tooltip: Object.assign(element("div", "tooltip"), { hidden: true }) };
  const followLine = (plot, index, { show }) =>
    plot.series.forEach((edge, place) => edge.of === index && show !== undefined && plot.setSeries(place, { show }));
  const options = {
    width: holder.clientWidth,
    height: HEIGHT,
    padding: [10, 16, 0, 0],
    class: chart.stacked ? "stacked" : null,
    ...seriesOf(state),
    axes: axesOf(state),
    scales: {
      x: { time: chart.across === "time", range: (_, least, most) => (least < most ? [least, most] : [least - 1, most + 1]) },
      y: { range: (_, least, most) => verticalRange(chart.unit, least, most) },
    },
    legend: { live: false, markers: { width: 0, fill: (plot, index) => plot.series[index].stroke(plot, index) } },
    cursor: { y: false, points: { show: false }, sync: { key: chart.across, scales: ["x", null] } },
    hooks: { setCursor: [(plot) => showTooltip(state, plot)], draw: [(plot) => markHollow(state, plot)], setSeries: [followLine] },
  };
  state.plot = new uPlot(options, columnsOf(chart), holder);
  state.plot.over.append(state.tooltip);
  resizer.observe(holder);
  return state;
}

function discard(holder) {
  plots.get(holder)?.plot.destroy();
  plots.delete(holder);
  resizer.unobserve(holder);
}

function drawCharts() {
  [...plots.keys()].filter((holder) => !holder.isConnected).forEach(discard);
  for (const holder of document.querySelectorAll("[data-chart]")) {
    const source = holder.dataset.chart, state = plots.get(holder);
    if (state?.source === source) continue;
    const chart = JSON.parse(source), shape = JSON.stringify(chart.lines.map((line) => line.label));
    if (state?.shape === shape) {
      const keepsZoom = isZoomed(state.plot);
      Object.assign(state, { chart, source }).plot.setData(columnsOf(chart), !keepsZoom);
      if (keepsZoom) state.plot.redraw();
    } else {
      discard(holder);
      plots.set(holder, Object.assign(create(holder, chart), { source, shape }));
    }
  }
}

const resizer = new ResizeObserver((entries) =>
  requestAnimationFrame(() =>
    entries.forEach(({ target }) => plots.get(target)?.plot.setSize({ width: target.clientWidth, height: HEIGHT })),
  ),
);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  [...plots.keys()].forEach(discard);
  drawCharts();
});
drawCharts();
