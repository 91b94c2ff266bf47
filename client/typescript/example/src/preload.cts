// All that the sandboxed window can do: hear of a new sidebar.

// eslint-disable-next-line @typescript-eslint/no-require-imports -- a sandboxed preload script is CommonJS
import electron = require("electron");

electron.contextBridge.exposeInMainWorld("onSidebar", (listener: (state: unknown) => void) => {
  electron.ipcRenderer.on("sidebar", (_event, state: unknown) => {
    listener(state);
  });
});
