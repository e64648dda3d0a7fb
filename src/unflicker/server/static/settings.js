// Page state that survives a reload: settings in the query string, the rest in session storage.
export const getSetting = (name) => new URLSearchParams(location.search).get(name);
export const roomName = getSetting("room") ?? "main";

// A `value` of null removes the setting.
export function saveSetting(name, value) {
  const url = new URL(location);
  if (value === null) url.searchParams.delete(name);
  else url.searchParams.set(name, value);
  history.replaceState(null, "", url);
}

// Accessing `sessionStorage` throws if the browser blocks cookies.
export function loadSessionValue(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

export function saveSessionValue(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // The value then lasts until the next reload.
  }
}
