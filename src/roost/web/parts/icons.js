// Line icons on a grid of 24.

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const PATHS = {
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  fleet: "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z",
  activity: "M3 12h4l3-8 4 16 3-8h4",
  plus: "M12 5v14M5 12h14",
  working: "M12 3a9 9 0 1 1-9 9",
  waiting: `${RING}M12 7.5V12l3 2`,
  attention: "M12 4 2.5 20h19zM12 10v4M12 17v.01",
  question: `${RING}M9.5 9.5a2.5 2.5 0 1 1 3.7 2.2c-.8.4-1.2 1-1.2 1.8M12 16.5v.01`,
  done: `${RING}M8 12.5l3 3 5-6.5`,
  failed: `${RING}M9 9l6 6M15 9l-6 6`,
  idle: RING,
  stopped: `${RING}M9.5 9.5h5v5h-5z`,
  check: "M5 12.5l4.5 4.5L19 7",
  cross: "M6 6l12 12M18 6 6 18",
  chevron: "M9 6l6 6-6 6",
  send: "M12 19V5M6 11l6-6 6 6",
  steer: "M5 19v-6a4 4 0 0 1 4-4h10M15 5l4 4-4 4",
  attach: "M19 11l-7.5 7.5a4.5 4.5 0 0 1-6.4-6.4L13 4.3a3 3 0 0 1 4.3 4.2l-7.8 7.8a1.5 1.5 0 0 1-2.1-2.1L14 7.5",
  branch: "M7 3v12M7 15a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM17 4a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM17 10c0 5-4 8-7 8",
  child: "M7 4v7a4 4 0 0 0 4 4h7",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l4.5 4.5",
  retry: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 4v4.5h-4.5",
  play: "M8 5v14l11-7z",
  stop: "M6.5 6.5h11v11h-11z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  theme: `${RING}M12 3v18M12 8h7.5M12 12h9M12 16h7.5`,
  keys: "M3 6h18v12H3zM7 10v.01M11 10v.01M15 10v.01M8 14h8",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  terminal: "M3 5h18v14H3zM7 10l3 2.5L7 15M13 15h4",
  offline: `${RING}M5.6 5.6l12.8 12.8`,
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
