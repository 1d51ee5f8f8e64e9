// Finds a GPU by its name, and a GPU and a driver in what nvidia-smi prints.

const BRANDS = ["nvidia", "geforce", "quadro", "tesla", "jetson", "rtx", "gtx", "gt", "pro"];
const WORD = new RegExp(`${BRANDS.join("|")}|titan|[a-z]{0,2}\\d+|[a-z]+`, "g");
// People leave these out, and still mean that very model.
const MAKERS = ["nvidia", "geforce", "tesla", "jetson"];
// Their numbers are also NVIDIA's: "RX 580", "M4 Pro".
const OTHER_MAKERS = /\b(amd|radeon|rx|instinct|intel|arc|apple|macbook|m\d (pro|max|ultra))(?![a-z])/i;

function wordsOf(name) {
  const plain = name.normalize("NFKC").toLowerCase().replace(/\b\d+ ?[gm]i?b\b/g, " ");
  const tidied = plain
    .replace(/\b\d+ ?[x×*](?= ?[a-z]+ ?\d)/g, "") // "8xH100"
    .replace(/\b([abhklmptv]|mx|g[bh])[ -](?=\d)/g, "$1") // "A 100" and "MX-150"
    .replace(/\ba(?=\d+ ada)/g, ""); // "A6000 Ada", as the RTX 6000 Ada is often called
  return tidied.match(WORD) ?? [];
}

const MODELS = Object.entries(models).flatMap(([gpu, names]) =>
  names.map((name) => {
    const words = wordsOf(name);
    const numbers = words.filter((word) => /\d/.test(word));
    return { gpu, name, words, keys: numbers.length ? numbers : words.filter((word) => !BRANDS.includes(word)) };
  }),
);

// The models that share the most words with `text`. If it is `unfinished`, its last word may be any beginning.
function modelsFor(text, unfinished) {
  const typed = wordsOf(text);
  const has = (word) => typed.includes(word) || (unfinished && word.startsWith(typed.at(-1)));
  const isWhole = (model) => !unfinished && model.words.every((word) => has(word) || MAKERS.includes(word));
  const score = (model) => 2 * model.words.filter(has).length + isWhole(model);
  const found = MODELS.filter((model) => model.keys.some(has));
  const best = Math.max(...found.map(score));
  return found.filter((model) => score(model) === best);
}

// The names in nvidia-smi's table, or in its output with -L or -q. A pasted text has lost its line breaks.
function namesIn(text) {
  const forms = [
    /\|\s+\d+\s+(?!N\/A)([A-Za-z][^|]*?)\s+(?:On|Off|WDDM|TCC|MCDM|N\/A)\s+\|/g,
    /GPU \d+: (.+?) \(UUID/g,
    /Product Name\s+: (.+?)\s+Product/g,
  ];
  return [...new Set(forms.flatMap((form) => [...text.matchAll(form)].map((match) => match[1])))];
}

// "8.6", "sm_90a", or the last column of nvidia-smi's answer to --query-gpu=compute_cap.
function capabilitiesIn(text) {
  const form = /compute_cap/.test(text) ? /(?<![\d.])(\d\d?)\.(\d)(?![\d.])/g : /^(?:sm_?|compute_?)?(\d\d?)\.?(\d)[af]?$/gi;
  const numbers = distinct([...text.matchAll(form)].map((match) => `${match[1]}.${match[2]}`));
  const offered = numbers.filter((number) => [...$("gpu").options].some((option) => option.value === number));
  return offered.map((gpu) => ({ gpu, name: `sm_${gpu.replace(".", "")}` }));
}

// `found` are the models that it may be. They are `certain` unless only the beginning of a word matched.
function readMachine(text) {
  const number = text.match(/(?:Driver|KMD)(?: Version)?\s*:?\s*(\d{3})\b/i) ?? text.match(/\b(\d{3})\.\d\d/);
  const pasted = namesIn(text);
  const isReport = pasted.length > 0 || /NVIDIA-SMI|Driver Version/i.test(text);
  const isOtherMaker = !isReport && OTHER_MAKERS.test(text) && !/nvidia|geforce|[rg]tx/i.test(text);
  const typed = text.replace(/\b\d{3}(\.\d+)+|driver\s*\d{3}\b/gi, "").split(/[,;/+&]| and | or /i);
  const names = isReport ? pasted : isOtherMaker ? [] : typed;
  const stated = capabilitiesIn(text);
  const found = stated.length ? stated : names.flatMap((name) => modelsFor(name, name.endsWith("...")));
  const last = found.length || isReport ? "" : (names.at(-1) ?? "");
  const begun = wordsOf(last).length ? modelsFor(last, true) : [];
  return {
    branch: number && Number(number[1]),
    isBroken: /NVIDIA-SMI has failed|Failed to initialize NVML|nvidia-smi.{0,12} not (found|recognized)|No devices were found/i.test(text),
    pasted,
    isReport,
    isOtherMaker,
    found: distinct([...found, ...begun]),
    certain: !begun.length,
  };
}
