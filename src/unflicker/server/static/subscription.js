// A subscription to one caption track, which reconnects when its WebSocket closes or goes silent.
import { abandonSocket, openSocket, waitBeforeRetry } from "./api.js";

const HEARTBEAT_TIMEOUT_MILLISECONDS = 12_000; // The server sends a message at least every 5 s.

// Return a function that unsubscribes. Each connection starts with the track's history.
// `onDisconnect` gets the server's `{error, status}`, or undefined after a network failure.
export function subscribeToCaptions(parameters, onMessage, onDisconnect) {
  let socket, heartbeatTimer;
  let isSubscribed = true;

  function disconnect() {
    clearTimeout(heartbeatTimer);
    abandonSocket(socket);
  }

  function reconnect(rejection) {
    disconnect();
    onDisconnect(rejection);
    waitBeforeRetry().then(connect);
  }

  function restartHeartbeatTimer() {
    clearTimeout(heartbeatTimer);
    heartbeatTimer = setTimeout(() => reconnect(), HEARTBEAT_TIMEOUT_MILLISECONDS);
  }

  function connect() {
    if (!isSubscribed) return;
    socket = openSocket("watch", { ...parameters, history: 1, heartbeat: 1 });
    socket.onclose = () => reconnect();
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.error) return reconnect(message);
      restartHeartbeatTimer();
      onMessage(message);
    };
    restartHeartbeatTimer();
  }

  connect();
  return () => {
    isSubscribed = false;
    disconnect();
  };
}
