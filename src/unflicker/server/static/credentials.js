// The operator's token and the room's key. Both arrive in the URL fragment, which is not sent to servers.
import { loadSessionValue, saveSessionValue } from "./settings.js";

let token = loadSessionValue("token");

const getFragmentValue = (name) => new URLSearchParams(location.hash.slice(1)).get(name);

// Other characters are invalid in a WebSocket subprotocol. Chat programs may append some to a link.
export const getSecret = () => (getFragmentValue("key") ?? token)?.replace(/[^\w.~-]/g, "");

// Store `value` for this tab, and remove the fragment so that no secret is in the address bar.
export function setToken(value) {
  saveSessionValue("token", (token = value));
  history.replaceState(null, "", location.pathname + location.search);
}

function moveTokenFromUrl() {
  if (getFragmentValue("token") !== null) setToken(getFragmentValue("token"));
}

moveTokenFromUrl();
addEventListener("hashchange", moveTokenFromUrl);
