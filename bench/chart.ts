/** Draws comparisons as groups of bars. Each group has a scale of its own, as the cases differ a hundredfold. */

import { groupBy } from "../daemon/system/collections.js";
import { formatDuration } from "../daemon/system/text.js";
import type { Comparison } from "./measure.js";

const [WIDTH, LABEL_WIDTH, LONGEST_BAR, ROW_HEIGHT] = [720, 210, 430, 22];

export function drawChart(comparisons: readonly Comparison[]): string {
  const rows = [...groupBy(comparisons, ({ name }) => name)].flatMap(([name, group]) => {
    const bars = [
      ...group.map(({ baseline, baselineMs }) => ({ label: baseline, ms: baselineMs, colour: "#9aa4af" })),
      { label: "offlink", ms: group[0]?.offlinkMs ?? 0, colour: "#0969da" },
    ];
    const longest = Math.max(...bars.map(({ ms }) => ms));
    const drawn = bars.map(({ label, ms, colour }) => {
      const width = Math.max(1, Math.round((LONGEST_BAR * ms) / longest));
      return (
        `<text x="${LABEL_WIDTH - 8}" text-anchor="end">${label.replaceAll("`", "")}</text>` +
        `<rect x="${LABEL_WIDTH}" y="-12" width="${width}" height="15" fill="${colour}"/>` +
        `<text x="${LABEL_WIDTH + width + 6}">${formatDuration(ms)}</text>`
      );
    });
    return [`<text x="12" font-weight="bold">${name}</text>`, ...drawn];
  });
  const height = ROW_HEIGHT * rows.length + 16;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" font-family="sans-serif" font-size="13">`,
    "<title>Link times of offlink and of the stock tools</title>",
    `<rect width="${WIDTH}" height="${height}" fill="white"/>`,
    ...rows.map((row, index) => `<g transform="translate(0 ${ROW_HEIGHT * (index + 1)})">${row}</g>`),
    "</svg>\n",
  ].join("\n");
}
