// What was dropped or picked, as a folder: a Map from each name to a File or to another folder.

export const isFolder = (entry) => entry instanceof Map;

export const isFile = (entry) => entry instanceof File;

export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** Call this within the drop's event, after which the browser takes its items away. */
export async function droppedTree(transfer) {
  const items = [...transfer.items].filter(({ kind }) => kind === "file");
  return folderOf(items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile()));
}

export async function pickedTree(files) {
  const root = new Map();
  for (const file of files) {
    let folder = root;
    // In this path, though not in the name, Chromium turns each backslash into a slash.
    const above = file.webkitRelativePath.slice(0, -file.name.length);
    for (const name of above.split("/").slice(0, -1)) {
      if (!folder.has(name)) folder.set(name, new Map());
      folder = folder.get(name);
    }
    add(folder, file.name, file);
  }
  return root;
}

/** Every file at any depth, as `[path, file]`. */
export function* filesIn(folder, prefix = "") {
  for (const [name, entry] of folder) {
    if (isFolder(entry)) yield* filesIn(entry, `${prefix}${name}/`);
    else yield [prefix + name, entry];
  }
}

async function folderOf(entries) {
  const folder = new Map();
  const opened = await Promise.all(entries.map(open));
  entries.forEach(({ name }, at) => add(folder, name, opened[at]));
  return folder;
}

function add(folder, name, entry) {
  if (folder.has(name)) throw new Error(`Two of these are named ${name}. Drop their folder.`);
  folder.set(name, entry);
}

async function open(entry) {
  if (isFile(entry)) return entry;
  const ask = (start) =>
    new Promise(start).catch((error) => {
      throw unreadable(entry.fullPath.slice(1), error);
    });
  if (entry.isFile) return ask((resolve, reject) => entry.file(resolve, reject));
  const reader = entry.createReader();
  const entries = [];
  for (;;) {
    const batch = await ask((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return folderOf(entries);
    entries.push(...batch);
  }
}

export const unreadable = (path, error) =>
  new Error(`The browser cannot read ${path} (${error.name}). If it has changed, drop it again.`);
