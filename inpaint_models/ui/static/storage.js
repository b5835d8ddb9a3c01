// State that persists across a reload. It belongs to this tab, and is deleted when the tab closes.

export function saveState(key, value) {
  try {
    sessionStorage.removeItem(key); // if the new value exceeds the quota, the stale one must not be restored
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // The storage is full, or not available in this frame. Only a reload needs it.
  }
}

export function loadState(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}
