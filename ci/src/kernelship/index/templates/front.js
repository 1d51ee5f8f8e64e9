// Looks answers up in the table that kernelship wrote into the page. No compatibility rule lives here.

const $ = (id) => document.getElementById(id);
const { groups, pool, platforms, models } = JSON.parse($("lookup").textContent);
const radios = [...document.querySelectorAll("#tools input")];
const boxes = [...document.querySelectorAll("#projects input")];
const SELECTS = ["gpu", "driver", "torch", "python", "platform", "version"];
const WORST_FIRST = ["partly", "jit", "native"];

// What the visitor asked for. A choice that one release lacks comes back with the next that has it.
const wanted = new URLSearchParams(location.hash.slice(1));

const distinct = (values) => [...new Set(values)];
const isInstall = (answer) => answer?.file !== undefined;
const position = (id) => Number($(id).selectedOptions[0].dataset.position);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Fills a select whose options depend on the choices before it, and hides it if there is only one.
function choose(id, values, usual = values[0], names = {}) {
  const select = $(id);
  if (String(values) !== String([...select.options].map((option) => option.value)) || !select.length) {
    select.replaceChildren(...values.map((value) => new Option(names[value] ?? value, value)));
  }
  select.value = values.includes(wanted.get(id)) ? wanted.get(id) : usual;
  select.parentElement.hidden = values.length < 2;
  return select.value;
}

// The groups of the chosen version and platform, by tool.
function chooseGroups() {
  const version = choose("version", boxes.length ? [""] : distinct(groups.map((group) => group.version)));
  const ofVersion = groups.filter((group) => !version || group.version === version);
  const offered = distinct(ofVersion.map((group) => group.platform));
  const own = offered.find((name) => platforms[name].startsWith("Windows") && /Windows/.test(navigator.userAgent));
  const platform = choose("platform", offered, own, platforms);
  const serves = (group, tool) => group.platform === platform && tool in pool[group.files[0].commands];
  return Object.fromEntries(radios.map(({ value }) => [value, ofVersion.filter((group) => serves(group, value))]));
}

function chooseTool(byTool) {
  const offered = radios.filter((radio) => byTool[radio.value].length);
  const chosen = offered.find((radio) => radio.value === wanted.get("tool")) ?? offered[0];
  for (const radio of radios) radio.disabled = radio.parentElement.hidden = !offered.includes(radio);
  chosen.checked = true;
  return chosen.value;
}

function lookUp(group, python, torch) {
  const table = pool[group.tables[python] ?? Object.values(group.tables)[0]];
  return [position("gpu"), torch, position("driver")].reduce((node, step) => pool[node[step]], table);
}

// The Python and the build of torch that serve the most of these groups, with an answer for each.
function solve(chosen, pythons) {
  const asked = $("torch").selectedIndex;
  // The row after the first is for torch versions that don't exist yet.
  const rows = asked ? [asked] : [...Array($("torch").length).keys()].filter((row) => row !== 1);
  let best = { python: pythons[0], row: asked, picks: [], count: 0 };
  for (const python of pythons) {
    for (const row of rows) {
      const options = chosen.map((group) => lookUp(group, python, row))
        .map((answer) => (isInstall(answer) ? [answer, ...(answer.others ?? []).map((other) => pool[other])] : []));
      for (const torch of distinct(options.flat().map((answer) => answer.torch))) {
        const picks = options.map((answers) => answers.find((answer) => answer.torch === torch));
        const count = picks.filter(Boolean).length;
        if (count > best.count) best = { python, row: picks.find(Boolean).row, picks, count };
      }
    }
  }
  const unfit = (answer) => (isInstall(answer) ? undefined : answer);
  const outcomes = chosen.map((group, index) => {
    const answer = best.picks[index] ?? unfit(lookUp(group, best.python, best.row));
    return { group, answer, file: group.files[answer?.file] };
  });
  return { python: best.python, outcomes };
}

// A folder of this site as one shell word, without any password that the page was opened with.
function address(folder) {
  const url = new URL(document.body.dataset.root + folder, location.href);
  const encode = (character) => "%" + character.charCodeAt(0).toString(16).toUpperCase();
  const word = `${url.protocol}//${url.host}${url.pathname.replace(/[^\w%/.:~-]/g, encode)}`;
  return /^[\w%/.:~-]+$/.test(word) ? word : `'${word.replaceAll("'", "%27")}'`;
}

// One command installs all the files that are in the same folder of the site.
function showCommand(id, installs, tool) {
  const lines = distinct(installs.map(({ file }) => file.commands)).flatMap((commands) => {
    const alike = installs.filter(({ file }) => file.commands === commands);
    const gaps = {
      torch: pool[alike[0].answer.torch][tool],
      pins: alike.map(({ file }) => file.word ?? file.pin).join(" "),
      names: alike.map(({ group }) => group.word).join(" "),
    };
    const fill = (part) => (part.gap ? gaps[part.gap] : part.folder ? address(part.folder) : part);
    return pool[commands][tool].map(fill).join("").split("\n");
  });
  // A word of its own keeps a flag from being broken at its hyphens.
  const words = (line) => line.split(" ").flatMap((word) => [" ", element("span", word)]).slice(1);
  $(id).replaceChildren(...distinct(lines).flatMap((line) => ["\n", element("code", ...words(line))]).slice(1));
}

function showVerdict(support, headline, notes) {
  $("answer").dataset.support = support;
  $("headline").textContent = headline;
  $("notes").replaceChildren(...distinct(notes).map((note) => element("li", note)));
}

const runsOf = (file) => (file.runs ?? []).map((run) => pool[run]);

function showInstalls(installs, tool, notes) {
  const first = (order) => installs.map(({ answer }) => answer).sort(order)[0];
  const worst = first((a, b) => WORST_FIRST.indexOf(a.support) - WORST_FIRST.indexOf(b.support));
  const [{ file, answer, group }] = installs;
  const own = installs.flatMap((each) => pool[each.answer.notes]);
  showVerdict(worst.support, pool[worst.headline], [...notes, ...(boxes.length ? [] : runsOf(file)), ...own]);
  showCommand("command", installs, tool);
  $("channel").textContent = file.channel;
  const facts = new Map(first((a, b) => b.driver - a.driver).facts.map((fact) => pool[fact]));
  if (installs.length === 1) facts.set("size", file.size);
  else if (new Set(installs.map((each) => each.answer.facts[1])).size > 1) facts.delete("Python");
  $("facts").replaceChildren(
    ...[...facts].map(([name, value]) => element("div", element("dt", name), element("dd", value))),
  );
  const slim = installs.length === 1 && group.files[answer.slim];
  if (slim) {
    showCommand("slim-command", [{ group, answer, file: slim }], tool);
    $("slim-size").textContent = slim.size;
  }
  const hasVariants = tool === "uv" && installs.every((each) => pool[each.file.commands].variants);
  if (hasVariants) showCommand("variants-command", installs, "variants");
  return { install: true, slim, variants: hasVariants, "channel-note": file.channel };
}

const lacking = (tool) => `no ${tool === "conda" ? "conda package" : "wheel"} for ${platforms[$("platform").value]}`;

// Each ticked project says what it gets. `outcomes` lacks one that has nothing for this tool and platform.
function showProjects(outcomes, tool) {
  for (const box of boxes) {
    const outcome = outcomes.find(({ group }) => group.project === box.value);
    const { answer, file } = outcome ?? {};
    const status = box.closest("li").querySelector(".status");
    const lacks = `It has ${lacking(tool)}.`;
    const clash = "It needs another build of torch than the others. Tick it alone to see which.";
    const said = file
      ? [file.cpu ? "Runs on the CPU." : `${pool[answer.headline]}.`, ...runsOf(file)]
      : [answer ? pool[answer.headline] : outcome ? clash : lacks];
    status.textContent = box.checked ? said.join(" ") : "";
    status.dataset.support = answer?.support ?? "none";
  }
}

function showTable(group, pin) {
  const figures = [...document.querySelectorAll(".group")];
  const figure = figures[groups.indexOf(group)];
  for (const each of figures) each.hidden = each !== figure;
  for (const marked of figure.querySelectorAll(".chosen")) marked.classList.remove("chosen");
  const heads = [...figure.querySelectorAll("[data-gpu]")];
  const column = heads.findIndex((head) => head.dataset.gpu === $("gpu").value);
  const row = [...figure.querySelectorAll("[data-pin]")].find((each) => each.dataset.pin === pin);
  for (const each of [heads[column], row?.cells[0], row?.cells[column + 1]]) each?.classList.add("chosen");
  if (heads[column]) {
    const scroller = figure.querySelector(".scroll");
    scroller.scrollLeft = heads[column].offsetLeft - 0.65 * scroller.clientWidth;
  }
  $("release").textContent = group.version;
  $("summary").textContent = group.summary;
}

function showRefusal(outcomes, tool, wheelsWouldDo) {
  const reasons = distinct(outcomes.map(({ answer }) => answer.headline));
  const steps = wheelsWouldDo ? ["There is a wheel for this machine. Choose pip or uv to install it."] : [];
  const elsewhere = wheelsWouldDo ? steps : ["A project's Builds link shows what it has."];
  if (!reasons.length) showVerdict("none", `What you ticked has ${lacking(tool)}.`, elsewhere);
  else if (reasons.length === 1) showVerdict("none", pool[reasons[0]], [...steps, ...pool[outcomes[0].answer.notes]]);
  else showVerdict("none", "None of these projects can be installed here.", [...steps, "The list says why. Tick one alone to see what to do."]);
}

function show() {
  const byTool = chooseGroups();
  const tool = chooseTool(byTool);
  const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
  const chosen = (each) => byTool[each].filter((group) => !boxes.length || ticked.includes(group.project));
  const pythonsOf = (each) => Object.keys(byTool[each][0]?.tables ?? {});
  const fixed = (pythons) => (pythons.includes(wanted.get("python")) ? [wanted.get("python")] : pythons);
  const { python, outcomes } = solve(chosen(tool), fixed(pythonsOf(tool)));
  choose("python", pythonsOf(tool), python);
  $("python").parentElement.hidden = !python;

  const installs = outcomes.filter(({ file }) => file);
  const left = ticked.filter((name) => !installs.some(({ group }) => group.project === name));
  let parts = {};
  $("command").replaceChildren();
  if (installs.length) {
    parts = showInstalls(installs, tool, left.length ? [`Left out: ${left.join(", ")}. The list says why.`] : []);
    if (left.length) $("headline").textContent = `${installs.length} of ${ticked.length} projects can be installed`;
    if (left.length) $("answer").dataset.support = "jit";
  } else if (boxes.length && !ticked.length) {
    showVerdict("waiting", "Tick the projects that you need.", []);
  } else {
    showRefusal(outcomes, tool, tool === "conda" && solve(chosen("pip"), fixed(pythonsOf("pip"))).outcomes.some(({ file }) => file));
  }
  for (const id of ["install", "slim", "variants", "channel-note"]) $(id).hidden = !parts[id];
  if (boxes.length) showProjects(outcomes, tool);
  else showTable(outcomes[0].group, outcomes[0].file?.pin);
}
