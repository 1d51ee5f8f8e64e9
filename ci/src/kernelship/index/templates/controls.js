// What the visitor does: following a link, searching for a GPU, choosing and copying.

// Every choice, also those that were left as they were, whose defaults may be others in the next release.
function choices() {
  const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
  return {
    project: boxes.length ? ticked.join(",") : groups[0].project,
    ...Object.fromEntries(SELECTS.map((id) => [id, $(id).value])),
    tool: radios.find((radio) => radio.checked).value,
  };
}

function changed() {
  show();
  $("unknown").hidden = true;
  const stated = Object.entries(choices()).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(stated)}`);
}

function followLink() {
  const named = wanted.getAll("project").flatMap((names) => names.split(",")).map((name) => name.trim()).filter(Boolean);
  const canonical = (name) => name.toLowerCase().replace(/[-_.]+/g, "-");
  const projects = named.map(canonical);
  for (const box of boxes) box.checked = projects.includes(box.value);
  for (const select of SELECTS.map($)) {
    if ([...select.options].some((option) => option.value === wanted.get(select.id))) select.value = wanted.get(select.id);
  }
  show();
  const { project, ...shown } = choices();
  // The list has only the newest version of each project.
  shown.version ||= groups.find((group) => group.project === project)?.version;
  const strangers = named.filter((name) => !project.split(",").includes(canonical(name)));
  const faults = strangers.map((name) => `The link names the project “${name}”, which this page doesn't have.`);
  for (const [id, value] of Object.entries(shown)) {
    if (wanted.get(id) && wanted.get(id) !== value) {
      const now = value || $(id).selectedOptions[0].text || "every one";
      faults.push(`The link has ${id} “${wanted.get(id)}”, which this page doesn't offer. It shows ${now} instead.`);
    }
  }
  $("unknown").textContent = faults.join(" ");
  $("unknown").hidden = !faults.length;
}

// The GPU before this search. On the way to "RTX 6000", the text has named the Quadro 600.
let searchedFrom;

function search() {
  const text = $("search").value.trim();
  const { branch, pasted, lacksName, isBroken, isOtherMaker, found, certain } = readMachine(text);
  const gpus = distinct(found.map((model) => model.gpu));
  const said = [];
  let offered = [];
  if (!text) searchedFrom = $("gpu").value;
  $("gpu").value = searchedFrom ?? $("gpu").value;
  if (isBroken) {
    said.push("nvidia-smi found no working driver there. Run it on a machine that has the GPU, or type the GPU's name.");
  } else if (isOtherMaker) {
    said.push("CUDA runs only on NVIDIA's GPUs. For this one, choose No GPU.");
  } else if (gpus.length === 1 && certain) {
    $("gpu").value = gpus[0];
    said.push(`${pasted[0] ?? found[0].name} has compute capability ${gpus[0]}.`);
  } else if (found.length) {
    offered = found.slice(0, 10);
    said.push(pasted.length > 1 ? "This machine has several kinds of GPU. Choose one:" : "Which one is it?");
  } else if (lacksName) {
    said.push("This doesn't show the GPU's whole name. Paste the output of nvidia-smi -L.");
  } else if (pasted.length || (text && !branch)) {
    said.push("No GPU of that name is known here, so the choice below is unchanged.");
  }
  if (branch) {
    const driver = [...$("driver").options].find((option) => option.value && Number(option.value) <= branch);
    $("driver").value = (driver ?? [...$("driver").options].at(-1)).value;
    said.unshift(`The driver is ${branch}${driver ? "" : ", which is older than all that are listed"}.`);
  }
  if (pasted.length) $("search").value = pasted.join(", ");
  $("found").replaceChildren(said.join(" "), ...offered.map(suggestion));
  changed();
}

function suggestion(model, _, offered) {
  // Some names were sold with two different chips.
  const hasNamesake = offered.some((other) => other !== model && other.name === model.name);
  const button = element("button", hasNamesake ? `${model.name} · ${model.gpu}` : model.name);
  button.type = "button";
  button.addEventListener("click", () => {
    $("search").value = model.name;
    $("gpu").value = model.gpu;
    $("found").textContent = `${model.name} has compute capability ${model.gpu}.`;
    $("gpu").focus();
    changed();
  });
  return button;
}

async function copy(button) {
  const source = $(button.dataset.copies);
  let copied = true;
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // A page served over plain HTTP has no clipboard API.
    getSelection().selectAllChildren(source);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "search") return;
  if (target.id === "gpu") $("search").value = $("found").textContent = "";
  wanted.set(target.id || target.name, target.value);
  changed();
});
$("search").addEventListener("focus", () => (searchedFrom = $("gpu").value));
$("search").addEventListener("input", search);
$("machine").addEventListener("submit", (event) => event.preventDefault());
for (const button of document.querySelectorAll("[data-ticks]")) {
  button.addEventListener("click", () => {
    for (const box of boxes) box.checked = button.dataset.ticks === "all";
    changed();
  });
}
for (const button of document.querySelectorAll("[data-copies]")) {
  button.addEventListener("click", () => copy(button));
}
addEventListener("hashchange", () => location.reload());
for (const part of document.querySelectorAll(".scripted")) part.hidden = false;
followLink();
