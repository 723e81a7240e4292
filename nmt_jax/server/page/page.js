// The server's page. It calls the LibreTranslate routes, and writes all text with `textContent`.

const TYPING_PAUSE_MS = 250;
const [source, target, input, output, key, error, fileInput, fileStatus, swap, copy, origin] = [
  "source", "target", "input", "output", "key", "error", "file", "file-status", "swap", "copy", "origin",
].map((id) => document.getElementById(id));

let languages = [];
let timer;
let inFlight;

async function call(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch (failure) {
    throw failure.name === "AbortError" ? failure : new Error("The server cannot be reached.");
  }
  const body = await response.json().catch(() => ({ error: `The server answered with status ${response.status}.` }));
  if (body.error) throw new Error(body.error);
  return body;
}

function element(name, text, attributes = {}) {
  return Object.assign(document.createElement(name), { textContent: text, ...attributes });
}

function targetsOf(code) {
  return languages.find((language) => language.code === code).targets;
}

function setOptions(select, codes, chosen) {
  const nameOf = (code) => languages.find((language) => language.code === code).name;
  select.replaceChildren(...codes.map((code) => element("option", nameOf(code), { value: code })));
  if (codes.includes(chosen)) select.value = chosen;
}

function setLanguages(sourceCode, targetCode) {
  setOptions(source, languages.filter((language) => language.targets.length).map((language) => language.code), sourceCode);
  setOptions(target, targetsOf(source.value), targetCode);
  input.lang = source.value;
  output.lang = target.value;
  swap.disabled = !targetsOf(target.value).includes(source.value);
  translate();
}

function showList(id, texts, attributes) {
  const section = document.getElementById(id);
  section.hidden = !texts.length;
  section.querySelector("ul").replaceChildren(...texts.map((text) => element("li", text, attributes)));
}

function show({ translatedText = "", alternatives = [], issues = [], origin: whence = "" }) {
  output.textContent = translatedText;
  output.removeAttribute("aria-busy");
  origin.textContent = whence;
  copy.hidden = !translatedText || !navigator.clipboard;
  showList("issues", issues.map((issue) => issue.message));
  showList("alternatives", alternatives, { dir: "auto", lang: target.value });
}

async function translate() {
  clearTimeout(timer);
  inFlight?.abort();
  error.textContent = "";
  if (!input.value.trim()) return show({});
  const { signal } = (inFlight = new AbortController());
  const request = { q: input.value, source: source.value, target: target.value, alternatives: 3, api_key: key.value };
  output.setAttribute("aria-busy", "true");
  try {
    const headers = { "Content-Type": "application/json" };
    show(await call("translate", { method: "POST", headers, body: JSON.stringify(request), signal }));
  } catch (failure) {
    if (signal.aborted) return;
    show({});
    error.textContent = failure.message;
  }
}

// The server does not know the address of a proxy before it, so a link is made relative to this page.
function downloadLink(text, address) {
  return element("a", text, { href: address.slice(address.lastIndexOf("download_file/")), download: "" });
}

async function translateFile(file) {
  const form = new FormData();
  for (const [name, value] of Object.entries({ source: source.value, target: target.value, api_key: key.value, file })) {
    form.append(name, value);
  }
  fileStatus.textContent = `Translating ${file.name}…`;
  try {
    const result = await call("translate_file", { method: "POST", body: form });
    const link = downloadLink("Save the translation", result.translatedFileUrl);
    const summary = `${file.name}: ${result.segments} segment(s), ${result.segmentsWithIssues} to check. `;
    fileStatus.replaceChildren(summary, link, downloadLink("Save the review", result.reportUrl));
    link.click();
  } catch (failure) {
    fileStatus.textContent = failure.message;
  }
  fileInput.value = "";
}

input.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(translate, TYPING_PAUSE_MS);
});
key.addEventListener("change", translate);
for (const select of [source, target]) select.addEventListener("change", () => setLanguages(source.value, target.value));
swap.addEventListener("click", () => {
  input.value = output.textContent;
  setLanguages(target.value, source.value);
});
copy.addEventListener("click", () => navigator.clipboard.writeText(output.textContent));
fileInput.addEventListener("change", () => fileInput.files.length && translateFile(fileInput.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") translateFile(event.dataTransfer.files[0]);
  });
}

try {
  const [settings, served] = await Promise.all([call("frontend/settings"), call("languages")]);
  languages = served;
  document.getElementById("key-field").hidden = !settings.keyRequired;
  fileInput.accept = settings.supportedFilesFormat.join(",");
  setLanguages(settings.language.source.code, settings.language.target.code);
} catch (failure) {
  error.textContent = failure.message;
}
