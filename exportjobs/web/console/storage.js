// Values that last as long as the browser's tab. Each mount has its own.

const prefix = `exportjobs ${new URL("..", import.meta.url)} `;
const values = new Map(); // what this page has set, which is all there is if the browser's storage is blocked or full

export function recall(name) {
  return values.get(name) ?? withStorage((storage) => JSON.parse(storage.getItem(prefix + name)));
}

export function remember(name, value) {
  forget(name);
  values.set(name, value);
  withStorage((storage) => storage.setItem(prefix + name, JSON.stringify(value)));
}

export function forget(name) {
  values.delete(name);
  withStorage((storage) => storage.removeItem(prefix + name));
}

export function forgetAll() {
  values.clear();
  withStorage((storage) => {
    for (const name of Object.keys(storage)) if (name.startsWith(prefix)) storage.removeItem(name);
  });
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}
