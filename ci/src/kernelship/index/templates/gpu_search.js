// Finds a GPU by its name, and a GPU and a driver in what nvidia-smi prints.

const BRANDS = ["nvidia", "geforce", "quadro", "tesla", "jetson", "rtx", "gtx", "gt", "pro"];
const WORD = new RegExp(`${BRANDS.join("|")}|titan|\\d+hx|[a-z]{0,2}\\d+|[a-z]+`, "g");
// People leave these out, and still mean that very model.
const MAKERS = ["nvidia", "geforce", "tesla", "jetson"];
// Their numbers are also NVIDIA's: "RX 580", "M4 Pro".
const OTHER_MAKERS = /\b(amd|radeon|rx|instinct|intel|arc|apple|macbook|m\d (pro|max|ultra))(?![a-z])/i;
const BROKEN =
  /NVIDIA-SMI has failed|Failed to initialize NVML|nvidia-smi.{0,12} not (found|recognized)|not found: nvidia-smi|No devices were found/i;

function wordsOf(name) {
  const plain = name.normalize("NFKC").toLowerCase().replace(/\b\d+ ?[gm]i?b\b/g, " ");
  const tidied = plain
    .replace(/\b\d\d? ?[x×*](?= ?[a-z]* ?\d)/g, "") // "8xH100" and "2x 3090"
    .replace(/(?<=\d) ?[x×*] ?\d\d?\b/g, "") // "3090 x 2"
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
  // In "GH200 48...", the last word is not the beginning of another model.
  const named = MODELS.filter((model) => model.keys.some((key) => typed.slice(0, -1).includes(key)));
  const found = unfinished && named.length ? named : MODELS.filter((model) => model.keys.some(has));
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
  const form = /compute_cap|^(\d\d?\.\d\s*)+$/.test(text) ? /(?<![\d.])(\d\d?)\.(\d)(?![\d.])/g : /^(?:sm_?|compute_?)?(\d\d?)\.?(\d)[af]?$/gi;
  const numbers = distinct([...text.matchAll(form)].map((match) => `${match[1]}.${match[2]}`));
  const offered = numbers.filter((number) => [...$("gpu").options].some((option) => option.value === number));
  return offered.map((gpu) => ({ gpu, name: `sm_${gpu.replace(".", "")}` }));
}

// A driver's version, where no label says so, is told from the watts beside it.
function branchIn(text) {
  const number =
    text.match(/(?:Driver|KMD)(?: Version)?\s*:?\s*(\d{3})\b/i) ??
    text.match(/\b([3-9]\d\d)\.\d+\.\d/) ??
    (/power\./.test(text) ? null : text.match(/\b([3-9]\d\d)\.\d\d+\b(?! ?W\b)/));
  return number && Number(number[1]);
}

// The names that someone typed, or that are among the columns and rows of an answer to --query-gpu.
function namesAmong(text, isQuery) {
  const plain = (isQuery ? text.replace(/\S+@\S+/g, "") : text) // The shell's prompt may name a GPU.
    .replace(/\b\d+(\.\d+)+|driver\s*\d{3}\b|GPU-[\da-f-]{8,}/gi, "");
  const parts = plain.split(/[,;/+&]| and | or /i).flatMap((part) => part.split(/ (?=(?:NVIDIA|Tesla|Quadro|GeForce) )/));
  return isQuery ? parts.filter((part) => /[A-Z]/.test(part)) : parts;
}

// `found` are the models that it may be. They are `certain` unless only the beginning of a word matched,
// or one of the GPUs in a paste was not recognized.
function readMachine(text) {
  const isBroken = BROKEN.test(text);
  const pasted = namesIn(text);
  const isQuery = /--query-gpu|^([\w.]+( \[\S+\])?, )*name\b/.test(text);
  const isReport = pasted.length > 0 || (!isQuery && /NVIDIA-SMI|Driver Version/i.test(text));
  const isOtherMaker = !isReport && OTHER_MAKERS.test(text) && !/nvidia|geforce|[rg]tx/i.test(text);
  const names = isReport ? pasted : isOtherMaker ? [] : namesAmong(text, isQuery);
  const stated = capabilitiesIn(text);
  const byName = names.map((name) => modelsFor(name, name.endsWith("...")));
  const found = stated.length ? stated : byName.flat();
  const last = found.length || isReport ? "" : (names.at(-1) ?? "");
  const begun = wordsOf(last).length ? modelsFor(last, true) : [];
  return {
    branch: isBroken ? null : branchIn(text),
    isBroken,
    pasted,
    lacksName: isReport && (!pasted.length || pasted.some((name) => name.endsWith("..."))),
    isOtherMaker,
    found: distinct([...found, ...begun]),
    certain: !begun.length && (!isReport || byName.every((each) => each.length)),
  };
}
