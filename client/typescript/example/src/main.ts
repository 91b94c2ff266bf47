// Electron's main process. Only it talks to the daemon; the window is sent plain data.

import { join } from "node:path";

import { BrowserWindow, app } from "electron";
import { connect } from "hermesd-client";

import { type SidebarState, followSidebar } from "./sidebar.js";

const hermesd = connect();

async function openWindow(): Promise<void> {
  const window = new BrowserWindow({ width: 360, height: 720, webPreferences: { preload: join(import.meta.dirname, "preload.cjs") } });
  const show = (state: SidebarState): void => {
    window.webContents.send("sidebar", state);
  };

  // A window that nobody sees holds no subscription, and catches up when it is back.
  let following: AbortController | undefined;
  const pause = (): void => following?.abort();
  const resume = (): void => {
    pause();
    following = new AbortController();
    followSidebar(hermesd, show, following.signal).catch((error: unknown) => {
      show({ rows: [], problem: String(error) });
    });
  };
  window.on("hide", pause).on("minimize", pause).on("close", pause).on("show", resume).on("restore", resume);
  window.webContents.on("did-finish-load", resume);
  await window.loadFile(join(import.meta.dirname, "../index.html"));
}

app.on("window-all-closed", () => {
  hermesd.close();
  app.quit();
});
void app.whenReady().then(openWindow);
