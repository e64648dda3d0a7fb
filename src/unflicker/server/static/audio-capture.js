// Captures a microphone or a browser tab as 100 ms chunks of 16-bit PCM.
export const TAB_INPUT_ID = "tab";
export const CHUNKS_PER_SECOND = 10;
const ERROR_MESSAGES = {
  NotAllowedError: "permission was denied. Allow it in the browser's settings for this site",
  NotFoundError: "no microphone is connected",
  NotReadableError: "the device is in use by another program",
  OverconstrainedError: "the selected microphone is not connected",
};

// The worklet is loaded with the page, so that capture can start while the server is unreachable.
const context = new AudioContext();
const loadWorklet = () => context.audioWorklet.addModule("pcm-worklet.js");
export let workletLoaded = context.audioWorklet && loadWorklet();
export const { sampleRate } = context;

// Return `{id, name}` for each input. Browsers list microphones only after permission is granted.
export async function listAudioInputs() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const microphones = devices.filter(({ kind, label, deviceId }) => kind === "audioinput" && label && deviceId !== "default");
  return [
    { id: "", name: "Default microphone" },
    ...microphones.map(({ deviceId, label }) => ({ id: deviceId, name: label })),
    ...(navigator.mediaDevices?.getDisplayMedia ? [{ id: TAB_INPUT_ID, name: "A browser tab's audio" }] : []),
  ];
}

function openMediaStream(inputId) {
  if (!navigator.mediaDevices) throw new Error("browsers allow audio capture only on localhost or over HTTPS");
  const audio = { echoCancellation: false };
  // A tab cannot be shared without its video, which is never read.
  if (inputId === TAB_INPUT_ID) return navigator.mediaDevices.getDisplayMedia({ audio, video: { frameRate: 1 } });
  return navigator.mediaDevices.getUserMedia({ audio: inputId ? { ...audio, deviceId: { exact: inputId } } : audio });
}

export class AudioCapture {
  #mediaStream;
  #sourceNode;
  #isMuted = false;
  #isStopped = false;

  // `onError` gets a message if capture fails or ends without a call to `stop`.
  async start(inputId, onChunk, onError) {
    const reportError = (message) => this.#isStopped || onError(message);
    try {
      context.resume();
      this.#mediaStream = await openMediaStream(inputId);
      await (workletLoaded = workletLoaded.catch(loadWorklet));
      if (this.#isStopped) return this.stop();
      this.setMuted(this.#isMuted);
      const [track] = this.#mediaStream.getAudioTracks();
      if (!track) throw new Error("no audio was shared. Choose a tab, and turn on sharing of its audio");
      track.onended = () => reportError(inputId === TAB_INPUT_ID ? "sharing has ended" : "the device was disconnected");
      const monoOptions = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
      const encoder = new AudioWorkletNode(context, "pcm-encoder", monoOptions);
      encoder.port.onmessage = ({ data }) => this.#isStopped || onChunk(data);
      this.#sourceNode = context.createMediaStreamSource(this.#mediaStream);
      this.#sourceNode.connect(encoder);
    } catch (error) {
      reportError(ERROR_MESSAGES[error.name] ?? error.message);
    }
  }

  // A disabled track delivers zeros, so muting applies by capture time however late a chunk is handled.
  setMuted(isMuted) {
    this.#isMuted = isMuted;
    for (const track of this.#mediaStream?.getAudioTracks() ?? []) track.enabled = !isMuted;
  }

  stop() {
    this.#isStopped = true;
    this.#sourceNode?.disconnect();
    for (const track of this.#mediaStream?.getTracks() ?? []) track.stop();
  }
}
