// The what-if panel: parses the form's fields, calls the exported `score`, and shows the result.
// renderers/html.py defines `modelMetadata` and `score` before this script.
const MAX_CLASS_COUNT = 5, MAX_RULE_COUNT = 10;
const MIN_STRENGTH = 5e-4; // a weaker rule would be displayed as 0.0%
const MILLISECONDS_PER_DAY = 864e5, MINUTES_PER_DAY = 1440;
const form = document.getElementById("inputs");

// Returns the minutes of "[-]h:mm[:ss]", or NaN.
function parseTime(text) {
  const match = /^(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$/.exec(text);
  if (!match) return NaN;
  const [, sign, hours, minutes, seconds] = match;
  return (sign ? -1 : 1) * (60 * hours + +minutes + (seconds || 0) / 60);
}

// Returns the days since 1970 of "yyyy-mm-dd[ time]", or NaN.
function parseDate(text) {
  const [, day, time] = /^(\d{4}-\d\d-\d\d)(?:[ T](.+))?$/.exec(text) || [];
  const midnight = new Date(day);
  // Date accepts a day such as February 30, and rolls it over to the next month.
  if (midnight.toJSON()?.slice(0, 10) !== day) return NaN;
  return midnight / MILLISECONDS_PER_DAY + (time ? parseTime(time) / MINUTES_PER_DAY : 0);
}

// Returns the finite value of a decimal number or percentage, or NaN.
function parseNumber(text) {
  const match = /^([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(%?)$/i.exec(text);
  const value = match ? match[1] / (match[2] ? 100 : 1) : NaN;
  return Number.isFinite(value) ? value : NaN;
}

// Returns a number, a category's key, null for a missing value, or NaN for invalid text.
function parseField(field) {
  const kind = field.dataset.kind, text = field.value.trim();
  if (kind === "symbol") return JSON.parse(field.value);
  if (!text) return null;
  if (kind === "time") return parseTime(text);
  if (kind === "date") return parseDate(text);
  return parseNumber(text);
}

// Appends a row with one cell per text, followed by `fraction` as a percentage with a bar.
function appendRow(tableBody, texts, fraction) {
  const row = tableBody.insertRow();
  for (const text of texts) Object.assign(row.insertCell(), { textContent: text, className: "text" });
  const barCell = row.insertCell();
  barCell.textContent = `${(100 * fraction).toFixed(1)}%`;
  barCell.className = "bar";
  barCell.style.setProperty("--bar", `${100 * fraction}%`);
}

// Rounds a number to six significant digits, or to two decimals if that keeps more.
function roundOutput(value) {
  if (typeof value !== "number") return value;
  return +(Math.abs(value) < 1e4 ? value.toPrecision(6) : value.toFixed(2));
}

// Returns the indices of `values`, largest value first.
function argsortDescending(values) {
  return [...values.keys()].sort((a, b) => values[b] - values[a]);
}

function updatePanel() {
  const inputValues = [], invalidNames = [];
  for (const field of form.querySelectorAll("[data-index]")) {
    const value = (inputValues[field.dataset.index] = parseField(field));
    field.setAttribute("aria-invalid", Number.isNaN(value));
    if (Number.isNaN(value)) invalidNames.push(field.dataset.name);
  }
  const [prediction, probabilityTable, ruleTable, ruleCaption] =
    ["prediction", "probabilities", "fired", "fired-count"].map((id) => document.getElementById(id));
  for (const element of [probabilityTable, ruleTable, ruleCaption]) element.replaceChildren();
  if (invalidNames.length) {
    prediction.textContent = `Invalid value for ${invalidNames.join(", ")}.`;
    delete prediction.dataset.outputs;
    return;
  }

  const { outputs, predictions: probabilities, strengths } = score(inputValues);
  const { target, classes, rules, effectSizes } = modelMetadata;
  prediction.dataset.outputs = JSON.stringify(outputs);
  prediction.textContent = `Predicted ${target}: ${roundOutput(outputs.prediction)}`;
  if ("lower" in outputs)
    prediction.append(` (interval: ${roundOutput(outputs.lower)} to ${roundOutput(outputs.upper)})`);
  if ("set" in outputs) prediction.append(` (prediction set: ${outputs.set || "empty"})`);
  if (classes.length)
    for (const index of argsortDescending(probabilities).slice(0, MAX_CLASS_COUNT))
      appendRow(probabilityTable, [classes[index]], probabilities[index]);

  const contributions = strengths.map((strength, index) => strength * effectSizes[index]);
  const firedIndices = argsortDescending(contributions).filter((index) => strengths[index] >= MIN_STRENGTH);
  for (const index of firedIndices.slice(0, MAX_RULE_COUNT))
    appendRow(ruleTable, [index + 1, ...rules[index]], strengths[index]);
  ruleCaption.textContent = `Fired rules: ${firedIndices.length} of ${strengths.length}`;
  if (firedIndices.length > MAX_RULE_COUNT)
    ruleCaption.append(`. Showing the ${MAX_RULE_COUNT} largest contributions`);
}

form.addEventListener("input", updatePanel);
// The reset event fires before the fields are restored.
form.addEventListener("reset", () => setTimeout(updatePanel));
form.addEventListener("submit", (event) => event.preventDefault());
updatePanel();
