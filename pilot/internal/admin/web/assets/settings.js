// What the browser remembers.

/**
 * A stored string, which is kept only in memory where storage is blocked.
 * @param {"localStorage" | "sessionStorage"} storage
 * @param {string} name
 */
export function setting(storage, name) {
  const key = `xdspilot.${name}`;
  let value = "";
  try {
    value = window[storage].getItem(key) ?? "";
  } catch { /* blocked */ }
  return {
    get: () => value,
    /** @param {string} next */
    set(next) {
      value = next;
      try {
        window[storage].setItem(key, next);
      } catch { /* blocked */ }
    },
  };
}
