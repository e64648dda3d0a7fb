// Requests and WebSockets to the page's room. URLs are relative, so a proxy may add a path prefix.
import { getSecret } from "./credentials.js";
import { roomName } from "./settings.js";

const RETRY_DELAY_MILLISECONDS = 1000;
const REQUEST_TIMEOUT_MILLISECONDS = 10_000;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const waitBeforeRetry = () => sleep(RETRY_DELAY_MILLISECONDS * (0.5 + Math.random()));

// A proxy answers 502 or 504 while the server is down.
export const isNetworkError = ({ status }) => !status || status === 502 || status === 504;
export const isRetryable = ({ status }) => !status || [401, 408, 429].includes(status) || status >= 500;

function buildUrl(endpoint, parameters = {}) {
  const url = new URL(`rooms/${encodeURIComponent(roomName)}/${endpoint}`, location.href);
  url.search = new URLSearchParams(parameters);
  return url;
}

async function fetchResponse(url, { body, timeoutMilliseconds = REQUEST_TIMEOUT_MILLISECONDS } = {}) {
  const response = await fetch(url, {
    method: body === undefined ? "GET" : "POST",
    headers: getSecret() ? { Authorization: `Bearer ${getSecret()}` } : {},
    body,
    signal: AbortSignal.timeout(timeoutMilliseconds),
  }).catch(() => {
    throw new Error("the server is unreachable");
  });
  if (response.ok) return response;
  const { error = `HTTP status ${response.status}` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

// POST `options.body`, or GET if it is undefined. An HTTP error is thrown with `status`, a network error without.
export const sendRequest = (endpoint, options = {}) => fetchResponse(buildUrl(endpoint, options.parameters), options);
export const requestJson = async (endpoint, options) => (await sendRequest(endpoint, options)).json();
export const requestHealth = async () => (await fetchResponse("health")).json();

export function openSocket(endpoint, parameters) {
  const url = buildUrl(endpoint, parameters);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, ["unflicker", ...(getSecret() ? [`token.${getSecret()}`] : [])]);
}

// Close `socket` without waiting for its close event, which a dead connection delays.
export function abandonSocket(socket) {
  socket.onmessage = socket.onclose = null;
  socket.close();
}
