// Shows the text of a Terraform plan as a diff, with one part for each resource.

import { make } from "./dom.js";

/** Such as `  # a.b["key"] will be created`. A deeper `#` only counts the attributes that stay. */
const RESOURCE_HEADING = /^ {2}# (?!\()(.*)/;
const CHANGE_MARK = /^\s*(-\/\+|\+\/-|[-+~]) /;
const END_OF_RESOURCES = /^(Plan:|Changes to Outputs:|Terraform |OpenTofu |Unless you|─)/;
const BOOKKEEPING = "terraform_data.sluice_journal ";
/** Of a longer plan, the resources are folded. */
const MAX_OPEN_RESOURCES = 12;

/** @type {Record<string, string>} */
const TONES_BY_MARK = { "+": "good", "-": "bad", "~": "waiting", "-/+": "bad", "+/-": "bad" };

/** @param {string} text */
export function planDiff(text) {
  /** @type {{heading: string | null, lines: string[]}[]} */
  const parts = [];
  for (const line of text.split("\n")) {
    const heading = line.match(RESOURCE_HEADING)?.[1];
    if (heading) {
      parts.push({ heading, lines: [] });
    } else if (END_OF_RESOURCES.test(line) || parts.length === 0) {
      parts.push({ heading: null, lines: [line] });
    } else {
      parts[parts.length - 1].lines.push(line);
    }
  }

  const resources = parts.filter((part) => part.heading !== null && !part.heading.startsWith(BOOKKEEPING));
  const outputs = parts.filter((part) => part.lines[0]?.startsWith("Changes to Outputs:"));
  const isShort = resources.length <= MAX_OPEN_RESOURCES;
  const whole = make(
    "details",
    {},
    make("summary", { class: "muted" }, "The whole plan, as Terraform prints it"),
    make("pre", {}, text),
  );
  whole.open = resources.length === 0;
  const shown = [...resources, ...outputs].map((part) => resourceDiff(part.heading ?? "Outputs", part.lines, isShort));
  return make("div", { class: "plan" }, ...shown, whole);
}

/**
 * @param {string} heading
 * @param {string[]} lines
 * @param {boolean} isOpen
 */
function resourceDiff(heading, lines, isOpen) {
  const shownLines = lines.join("\n").trimEnd().split("\n");
  const tone = shownLines.map(toneOfLine).find((lineTone) => lineTone !== "") ?? "";
  const body = make(
    "pre",
    {},
    ...shownLines.map((line) => make("span", { class: `line ${toneOfLine(line)}` }, `${line}\n`)),
  );
  const details = make("details", {}, make("summary", { class: tone }, heading), body);
  details.open = isOpen;
  return details;
}

/** @param {string} line */
function toneOfLine(line) {
  return TONES_BY_MARK[line.match(CHANGE_MARK)?.[1] ?? ""] ?? "";
}
